package store

import (
	"context"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"
)

// byDialect chooses a statement. One that is "" does not apply.
func (s *Store) byDialect(postgres, mysql, sqlite string) string {
	return map[string]string{"postgres": postgres, "mysql": mysql, "sqlite": sqlite}[s.dialect.Name]
}

// Conditions on the catalogue for the tables of this installation's schema.
// MySQL's takes its name as the first argument.
const (
	inPostgresSchema = `c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = '{meta}'::regclass) AND c.relname LIKE 'surety\_%'`
	inMySQLSchema    = `table_schema = COALESCE(NULLIF(?1, ''), DATABASE()) AND LEFT(table_name, 7) = 'surety_'`
)

// pairs collects a query's names and values.
func pairs[T any](ctx context.Context, s *Store, template string, args ...any) (map[string]T, error) {
	values := map[string]T{}
	if template == "" {
		return values, nil
	}
	return values, s.query(ctx, nil, template, args, func(rows Rows) error {
		var name string
		var value T
		err := rows.Scan(&name, &value)
		values[name] = value
		return err
	})
}

var (
	tableInDDL = regexp.MustCompile(`CREATE TABLE (?:IF NOT EXISTS )?\{(\w+)\}`)
	indexInDDL = regexp.MustCompile(`(?:INDEX|KEY) (?:IF NOT EXISTS )?(?:surety_|\{)(\w+)`)
)

