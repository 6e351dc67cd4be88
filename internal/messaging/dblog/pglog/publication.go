package pglog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

var notPlain = regexp.MustCompile(`[^a-z0-9]+`)

// publication depends on the table alone, so that its owner can create it beforehand.
func publication(t dblog.Table) string {
	plain := notPlain.ReplaceAllString(strings.ToLower(t.Name), "_")
	return fmt.Sprintf("surety_%.40s_%08x", plain, crc32.ChecksumIEEE([]byte(t.Schema+"."+t.Name)))
}

// createPublication publishes only inserts. With deletes, PostgreSQL would refuse the
// application's own on a table with no replica identity.
func createPublication(t dblog.Table) string {
	return fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (publish = 'insert', publish_via_partition_root = true)", publication(t), quoted(t))
}

// publishing is the state of a table's publication. It is zero if either is missing.
type publishing struct {
	// identity is that of the publication and the table.
	identity string
	// version is another after each change, even one that undoes the last. The server
	// filters a row by the publication as it was then, and says nothing of what it left out.
	version string
	// whole says that every insert is published now.
	whole bool
	// comment is how the publication's owner accepts a version.
	comment string
}

// published takes the version from the publication's row and the table's membership. A new
// row filter or column list makes a new membership, and freezing a row keeps its xmin.
func (l *Log) published(ctx context.Context, t dblog.Table) (p publishing, err error) {
	err = l.pool.QueryRowContext(ctx, `
		SELECT concat(p.oid, '.', c.oid), concat(p.xmin, '.', r.oid),
			r.oid IS NOT NULL AND p.pubinsert AND (p.pubviaroot OR c.relkind = 'r') AND to_jsonb(r) ->> 'prqual' IS NULL,
			COALESCE(obj_description(p.oid, 'pg_publication'), '')
		FROM pg_publication p JOIN pg_class c ON c.oid = to_regclass($2) LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
		WHERE p.pubname = $1`, publication(t), quoted(t)).Scan(&p.identity, &p.version, &p.whole, &p.comment)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return p, err
}

// origin is the [dblog.Position.Origin] of a feed that begins now.
func (p publishing) origin(system string) string { return system + "/" + p.identity + "/" + p.version }

// checkSince fails unless every insert has been published since a feed began. A change may
// have been harmless, and starting again would lose the unread log, so it can be accepted.
func (p publishing) checkSince(origin string, t dblog.Table) error {
	system, _, _ := strings.Cut(origin, "/")
	accepted := "accepted " + p.version
	switch {
	case !strings.HasPrefix(origin, system+"/"+p.identity+"/"):
		return dblog.Lost("the table was replaced or renamed, or its publication %s was dropped or renamed", publication(t))
	case !p.whole:
		return dblog.Stop("publication %s was changed, and does not publish every insert into the table: change it back", publication(t))
	case origin != p.origin(system) && p.comment != accepted:
		return dblog.Stop("publication %s was changed, and the log lacks any inserts that it did not publish meanwhile: make those messages again, if there were any, "+
			"and to go on with the rest of the log, have its owner run COMMENT ON PUBLICATION %[1]s IS '%s'", publication(t), accepted)
	}
	return nil
}
