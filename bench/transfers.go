package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/tcc"
	"github.com/surety-tx/surety/xa"
)

// banks are two databases. A transfer writes its number in the ledger of each.
type banks struct{ left, right *surety.DB[*sql.Tx] }

// pattern prepares an engine, and returns how to make one transfer.
type pattern func(*surety.Engine, banks) (transfer func(ctx context.Context, n int) error, err error)

func transfers(p pattern) runner {
	return func(ctx context.Context, t *trial) error {
		postgres, _, err := t.openEmpty(ctx, suretyOutbox)
		if err != nil {
			return err
		}
		left := stdlib.OpenDBFromPool(postgres)
		right, rightDB, err := t.openSQL(ctx, "mysql")
		if err != nil {
			return err
		}
		for _, pool := range []*sql.DB{left, right} {
			if _, err := pool.ExecContext(ctx, `CREATE TABLE ledger (transfer int PRIMARY KEY, final boolean NOT NULL)`); err != nil {
				return err
			}
		}
		b := banks{sqldb.New(left, sqldb.Postgres), rightDB}
		var transfer func(context.Context, int) error
		stop, err := startEngine(ctx, b.left.Store(), surety.EngineOptions{}, func(engine *surety.Engine) (err error) {
			transfer, err = p(engine, b)
			return err
		})
		if err != nil {
			return err
		}
		made, err := t.measureCalls(ctx, connections/2, t.scaled(1500), transfer)
		var final int
		return errors.Join(err, stop(), expectRows(ctx, postgres, "ledger WHERE final", made),
			right.QueryRowContext(ctx, `SELECT COUNT(*) FROM ledger WHERE final HAVING COUNT(*) = ?`, made).Scan(&final))
	}
}

func statement(format string) func(context.Context, *sql.Tx, int) error {
	return func(ctx context.Context, tx *sql.Tx, n int) error {
		_, err := tx.ExecContext(ctx, fmt.Sprintf(format, n))
		return err
	}
}

var (
	enter   = statement(`INSERT INTO ledger VALUES (%d, true)`)
	try     = statement(`INSERT INTO ledger VALUES (%d, false)`)
	confirm = statement(`UPDATE ledger SET final = true WHERE transfer = %d`)
	cancel  = statement(`DELETE FROM ledger WHERE transfer = %d`)
)

// plainly is not atomic: a crash can leave a transfer half made.
func plainly(_ *surety.Engine, b banks) (func(context.Context, int) error, error) {
	return func(ctx context.Context, n int) error {
		write := func(ctx context.Context, tx *sql.Tx) error { return enter(ctx, tx, n) }
		return errors.Join(b.left.InTx(ctx, write), b.right.InTx(ctx, write))
	}, nil
}

func byTCC(engine *surety.Engine, b banks) (func(context.Context, int) error, error) {
	d := tcc.Define("transfer", 1, tcc.Local(b.left, "left", try, confirm, cancel), tcc.Local(b.right, "right", try, confirm, cancel))
	return func(ctx context.Context, n int) error {
		_, err := tcc.Run(ctx, engine, d, fmt.Sprint(n), n)
		return err
	}, tcc.Register(engine, d)
}

func byXA(engine *surety.Engine, b banks) (func(context.Context, int) error, error) {
	d := xa.Define("transfer", 1, xa.On(b.left, "left", enter), xa.On(b.right, "right", enter))
	return func(ctx context.Context, n int) error {
		_, err := xa.Run(ctx, engine, d, fmt.Sprint(n), n)
		return err
	}, xa.Register(engine, d)
}
