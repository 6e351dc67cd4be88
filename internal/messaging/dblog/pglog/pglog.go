// Package pglog reads a table from PostgreSQL's log, by logical replication with
// the built-in pgoutput. Each feed has a slot, and each table a publication.
package pglog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/messaging/dblog"
)

// Log is a [dblog.Log].
type Log struct {
	pool   *sql.DB
	config *pgconn.Config
}

// New returns the log of the database that pool and config both lead to.
func New(pool *sql.DB, config *pgconn.Config) *Log { return &Log{pool: pool, config: config} }

// senderTimeout is how long a slot stays in use after its reader froze or vanished.
const senderTimeout = 20 * time.Second

// connect opens a replication connection. Its settings fix the text of the values.
func (l *Log) connect(ctx context.Context) (*pgconn.PgConn, error) {
	var encoding string
	if err := l.pool.QueryRowContext(ctx, `SELECT getdatabaseencoding()::text`).Scan(&encoding); err != nil {
		return nil, err
	}
	if encoding != "SQL_ASCII" { // whose text may hold any bytes
		encoding = "UTF8"
	}
	config := l.config.Copy()
	for name, value := range map[string]string{
		"replication": "database", "client_encoding": encoding, "DateStyle": "ISO", "TimeZone": "UTC", "bytea_output": "hex",
		"statement_timeout": "0", "lock_timeout": "0", "wal_sender_timeout": fmt.Sprint(senderTimeout.Milliseconds()),
	} {
		config.RuntimeParams[name] = value
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if hasState(err, "08P01") {
		return nil, fmt.Errorf("%w (%w)", errPooler, err)
	}
	return conn, err
}

var errPooler = errors.New("a replication connection is refused, as by a pooler such as PgBouncer: connect to PostgreSQL itself")

func hasState(err error, state string) bool {
	coded, ok := errors.AsType[*pgconn.PgError](err)
	return ok && coded.Code == state
}

func quoted(t dblog.Table) string { return pgx.Identifier{t.Schema, t.Name}.Sanitize() }

// slot is a replication slot. Its fields are zero while it is being created.
type slot struct {
	found, lost        bool
	restart, confirmed uint64
	// end is that of the whole log.
	end uint64
	// idle lists the other slots for its table that nobody reads, and behind those
	// of them that have not come as far as it has.
	idle, behind string
}

// slotFamily is how the names of all installations' slots for one table start.
func slotFamily(slot string) string { return slot[:strings.LastIndexByte(slot, '_')+1] }

func (l *Log) slot(ctx context.Context, name string) (s slot, err error) {
	err = l.pool.QueryRowContext(ctx, `
		WITH idle AS (
			SELECT slot_name::text AS name, confirmed_flush_lsn AS confirmed FROM pg_replication_slots
			WHERE database = current_database() AND NOT active AND slot_name <> $1 AND starts_with(slot_name::text, $2))
		SELECT slot_name IS NOT NULL, COALESCE(wal_status = 'lost', false), COALESCE(restart_lsn - '0/0', 0)::bigint,
			COALESCE(confirmed_flush_lsn - '0/0', 0)::bigint, (pg_current_wal_flush_lsn() - '0/0')::bigint,
			(SELECT COALESCE(string_agg(name, ', '), '') FROM idle),
			(SELECT COALESCE(string_agg(name, ', '), '') FROM idle WHERE confirmed < confirmed_flush_lsn)
		FROM (SELECT) one LEFT JOIN pg_replication_slots ON slot_name = $1 AND database = current_database()`, name, slotFamily(name)).
		Scan(&s.found, &s.lost, &s.restart, &s.confirmed, &s.end, &s.idle, &s.behind)
	return s, err
}

// awaitFree waits until the server has noticed that the slot's last reader has left.
func (l *Log) awaitFree(ctx context.Context, name string) error {
	for giveUp := time.Now().Add(senderTimeout); ; {
		var user int
		err := l.pool.QueryRowContext(ctx, `SELECT COALESCE(MIN(active_pid), 0) FROM pg_replication_slots WHERE slot_name = $1`, name).Scan(&user)
		switch {
		case err != nil || user == 0:
			return err
		case time.Now().After(giveUp):
			return fmt.Errorf("replication slot %s is in use by the server's process %d: stop the client that pg_stat_replication shows for it", name, user)
		case !retry.Sleep(ctx, 50*time.Millisecond):
			return ctx.Err()
		}
	}
}

// Identify gives the same name for a primary and its standbys.
func (l *Log) Identify(ctx context.Context) (string, error) {
	conn, err := l.connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	return system.SystemID + "/" + system.DBName, err
}

// Begin creates the publication and the slot. PostgreSQL makes it wait for the
// transactions that are open.
func (l *Log) Begin(ctx context.Context, t dblog.Table) (at dblog.Position, err error) {
	conn, err := l.connect(ctx)
	if err != nil {
		return at, err
	}
	defer conn.Close(ctx)
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		return at, err
	}
	published, err := l.published(ctx, t)
	if err == nil && published.identity == "" {
		_, err = l.pool.ExecContext(ctx, createPublication(t))
		if err == nil || hasState(err, "42710") || hasState(err, "23505") { // another process was first
			published, err = l.published(ctx, t)
		}
	}
	if err != nil {
		return at, err
	}
	if !published.whole {
		return at, dblog.Stop("publication %s does not publish every insert into the table: drop it, so that it is made again", publication(t))
	}
	notes, err := l.notesNow(ctx, t)
	if err != nil {
		return at, err
	}
	_, err = pglogrepl.CreateReplicationSlot(ctx, conn, t.Slot, "pgoutput", pglogrepl.CreateReplicationSlotOptions{SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if err != nil && !hasState(err, "42710") {
		return at, fmt.Errorf("creating replication slot %s, which waits for all open transactions: %w", t.Slot, err)
	}
	s, err := l.slot(ctx, t.Slot)
	if err == nil && s.confirmed == 0 {
		err = fmt.Errorf("replication slot %s is still being created, which waits for all open transactions", t.Slot)
	}
	return dblog.Position{Origin: published.origin(system.SystemID), Offset: s.confirmed, Last: dblog.Mark{Offset: s.confirmed}, Notes: notes}, err
}

// AwaitWriters has nothing to do, since creating the slot has waited.
func (*Log) AwaitWriters(context.Context, dblog.Table) error { return nil }

// Look checks the slot and the publication.
func (l *Log) Look(ctx context.Context, t dblog.Table, at dblog.Position) (dblog.Extent, error) {
	_, extent, err := l.look(ctx, t, at)
	return extent, err
}

func (l *Log) look(ctx context.Context, t dblog.Table, at dblog.Position) (s slot, extent dblog.Extent, err error) {
	if s, err = l.slot(ctx, t.Slot); err != nil {
		return s, extent, err
	}
	extent.End.Offset, extent.Unread = s.end, int64(s.end-min(at.Offset, s.end))
	extent.Idle, extent.Behind = s.idle, s.behind
	if s.restart != 0 {
		extent.Retained = int64(s.end - min(s.restart, s.end))
	}
	published, err := l.published(ctx, t)
	switch {
	case err != nil:
	case !s.found:
		err = dblog.Lost("replication slot %s is gone: it was dropped, or this is another server, as after a failover", t.Slot)
	case s.lost:
		err = dblog.Lost("replication slot %s has lost WAL that was not read yet (see max_slot_wal_keep_size)", t.Slot)
	case s.end < at.Offset:
		err = otherHistory(at)
	default:
		err = published.checkSince(at.Origin, t)
	}
	return s, extent, err
}

func otherHistory(at dblog.Position) error {
	return dblog.Lost("the server's log is not the one that was read up to %s, as after a failover or a restore", pglogrepl.LSN(at.Offset))
}

// Retire drops the slot. It drops the publication too, if the user may and no
// other installation reads the table.
func (l *Log) Retire(ctx context.Context, t dblog.Table) error {
	err := l.awaitFree(ctx, t.Slot)
	if err == nil {
		_, err = l.pool.ExecContext(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1`, t.Slot)
	}
	if err != nil {
		return fmt.Errorf("dropping replication slot %s: %w", t.Slot, err)
	}
	var unused bool
	err = l.pool.QueryRowContext(ctx, `
		SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND pg_has_role(pubowner, 'USAGE'))
			AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND starts_with(slot_name, $2))`,
		publication(t), slotFamily(t.Slot)).Scan(&unused)
	if err == nil && unused {
		_, err = l.pool.ExecContext(ctx, "DROP PUBLICATION IF EXISTS "+publication(t))
	}
	return err
}

// Needs lists the settings and grants.
func (l *Log) Needs(ctx context.Context, t dblog.Table) ([]dblog.Need, error) {
	var user, unfit string
	var logical, primary, room, replicates, mayPublish, logged bool
	err := l.pool.QueryRowContext(ctx, `
		SELECT quote_ident(current_user), current_setting('wal_level') = 'logical', NOT pg_is_in_recovery(),
			(SELECT COUNT(*) FROM pg_replication_slots WHERE slot_name <> $2) < current_setting('max_replication_slots')::int AND current_setting('max_wal_senders')::int > 0,
			(SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
				OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
			pg_has_role(c.relowner, 'USAGE') AND has_database_privilege(current_database(), 'CREATE'),
			c.relpersistence = 'p' AND NOT EXISTS (SELECT FROM pg_partition_tree(c.oid) p JOIN pg_class k ON k.oid = p.relid WHERE p.isleaf AND k.relpersistence <> 'p'),
			(SELECT COALESCE(MIN(attname::text), '') FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY ($3) AND (attgenerated <> '' OR atttypid = 'oid'::regtype))
		FROM pg_class c WHERE c.oid = $1::text::regclass`, quoted(t), t.Slot, t.Columns).
		Scan(&user, &logical, &primary, &room, &replicates, &mayPublish, &logged, &unfit)
	if err != nil {
		return nil, err
	}
	published, err := l.published(ctx, t)
	if err != nil {
		return nil, err
	}
	needs := []dblog.Need{
		{What: "wal_level = logical", Remedy: "run ALTER SYSTEM SET wal_level = logical, and restart the server", Met: logical, Basic: true},
		{What: "a free replication slot", Remedy: "raise max_replication_slots and max_wal_senders, and restart the server", Met: room},
		{What: "the REPLICATION attribute", Remedy: "run ALTER ROLE " + user + " REPLICATION", Met: replicates},
		{What: "a publication", Remedy: "have the table's owner run " + createPublication(t), Met: mayPublish || published.identity != ""},
	}
	unmet := func(is bool, what, remedy string) {
		if is {
			needs = append(needs, dblog.Need{What: what, Remedy: remedy})
		}
	}
	unmet(!primary, "the primary server", "this one is a standby: change the URL")
	unmet(!logged, "a table that is logged", "run ALTER TABLE "+quoted(t)+" SET LOGGED, for each partition if it has any")
	unmet(unfit != "", "columns whose values are in the log", "a generated column or a large object is not: take "+strconv.Quote(unfit)+" out of the config")
	if logical && replicates && room {
		conn, err := l.connect(ctx)
		if err == nil {
			return needs, conn.Close(ctx)
		} else if !errors.Is(err, errPooler) {
			return nil, err
		}
		unmet(true, "a direct connection", errPooler.Error())
	}
	return needs, nil
}
