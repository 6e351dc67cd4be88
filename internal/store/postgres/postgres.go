// Package postgres is the store's dialect for PostgreSQL.
package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Dialect returns the dialect.
func Dialect() *store.Dialect {
	return &store.Dialect{
		Name:       "postgres",
		Partitions: 32,
		Migrations: migrations,
		Macros: map[string]string{
			// date_part gives a float, which is exact here and far cheaper than extract's numeric.
			"now":  `(date_part('epoch', statement_timestamp()) * 1000000)::bigint`,
			"part": `(COALESCE(hashtext(NULLIF(ordering_key, '')), seq) & 31)::int`,
			// Clamped, because 'infinity' is a timestamp and no number.
			"not_before": `CASE WHEN not_before IS NOT NULL THEN
				(LEAST(GREATEST(date_part('epoch', not_before), 0), 253402300799) * 1000000)::bigint END`,
			"body":        `COALESCE(payload_bytes, convert_to(payload, getdatabaseencoding()))`,
			"row_id":      `COALESCE(NULLIF(id, ''), enqueued_at || '-' || seq)`,
			"row_topic":   "topic",
			"row_key":     `NULLIF(ordering_key, '')`,
			"by_due":      "",
			"by_gate":     "",
			"for_update":  "FOR UPDATE",
			"for_share":   "FOR SHARE",
			"skip_locked": "SKIP LOCKED",
			"by_pk":       "",
			"insert_new":  "INSERT INTO",
			"if_new":      "ON CONFLICT DO NOTHING",
		},
		Qualify: func(schema, table string) string {
			if schema == "" {
				return table
			}
			return `"` + schema + `".` + table
		},
		Timestamp:         func(micros string) string { return `to_timestamp(0) + ` + micros + ` * interval '1 microsecond'` },
		DeleteFrom:        store.PlainDelete,
		Keys:              func(keys []string) (string, []any) { return `unnest(?) AS g (k)`, []any{keys} },
		Numbered:          true,
		DataModifyingWith: true,
		Begin: func(idle time.Duration) []string {
			return []string{fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = %d; SET LOCAL jit = off", idle.Milliseconds())}
		},
		CreateSchema: createSchema,
		Migrating:    migrating,
		// nextval locks the sequence until its transaction ends. The subquery
		// depends on s, so that it runs after the number was read.
		Writers: `
			SELECT s.last_value, (
				SELECT COALESCE(string_agg(CASE WHEN pid IS NULL THEN 'prepared:' ELSE '' END || virtualtransaction, ' '), '')
				FROM pg_locks
				WHERE relation = s.tableoid AND mode = 'RowExclusiveLock'
					AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
			FROM {outbox_seq_seq} s WHERE s.is_called`,
		XA:             xa(),
		IsConflict:     func(err error) bool { return hasState(err, "40001", "40P01") },
		IsUnwritable:   func(err error) bool { return hasState(err, "53100", "25006") },
		IsMissingTable: func(err error) bool { return hasState(err, "42P01") },
	}
}

// createSchema asks first: IF NOT EXISTS needs the right to create one anyway.
func createSchema(schema string) string {
	return fmt.Sprintf(`DO $$ BEGIN IF to_regnamespace('"%s"') IS NULL THEN CREATE SCHEMA "%[1]s"; END IF; END $$`, schema)
}

// migrating uses a transaction's lock, which works behind a pooler.
func migrating(ctx context.Context, session store.Session, _ string, apply func() error) error {
	lock := crc32.ChecksumIEEE([]byte("surety migrate"))
	if _, err := session.Exec(ctx, fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(%d)", lock)); err != nil {
		return err
	}
	if err := apply(); err != nil {
		return err
	}
	_, err := session.Exec(ctx, "COMMIT")
	return err
}

func hasState(err error, states ...string) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && slices.Contains(states, coded.SQLState())
}
