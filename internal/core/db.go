// Package core is the inside of the root package's DB and Engine. Those are
// defined as these types, so the driver and pattern packages convert a pointer
// to get at what users should not see.
package core

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/surety-tx/surety/internal/bucket"
	"github.com/surety-tx/surety/internal/store"
)

// ErrNotTransaction means that a handle is not an open transaction.
var ErrNotTransaction = errors.New("not a transaction")

// Driver binds a driver whose transactions have the type T.
type Driver[T any] interface {
	store.Pool
	// Conn runs our statements in the user's transaction. A handle that is not
	// one is [ErrNotTransaction].
	Conn(tx T) (store.Conn, error)
	Begin(ctx context.Context) (T, Tx, error)
}

// Tx is a transaction that a [Driver] began, on a connection of its own.
// Exactly one of Commit, Rollback and Abandon ends it.
type Tx interface {
	store.Conn
	Commit(ctx context.Context) error
	Rollback(ctx context.Context)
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
func (db *DB[T]) InTx(ctx context.Context, fn func(ctx context.Context, tx T, c store.Conn) error) error {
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
			tx.Rollback(ctx)
			release()
		}
	}()
	if err := db.store.PrepareUserTx(ctx, tx); err != nil {
		return &StoreError{err}
	}
	hooks := &commitHooks{}
	if err := fn(context.WithValue(store.WithoutLimit(ctx), hooksKey{}, hooks), user, tx); err != nil {
		return err
	}
	if !keep() {
		return ctx.Err()
	}
	err = tx.Commit(ctx)
	release()
	if err != nil {
		return fmt.Errorf("committing: %w", err)
	}
	hooks.run()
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

type hooksKey struct{}

type commitHooks struct {
	mu    sync.Mutex
	done  bool
	hooks []func()
}

func (h *commitHooks) run() {
	h.mu.Lock()
	hooks := h.hooks
	h.done, h.hooks = true, nil
	h.mu.Unlock()
	for _, hook := range hooks {
		hook()
	}
}

// AfterCommit runs a hint such as [store.Store.Wake] once the transaction of
// [DB.InTx] has committed. In any other transaction it runs at once, and the
// worker that it wakes polls quickly for a while.
func AfterCommit(ctx context.Context, hint func()) {
	if h, ok := ctx.Value(hooksKey{}).(*commitHooks); ok {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !h.done {
			h.hooks = append(h.hooks, hint)
			return
		}
	}
	hint()
}
