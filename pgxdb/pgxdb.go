// Package pgxdb binds Surety to pgx, the fastest way to use it on PostgreSQL.
package pgxdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/store/postgres"
)

// New returns Surety on pool, which stays the caller's to close. A nil pool is
// reported by every call on the result.
func New(pool *pgxpool.Pool) *surety.DB[pgx.Tx] {
	if pool == nil {
		return (*surety.DB[pgx.Tx])(core.InvalidDB[pgx.Tx](errors.New("pgxdb.New got a nil pool: call pgxpool.New first")))
	}
	config := pool.Config()
	d := &driver{pool: pool, size: int(config.MaxConns)}
	d.conn = conn{pool, config.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement}
	return (*surety.DB[pgx.Tx])(core.NewDB(d, postgres.Dialect()))
}

// handle is a pool, a connection or a transaction.
type handle interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

type conn struct {
	handle     handle
	keepsPlans bool
}

func (c conn) arguments(args []any) []any {
	rest, replan := store.WithoutReplan(args)
	if replan && c.keepsPlans {
		return append([]any{pgx.QueryExecModeCacheDescribe}, rest...)
	}
	return rest
}

func (c conn) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	tag, err := c.handle.Exec(ctx, sql, c.arguments(args)...)
	return tag.RowsAffected(), err
}

func (c conn) Query(ctx context.Context, sql string, args ...any) (store.Rows, error) {
	return c.handle.Query(ctx, sql, c.arguments(args)...) //nolint:sqlclosecheck // the store closes them
}

type driver struct {
	conn
	pool *pgxpool.Pool
	size int
}

func (d *driver) MaxConns() int { return d.size }

func (d *driver) Conn(tx pgx.Tx) (store.Conn, error) {
	if tx == nil {
		return nil, fmt.Errorf("%w: the pgx.Tx is nil: pass the transaction of your own writes", core.ErrNotTransaction)
	}
	return conn{tx, d.keepsPlans}, nil
}

func (d *driver) Session(ctx context.Context) (store.Session, error) { return d.session(ctx) }

func (d *driver) session(ctx context.Context) (session, error) {
	pooled, err := d.pool.Acquire(ctx)
	if err != nil {
		return session{}, err
	}
	return session{conn{pooled.Conn(), d.keepsPlans}, pooled}, nil
}

func (d *driver) Begin(ctx context.Context) (pgx.Tx, core.Tx, error) {
	s, err := d.session(ctx)
	if err != nil {
		return nil, nil, err
	}
	tx, err := s.pooled.Conn().Begin(ctx)
	if err != nil {
		s.Discard()
		return nil, nil, err
	}
	s.handle = tx // so that our statements fail, too, once the user has ended it
	return tx, &transaction{s, tx}, nil
}

type session struct {
	conn
	pooled *pgxpool.Conn
}

func (s session) Release() { s.pooled.Release() }

// Discard closes the socket, which is safe while another goroutine uses it.
func (s session) Discard() { _ = s.pooled.Hijack().PgConn().Conn().Close() }

type transaction struct {
	session
	tx pgx.Tx
}

func (t *transaction) Commit(ctx context.Context) error {
	defer t.Release()
	return explain(t.tx.Commit(ctx))
}

func (t *transaction) Rollback(ctx context.Context) error {
	defer t.Release()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return explain(t.tx.Rollback(ctx)) // if it fails, pgx closes the connection
}

func explain(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return core.ErrTxEnded
	}
	return err
}

func (t *transaction) Abandon() { t.Discard() }