// declared returns the names, less their prefix, that the migrations create.
func (s *Store) declared(pattern *regexp.Regexp) (names []string) {
	for _, file := range s.migrationFiles() {
		text, _ := fs.ReadFile(s.dialect.Migrations, file) // it is embedded
		for _, match := range pattern.FindAllSubmatch(text, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}

// Missing returns the tables and indexes that the migrations made and that are
// gone, or unusable.
func (s *Store) Missing(ctx context.Context) (missing []string, err error) {
	present, err := column[string](ctx, s, nil, s.byDialect(
		`SELECT c.relname::text FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid WHERE i.indisvalid IS NOT FALSE AND `+inPostgresSchema,
		`SELECT table_name FROM information_schema.tables WHERE `+inMySQLSchema+`
			UNION ALL SELECT index_name FROM information_schema.statistics WHERE `+inMySQLSchema,
		`SELECT name FROM sqlite_master`), s.schema)
	for _, name := range slices.Concat(s.declared(tableInDDL), s.declared(indexInDDL)) {
		if name = s.catalogName(name); err == nil && !slices.Contains(present, name) {
			missing = append(missing, name)
		}
	}
	return missing, err
}

func (s *Store) catalogName(name string) string {
	if s.dialect.Name == "sqlite" {
		return strings.Trim(s.macro(name), `"`)
	}
	return "surety_" + name
}

// Denial is a kind of statement that the database refuses.
type Denial struct {
	Verb, Table string
	Err         error
}

// Denials tries each kind of statement on each table, touching no row. So it
// also finds a read-only replica, whatever the grants say.
func (s *Store) Denials(ctx context.Context) (denials []Denial, err error) {
	// Each table comes with a column that may be set.
	for _, pair := range [][2]string{
		{"outbox", "topic"}, {"parked", "topic"}, {"history", "topic"}, {"inbox", "mark"}, {"members", "beats"},
		{"leases", "token"}, {"pauses", "paused_at"}, {"txn", "rev"}, {"txn_log", "at"}, {"meta", "parked_seq"},
		{"housekeeping", "dedup_window"}, {"blobs", "used_at"},
	} {
		table, name := pair[0], "{"+pair[0]+"}"
		for _, try := range [][2]string{
			{"SELECT", `SELECT * FROM ` + name},
			{"INSERT", `INSERT INTO ` + name + s.byDialect(" OVERRIDING SYSTEM VALUE", "", "") + ` SELECT * FROM ` + name},
			{"UPDATE", `UPDATE ` + name + ` SET ` + pair[1] + ` = ` + pair[1]},
			{"DELETE", `DELETE FROM ` + name},
		} {
			if (table == "meta" || table == "housekeeping") && (try[0] == "INSERT" || try[0] == "DELETE") {
				continue
			}
			if _, err := s.exec(ctx, nil, try[1]+` WHERE 1 = 0`); err != nil {
				denials = append(denials, Denial{try[0], s.macro(table), err})
			}
		}
	}
	if s.dialect.Writers != "" {
		if err := s.Observe(ctx, &Horizon{}); err != nil {
			denials = append(denials, Denial{"SELECT", s.macro("outbox_seq_seq"), err})
		}
	}
	return denials, ctx.Err()
}

// Settings returns the settings that bear on durability, as this session has them.
func (s *Store) Settings(ctx context.Context) (map[string]string, error) {
	return pairs[string](ctx, s, s.byDialect(
		`SELECT name, setting FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes', 'autovacuum')`,
		`SELECT 'innodb_flush_log_at_trx_commit', CONCAT(@@innodb_flush_log_at_trx_commit)
			UNION ALL SELECT 'sync_binlog', CONCAT(@@sync_binlog) FROM DUAL WHERE @@log_bin`,
		`SELECT 'synchronous', CAST(synchronous AS TEXT) FROM pragma_synchronous UNION ALL SELECT 'journal_mode', journal_mode FROM pragma_journal_mode`))
}

// Volatile returns the tables that a crash or a rollback would not leave right,
// each with the statement that mends it.
func (s *Store) Volatile(ctx context.Context) (map[string]string, error) {
	return pairs[string](ctx, s, s.byDialect(
		`SELECT c.relname::text, 'ALTER TABLE ' || c.oid::regclass || ' SET LOGGED' FROM pg_class c WHERE c.relkind = 'r' AND c.relpersistence <> 'p' AND `+inPostgresSchema,
		`SELECT table_name, CONCAT('ALTER TABLE ', table_name, ' ENGINE = InnoDB') FROM information_schema.tables WHERE engine <> 'InnoDB' AND `+inMySQLSchema,
		""), s.schema)
}

// Garbage returns what waits to be cleaned up, where that outweighs what is in
// use: dead rows by table on PostgreSQL, undo records on MySQL, and free pages
// on SQLite.
func (s *Store) Garbage(ctx context.Context) (map[string]int64, error) {
	return pairs[int64](ctx, s, s.byDialect(
		`SELECT c.relname::text, t.n_dead_tup FROM pg_stat_user_tables t JOIN pg_class c ON c.oid = t.relid WHERE t.n_dead_tup > t.n_live_tup AND `+inPostgresSchema,
		"SELECT 'the undo log', `count` FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'",
		`SELECT 'the file', freelist_count FROM pragma_freelist_count, pragma_page_count WHERE 2 * freelist_count > page_count`), s.schema)
}

// OldSnapshots returns those who have kept the database from cleaning up for
// longer than age, with the seconds, or 0 where those are unknown.
func (s *Store) OldSnapshots(ctx context.Context, age time.Duration) (map[string]int64, error) {
	return pairs[int64](ctx, s, s.byDialect(
		`SELECT 'session ' || pid || ' of ' || usename, date_part('epoch', now() - xact_start)::bigint FROM pg_stat_activity
			WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
				AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) AND xact_start < now() - ?1 * interval '1 microsecond'
			UNION ALL SELECT 'replication slot ' || slot_name, 0 FROM pg_replication_slots WHERE NOT active AND xmin IS NOT NULL`,
		// InnoDB gives the time in the server's own zone, whatever the session's.
		`SELECT CONCAT('session ', trx_mysql_thread_id), seconds FROM (
			SELECT trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) AS seconds FROM information_schema.innodb_trx) t
			WHERE trx_mysql_thread_id NOT IN (0, CONNECTION_ID()) AND seconds * 1000000 >= ?1`,
		""), age.Microseconds())
}

// HeldPages is how many pages of SQLite's log a reader keeps out of the file.
func (s *Store) HeldPages(ctx context.Context) (int64, error) {
	if !s.dialect.SingleWriter {
		return 0, nil
	}
	var busy, logged, copied int64
	_, err := s.queryRow(ctx, nil, `PRAGMA wal_checkpoint(PASSIVE)`, nil, &busy, &logged, &copied)
	return logged - copied, err
}

// OldPrepared returns the prepared transactions that are older than age, as
// a COMMIT or ROLLBACK names them. MySQL tells no age and no database: there it
// is all of the server's.
func (s *Store) OldPrepared(ctx context.Context, age time.Duration) (names []string, err error) {
	switch s.dialect.Name {
	case "postgres":
		return column[string](ctx, s, nil, `SELECT quote_literal(gid) FROM pg_prepared_xacts
			WHERE database = current_database() AND prepared < now() - ? * interval '1 microsecond' ORDER BY prepared`, age.Microseconds())
	case "mysql":
		err = s.query(ctx, nil, `XA RECOVER`, nil, func(rows Rows) error {
			var format, global, branch int
			var data []byte
			err := rows.Scan(&format, &global, &branch, &data)
			global = min(global, len(data))
			names = append(names, fmt.Sprintf("%s,%s,%d", xidPart(data[:global]), xidPart(data[global:]), format))
			return err
		})
	}
	return names, err
}

var plainXID = regexp.MustCompile(`^[\w:./@-]*$`)

func xidPart(part []byte) string {
	if plainXID.Match(part) {
		return "'" + string(part) + "'"
	}
	return fmt.Sprintf("X'%x'", part)
}
