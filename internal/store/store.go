// Package store holds all of Surety's SQL. Its subpackages hold what differs
// between PostgreSQL, MySQL and SQLite.
//
// Times are microseconds since 1970 by the database's clock, in SQL and in Go,
// so that no driver or session time zone comes into it.
package store

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/surety-tx/surety/internal/bucket"
)

// ErrNotMigrated means that the tables are missing, or older than this program.
var ErrNotMigrated = errors.New("the database is not migrated")

// Store is one installation: Surety's tables in one schema of one database.
type Store struct {
	pool    Pool
	dialect *Dialect
	schema  string
	// invalid is a mistake in the set-up, which every call reports.
	invalid error
	// writer queues this process's writers where the database takes one at a
	// time: SQLite's own waiting is a sleep and retry, which starves some.
	writer chan struct{}
	wakers wakers
	skew   atomic.Int64
	source atomic.Pointer[string]
	folder atomic.Pointer[string]
	bucket *bucket.Bucket

	txnSharedOnce sync.Once
	txnShared     any
}

var schemaName = regexp.MustCompile(`^([a-zA-Z_][a-zA-Z0-9_-]{0,62})?$`)

// New returns the store in the given schema; "" is the connection's default.
func New(pool Pool, dialect *Dialect, schema string) *Store {
	if !schemaName.MatchString(schema) {
		return Invalid(fmt.Errorf("schema %q is not a plain name: use up to 63 letters, digits, _ and -", schema))
	}
	s := &Store{pool: pool, dialect: dialect, schema: schema}
	if dialect.SingleWriter {
		s.writer = make(chan struct{}, 1)
	}
	return s
}

// Invalid returns a store whose every call fails with err.
func Invalid(err error) *Store {
	same := func(s string) string { return s }
	return &Store{invalid: err, dialect: &Dialect{Partitions: 1, Timestamp: same, DeleteFrom: PlainDelete}}
}

// Err reports a mistake in the store's set-up.
func (s *Store) Err() error { return s.invalid }

// Dialect is "postgres", "mysql" or "sqlite".
func (s *Store) Dialect() string { return s.dialect.Name }

// Schema is the schema that qualifies the tables, or "".
func (s *Store) Schema() string { return s.schema }

// Partitions is how many partitions each lane has.
func (s *Store) Partitions() int { return s.dialect.Partitions }

// IsConflict reports whether err is a deadlock or the like: the transaction is
// lost, and running it again will do.
func (s *Store) IsConflict(err error) bool {
	return err != nil && s.invalid == nil && s.dialect.IsConflict(err)
}

// IsUnwritable reports whether err says that the database is full or read-only.
// That is an outage, even if it still answers and takes some writes.
func (s *Store) IsUnwritable(err error) bool {
	return err != nil && s.invalid == nil && s.dialect.IsUnwritable(err)
}

// Advance moves this store's view of the database's clock forward, for tests.
// Memberships keep to the real time, as their holders do, so no lease is lost.
func (s *Store) Advance(d time.Duration) { s.skew.Add(d.Microseconds()) }

// Now reads the database's clock.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	var now int64
	_, err := s.queryRow(ctx, nil, `SELECT {now}`, nil, &now)
	return Time(now), err
}

// Time converts a stored time.
func Time(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

// exec runs a template on c, or in a transaction of its own if c is nil.
func (s *Store) exec(ctx context.Context, c Conn, template string, args ...any) (affected int64, err error) {
	if s.invalid != nil {
		return 0, s.invalid
	}
	if c == nil {
		err = s.write(ctx, func(c Conn) error {
			affected, err = s.exec(ctx, c, template, args...)
			return err
		})
		return affected, err
	}
	sql, bound := s.render(template, args)
	affected, err = c.Exec(ctx, sql, bound...)
	return affected, s.explain(err)
}

// write runs fn, which makes one statement, as cheaply as is safe.
func (s *Store) write(ctx context.Context, fn func(Conn) error) error {
	if s.dialect.SingleWriter {
		return s.tx(ctx, fn)
	}
	return s.withPool(ctx, fn)
}

func (s *Store) withPool(ctx context.Context, fn func(Conn) error) error {
	if s.invalid != nil {
		return s.invalid
	}
	release, err := s.takeSlot(ctx, false)
	if err != nil {
		return err
	}
	defer release()
	return fn(s.pool)
}

// query runs a template on c, or on the pool if c is nil, and calls each for
// every row.
func (s *Store) query(ctx context.Context, c Conn, template string, args []any, each func(Rows) error) error {
	if s.invalid != nil {
		return s.invalid
	}
	if c == nil {
		return s.withPool(ctx, func(c Conn) error { return s.query(ctx, c, template, args, each) })
	}
	sql, bound := s.render(template, args)
	rows, err := c.Query(ctx, sql, bound...)
	if err != nil {
		return s.explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return s.explain(rows.Err())
}

// queryRow scans the one row that a template may give.
func (s *Store) queryRow(ctx context.Context, c Conn, template string, args []any, dest ...any) (found bool, err error) {
	err = s.query(ctx, c, template, args, func(rows Rows) error {
		found = true
		return rows.Scan(dest...)
	})
	return found, err
}

// column collects a query's only column.
func column[T any](ctx context.Context, s *Store, c Conn, template string, args ...any) ([]T, error) {
	var values []T
	err := s.query(ctx, c, template, args, func(rows Rows) error {
		var v T
		err := rows.Scan(&v)
		values = append(values, v)
		return err
	})
	return values, err
}

func (s *Store) explain(err error) error {
	if err != nil && s.dialect.IsMissingTable(err) {
		return fmt.Errorf(`%w (%w): run "surety migrate"%s, or call Migrate`, ErrNotMigrated, err, s.schemaHint())
	}
	return err
}

func (s *Store) schemaHint() string {
	if s.schema == "" {
		return ""
	}
	return " with --schema " + s.schema
}
