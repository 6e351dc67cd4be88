// Package core runs what is common to every feature: the user's transactions
// ([DB]) and an engine's background work ([Engine]).
package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/surety-tx/surety/driver"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/sqlstore/mysql"
	"github.com/surety-tx/surety/internal/sqlstore/postgres"
	"github.com/surety-tx/surety/internal/sqlstore/sqlite"
)

// DB is a store and the driver under it.
type DB[T any] struct {
	driver driver.Driver[T]
	store  *sqlstore.Store
	// intercepted is set by [DB.Intercept].
	intercepted bool
	// stepsUnnamed is set once a step has chosen its own isolation level. From then
	// on, steps do not lock their names; see [DB.setsIsolation].
	stepsUnnamed atomic.Bool
}

// NewDB returns a DB in the connection's default schema.
func NewDB[T any](d driver.Driver[T]) *DB[T] {
	if d == nil || reflect.ValueOf(d.Underlying()).Kind() != reflect.Pointer || reflect.ValueOf(d.Underlying()).IsNil() {
		return InvalidDB[T](errors.New("NewDB needs a driver whose Underlying method returns a pointer to its library's pool"))
	}
	dialect := dialects[d.Dialect()]
	if dialect == nil {
		return InvalidDB[T](fmt.Errorf("database %q is not supported: use postgres, mysql (also for MariaDB) or sqlite", d.Dialect()))
	}
	return &DB[T]{driver: d, store: sqlstore.New(d, dialect(), "")}
}

var dialects = map[string]func() *sqlstore.Dialect{"postgres": postgres.Dialect, "mysql": mysql.Dialect, "sqlite": sqlite.Dialect}

// InvalidDB returns a DB whose every call fails with err.
func InvalidDB[T any](err error) *DB[T] { return &DB[T]{store: sqlstore.Invalid(err)} }

// WithSchema returns a DB on the same driver, with a new store in that schema.
func (db *DB[T]) WithSchema(schema string) *DB[T] {
	if db.driver == nil {
		return db
	}
	s := sqlstore.New(db.driver, db.store.Dialect, schema)
	return &DB[T]{driver: db.driver, store: s, intercepted: db.intercepted}
}

// Store returns the store.
func (db *DB[T]) Store() *sqlstore.Store { return db.store }

// Driver returns the driver, which is nil if [sqlstore.Store.Err] is not.
func (db *DB[T]) Driver() driver.Driver[T] { return db.driver }

// Conn returns the user's transaction for the store to run statements in.
func (db *DB[T]) Conn(tx T) (sqlstore.Conn, error) {
	if err := db.store.Err(); err != nil {
		return nil, err
	}
	return db.driver.Conn(tx)
}

// InTx runs fn in a transaction, which commits if fn returns nil. If ctx ends
// first, the connection is closed at once, even if fn never returns, so that a hung
// handler keeps no lock and no connection.
func (db *DB[T]) InTx(ctx context.Context, fn func(ctx context.Context, tx T, c sqlstore.Conn) error) (err error) {
	purpose, stepsUnnamed := purposeOf(ctx), db.stepsUnnamed.Load()
	if purpose != nil && purpose.joins {
		return db.join(ctx, fn)
	}
	release, err := db.store.AdmitUserTx(ctx)
	if err != nil {
		return db.beforeUser(err)
	}
	user, tx, opened, err := db.begin(ctx, purpose, stepsUnnamed)
	if err != nil {
		release()
		return db.beforeUser(fmt.Errorf("beginning a transaction: %w", err))
	}
	keep := context.AfterFunc(ctx, func() { tx.Abandon(); release() })
	var readOnly bool
	defer func() {
		if !keep() {
			return
		}
		defer release()
		if readOnly {
			tx.Abandon() // a new connection may lead to the new primary
		} else if errors.Is(tx.Rollback(ctx), driver.ErrTxEnded) && ctx.Err() == nil && !errors.Is(err, driver.ErrTxEnded) {
			err = fmt.Errorf("%w (%v)", driver.ErrTxEnded, err)
		}
	}()
	if err := db.store.PrepareUserTx(ctx, tx); err != nil {
		return db.beforeUser(err)
	}
	scope := &txScope{store: db.store, outer: scopeOf(ctx), user: user, tx: tx}
	defer scope.end()
	if err = db.open(ctx, purpose, tx, opened); err == nil {
		err = fn(context.WithValue(db.store.InsideUserTx(withoutPurpose(ctx)), scopeKey{}, scope), user, tx)
		if err != nil && purpose != nil {
			err = checkStillOpen(ctx, db.store, tx, err)
		}
	}
	if err != nil {
		if !stepsUnnamed && db.setsIsolation(purpose, err) {
			db.stepsUnnamed.Store(true)
			return &lockError{error: err, from: db.store} // so that it runs again without using up an attempt
		}
		readOnly, err = db.blame(ctx, tx, err)
		return err
	}
	if !keep() {
		return ctx.Err()
	}
	err = db.commit(ctx, scope)
	release()
	switch {
	case errors.Is(err, driver.ErrTxEnded):
		return cmp.Or(ctx.Err(), err) // database/sql also ends it when ctx ends
	case err != nil:
		_, err = db.blame(ctx, nil, fmt.Errorf("committing: %w", err))
		return err
	}
	for _, hint := range scope.end() {
		hint()
	}
	return nil
}
