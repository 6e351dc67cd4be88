// Package core is the inside of the root package's DB and Engine. Those are
// defined as these types, so the driver and pattern packages convert a pointer
// to get at what users should not see.
package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/surety-tx/surety/internal/bucket"
	"github.com/surety-tx/surety/internal/store"
)

// ErrNotTransaction means that a handle is not an open transaction.
var ErrNotTransaction = errors.New("not a transaction")

// ErrTxEnded means that users' code ended a transaction that was only lent to it.
var ErrTxEnded = errors.New("the function committed or rolled back the transaction that it was given: remove that call, and return nil to commit or an error to roll back")

// Driver binds a driver whose transactions have the type T.
type Driver[T any] interface {
	store.Pool
	// Conn runs our statements in the user's transaction. A handle that is not
	// one is [ErrNotTransaction].
	Conn(tx T) (store.Conn, error)
	Begin(ctx context.Context) (T, Tx, error)
}

// Tx is a transaction that a [Driver] began, on a connection of its own.
// Exactly one of Commit, Rollback and Abandon ends it. The first two return
// [ErrTxEnded] if the user was there before them.
type Tx interface {
	store.Conn
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
	// Abandon closes the connection. It is safe while another goroutine is
	// still using the transaction.
	Abandon()
}

// DB is a store and the driver under it.
type DB[T any] struct {
	driver  Driver[T]
	dialect *store.Dialect
	store   *store.Store
	options Options
}

// Options are a DB's settings; the root package documents them.
type Options struct {
	Schema, Source string
	Bucket         *bucket.Bucket
}

// NewDB returns a DB with default options.
func NewDB[T any](driver Driver[T], dialect *store.Dialect) *DB[T] {
	return &DB[T]{driver: driver, dialect: dialect, store: store.New(driver, dialect, "")}
}

// InvalidDB returns a DB whose every call fails with err.
func InvalidDB[T any](err error) *DB[T] { return &DB[T]{store: store.Invalid(err)} }

// With returns a DB on the same driver with other options.
func (db *DB[T]) With(options Options) *DB[T] {
	if db.driver == nil {
		return db
	}
	if options.Bucket != nil && options.Bucket.Objects() == nil {
		return InvalidDB[T](errors.New("the bucket was never opened: get one from package blob"))
	}
	s := store.New(db.driver, db.dialect, options.Schema).WithBucket(options.Bucket)
	return &DB[T]{driver: db.driver, dialect: db.dialect, options: options, store: s}
}

// Store returns the store.
func (db *DB[T]) Store() *store.Store { return db.store }

// Driver returns the driver, which is nil if [store.Store.Err] is not.
func (db *DB[T]) Driver() Driver[T] { return db.driver }

// Options returns the settings.
func (db *DB[T]) Options() Options { return db.options }

// Conn returns the user's transaction for the store to run statements in.
func (db *DB[T]) Conn(tx T) (store.Conn, error) {
	if err := db.store.Err(); err != nil {
		return nil, err
	}
	return db.driver.Conn(tx)
}

// InTx runs fn in a transaction, which commits if fn returns nil. If ctx ends
// first the transaction is lost at once, even if fn never returns, so a hung
// handler keeps no lock and no connection.
func (db *DB[T]) InTx(ctx context.Context, fn func(ctx context.Context, tx T, c store.Conn) error) (err error) {
	release, err := db.store.AdmitUserTx(ctx)
	if err != nil {
		return &StoreError{err}
	}
	user, tx, err := db.driver.Begin(ctx)
	if err != nil {
		release()
		return &StoreError{fmt.Errorf("beginning a transaction: %w", err)}
	}
	keep := context.AfterFunc(ctx, func() { tx.Abandon(); release() })
	defer func() {
		if keep() {
			if errors.Is(tx.Rollback(ctx), ErrTxEnded) && ctx.Err() == nil && !errors.Is(err, ErrTxEnded) {
				err = fmt.Errorf("%w (%v)", ErrTxEnded, err)
			}
			release()
		}
	}()
	if err := db.store.PrepareUserTx(ctx, tx); err != nil {
		return &StoreError{err}
	}
	scope := &txScope{store: db.store, outer: scopeOf(ctx)}
	defer scope.end()
	if err := fn(context.WithValue(store.WithoutLimit(ctx), scopeKey{}, scope), user, tx); err != nil {
		return err
	}
	if !keep() {
		return ctx.Err()
	}
	err = tx.Commit(ctx)
	release()
	switch {
	case errors.Is(err, ErrTxEnded):
		return cmp.Or(ctx.Err(), err) // database/sql also ends it when ctx ends
	case err != nil:
		return fmt.Errorf("committing: %w", err)
	}
	for _, hint := range scope.end() {
		hint()
	}
	return nil
}

const conflictTries = 10

// InTxRetrying is InTx for an fn that may run again, as it does after a deadlock.
func (db *DB[T]) InTxRetrying(ctx context.Context, fn func(ctx context.Context, tx T, c store.Conn) error) error {
	for try := 1; ; try++ {
		if err := db.InTx(ctx, fn); try == conflictTries || !db.store.IsConflict(err) {
			return err
		}
	}
}

// StoreError is a failure of the database before any of the user's code ran,
// so it says nothing about the message or step.
type StoreError struct{ Err error }

func (e *StoreError) Error() string { return e.Err.Error() }
func (e *StoreError) Unwrap() error { return e.Err }
