package surety

import (
	"cmp"
	"context"
	"errors"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/offload"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/telemetry"
)

// DB is Surety in one database, through a driver whose transactions have the
// type T. Packages pgxdb, sqldb and gormdb make one. It is safe for concurrent
// use; share it, so that an engine in the process hears of each commit at once.
type DB[T any] core.DB[T]

// DBOptions are a [DB]'s settings.
type DBOptions struct {
	// Schema qualifies every table, so that services can share a database. It
	// is a schema on PostgreSQL, a database on MySQL, and a prefix on SQLite.
	Schema string
	// Source names this installation in the messages that it sends. The first
	// [DB.Migrate] stores it, or a generated one, for good.
	Source string
	// Bucket takes large payloads, and gives them back to subscribers. Producers,
	// relays and consumers need the same one. It stays the caller's to close.
	Bucket *Bucket
}

func (db *DB[T]) core() *core.DB[T] { return (*core.DB[T])(db) }

// With returns a DB on the same connections with the given settings. A zero
// field keeps what db has.
func (db *DB[T]) With(opts DBOptions) *DB[T] {
	had := db.core().Options()
	return (*DB[T])(db.core().With(core.Options{
		Schema: cmp.Or(opts.Schema, had.Schema), Source: cmp.Or(opts.Source, had.Source), Bucket: cmp.Or(opts.Bucket.inner(), had.Bucket),
	}))
}

// Store returns the part of the DB that needs no transaction of the caller's.
func (db *DB[T]) Store() *Store { return (*Store)(db.core().Store()) }

// Migrate creates Surety's tables or brings them up to date. Every replica may
// call it at start-up.
func (db *DB[T]) Migrate(ctx context.Context) error {
	return db.core().Store().Migrate(ctx, db.core().Options().Source)
}

// InTx runs fn in a transaction. It commits if fn returns nil, and rolls back
// if fn fails or panics or ctx ends. It is a convenience: every method that
// takes a transaction also takes one that the caller began.
//
// It does not nest: inside fn, a handler or a local step, use the tx at hand.
func (db *DB[T]) InTx(ctx context.Context, fn func(ctx context.Context, tx T) error) error {
	if db.core().IsInTx(ctx) {
		return errors.New("InTx was called inside another transaction of this DB, and would commit apart from it: use that tx, or begin one through the driver if it is meant to")
	}
	return db.core().InTx(ctx, func(ctx context.Context, tx T, _ store.Conn) error { return fn(ctx, tx) })
}

// Enqueue writes messages in tx, in one round trip. They are delivered if and
// only if tx commits. If any of them is invalid, none is written. They carry
// ctx's trace, unless they have a traceparent header.
//
// With a bucket, large payloads are stored there first. If it is down, one that
// is too large for a row is [ErrUnavailable], and the transaction can go on.
func (db *DB[T]) Enqueue(ctx context.Context, tx T, messages ...Message) error {
	conn, err := db.core().Conn(tx)
	if err != nil {
		return err
	}
	s := db.core().Store()
	rows := make([]store.NewMessage, len(messages))
	for i, m := range messages {
		if rows[i], err = m.row(ctx, s.Bucket()); err != nil {
			return err
		}
	}
	creation := telemetry.Create(ctx, rows)
	if err = offload.AtEnqueue(ctx, s, conn, rows); err == nil {
		err = s.Enqueue(ctx, conn, rows)
	}
	if creation.End(ctx, err); err != nil {
		return err
	}
	core.AfterCommit(ctx, func() { s.Wake(store.Outbox) })
	return nil
}
