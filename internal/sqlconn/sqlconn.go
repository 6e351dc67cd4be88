// Package sqlconn adapts database/sql to the store, for sqldb and gormdb.
package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
)

// Handle is a *sql.DB, a *sql.Conn or a *sql.Tx.
type Handle interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Conn is a [store.Conn].
type Conn struct{ Handle Handle }

// Exec implements [store.Conn].
func (c Conn) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	args, _ = store.WithoutReplan(args)
	result, err := c.Handle.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	n, _ := result.RowsAffected() // DDL has no count
	return n, nil
}

// Query implements [store.Conn].
func (c Conn) Query(ctx context.Context, query string, args ...any) (store.Rows, error) {
	args, _ = store.WithoutReplan(args)
	result, err := c.Handle.QueryContext(ctx, query, args...) //nolint:rowserrcheck,sqlclosecheck // the store does both
	if err != nil {
		return nil, err
	}
	return rows{result}, nil
}

type rows struct{ *sql.Rows }

func (r rows) Close() { _ = r.Rows.Close() }

// Pool is a [store.Pool].
type Pool struct {
	Conn
	db *sql.DB
}

// NewPool adapts db.
func NewPool(db *sql.DB) Pool { return Pool{Conn{db}, db} }

// MaxConns implements [store.Pool].
func (p Pool) MaxConns() int { return p.db.Stats().MaxOpenConnections }

// Session implements [store.Pool].
func (p Pool) Session(ctx context.Context) (store.Session, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return session{Conn{conn}, conn}, nil
}

type session struct {
	Conn
	conn *sql.Conn
}

func (s session) Release() { _ = s.conn.Close() }

// Discard uses the one way that database/sql has to close a pooled connection.
func (s session) Discard() { _ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) }

// Tx is a transaction on a connection of its own.
type Tx struct {
	Conn
	SQL     *sql.Tx
	session session
}

// BeginTx begins a transaction.
func (p Pool) BeginTx(ctx context.Context) (*Tx, error) {
	var err error
	// A connection that the server has closed shows only when it is used.
	for range 3 {
		var conn *sql.Conn
		if conn, err = p.db.Conn(ctx); err != nil {
			break
		}
		s := session{Conn{conn}, conn}
		var tx *sql.Tx
		if tx, err = conn.BeginTx(ctx, nil); err == nil {
			return &Tx{Conn{tx}, tx, s}, nil
		}
		if s.Discard(); !errors.Is(err, driver.ErrBadConn) {
			break
		}
	}
	return nil, err
}

// Commit commits, and gives the connection back.
func (t *Tx) Commit(context.Context) error { return t.finish(t.SQL.Commit()) }

// Rollback rolls back, and gives the connection back.
func (t *Tx) Rollback(context.Context) error { return t.finish(t.SQL.Rollback()) }

// Abandon closes the connection.
func (t *Tx) Abandon() {
	_ = t.SQL.Rollback() // closing the connection does it too
	t.session.Discard()
}

func (t *Tx) finish(err error) error {
	if err == nil {
		t.session.Release()
		return nil
	}
	if t.session.Discard(); errors.Is(err, sql.ErrTxDone) {
		return core.ErrTxEnded
	}
	return err
}
