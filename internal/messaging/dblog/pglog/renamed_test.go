package pglog_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/surety-tx/surety/internal/messaging/dblog"
	"github.com/surety-tx/surety/internal/messaging/dblog/pglog"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
)

// firstRow is a sink that ends the reading with the first row.
type firstRow struct {
	discard
	row dblog.Row
}

var errRead = errors.New("a row was read")

func (s *firstRow) Row(row dblog.Row, _ dblog.Position) error {
	s.row = row
	return errRead
}

func TestOlderRowIsReadByANewNameOnlyIfItsColumnIsCertain(t *testing.T) {
	db := dbtest.Connect(t, testenv.Start(t, "postgres", "wal_level = logical", "fsync = off").URL)
	config, err := pgconn.ParseConfig(db.URL)
	dbtest.Must(t, err)
	log, table := pglog.New(db.SQL, config), dblog.Table{Schema: "public", Name: "events", Slot: "surety_events", Columns: []string{"z"}}
	for _, c := range []struct {
		changes []string
		// published is the publication's column list, if any.
		published, want string
	}{
		{[]string{"RENAME b TO z"}, "", "b"},
		{[]string{"RENAME a TO z", "DROP b", "ADD a text"}, "", "a"},
		{[]string{"ADD z text"}, "", ""},
		{[]string{"DROP a", "RENAME b TO z"}, "", ""},
		{[]string{"DROP a, DROP b, DROP c", "ADD a text, ADD z text"}, "", ""},
		{[]string{"ALTER made DROP EXPRESSION", "RENAME a TO z"}, "", ""},
		{[]string{"RENAME b TO z"}, "(b, c)", "b"},
	} {
		if c.published != "" && db.Int(`SELECT current_setting('server_version_num')::int`) < 150000 {
			continue
		}
		db.Exec(`CREATE TABLE events (gone text, made text GENERATED ALWAYS AS ('made') STORED, a text, b text, c text)`)
		db.Exec(`ALTER TABLE events DROP gone`)
		at, err := log.Begin(t.Context(), table)
		dbtest.Must(t, err)
		if c.published != "" {
			db.Exec(`DO $$ BEGIN EXECUTE format('ALTER PUBLICATION %I SET TABLE events ` + c.published + `', (SELECT pubname FROM pg_publication)); END $$`)
			at, err = log.Begin(t.Context(), table)
			dbtest.Must(t, err)
		}
		db.Exec(`INSERT INTO events (a, b, c) VALUES ('a', 'b', 'c')`)
		for _, change := range c.changes {
			db.Exec(`ALTER TABLE events ` + change)
		}
		var sink firstRow
		err = log.Read(testenv.Context(t), table, at, &sink)
		if got := string(sink.row["z"]); got != c.want || errors.Is(err, dblog.ErrStopped) != (c.want == "") {
			t.Errorf("after %q it read %q, not %q: %v", c.changes, got, c.want, err)
		}
		dbtest.Must(t, log.Retire(t.Context(), table))
		db.Exec(`DROP TABLE events`)
	}
}
