package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
)

// debit is a local step that books 1 and then calls end. Its compensation books -1.
func (s *shop) debit(end localFunc) step {
	s.Exec(`CREATE TABLE ledger (amount int)`)
	return saga.Local(s.DB.DB, "debit", func(ctx context.Context, tx *sql.Tx, o *order) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO ledger VALUES (1)`); err != nil {
			return err
		}
		return end(ctx, tx, o)
	}, func(ctx context.Context, tx *sql.Tx, _ *order) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO ledger VALUES (-1)`)
		return err
	})
}

func (s *shop) wantBalance(want int) {
	s.t.Helper()
	if got := s.Int(`SELECT COALESCE(SUM(amount), 0) FROM ledger`); got != want {
		s.t.Errorf("the balance is %d, want %d", got, want)
	}
}

// undoByRetry aborts a saga whose debit has committed by itself, and confirms the compensation.
func (s *shop) undoByRetry(d *definition) {
	s.t.Helper()
	s.run(d, "a", surety.TxnStuck, "committed or rolled back")
	must(s.t, saga.Abort(s.t.Context(), s.Store(), d, "a", ""))
	s.wait(d, "a", surety.TxnStuck, "may have been kept")
	s.wantBalance(1)
	_, err := s.Store().RetryTxns(s.t.Context(), one("a"))
	must(s.t, err)
	s.wait(d, "a", surety.TxnCompensated, "")
	s.wantBalance(0)
	s.wantCalls("reserve -reserve")
}

func TestLocalStepThatCommitsByItselfIsNotForgotten(t *testing.T) {
	each(t, func(_ *testing.T, s *shop) {
		s.undoByRetry(s.define(s.remote("reserve"), s.debit(func(_ context.Context, tx *sql.Tx, _ *order) error { return tx.Commit() })))
	})
}

func TestLocalStepThatRollsBackByItselfIsNotCompensatedUnasked(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		d := s.define(s.debit(func(_ context.Context, tx *sql.Tx, _ *order) error { return tx.Rollback() }))
		s.run(d, "a", surety.TxnStuck, "committed or rolled back")
		must(t, saga.Abort(t.Context(), s.Store(), d, "a", ""))
		s.wait(d, "a", surety.TxnStuck, "may have been kept")
		s.wantBalance(0)
	})
}

func TestLocalStepWhoseStatementCommitsIsNotForgotten(t *testing.T) {
	for name, after := range map[string]localFunc{
		"refused": func(context.Context, *sql.Tx, *order) error { return errDecline },
		"failed": func(ctx context.Context, tx *sql.Tx, _ *order) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO missing VALUES (1)`)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, s *shop) {
				commits := s.Inner().ByDialect(`COMMIT`, `CREATE TABLE IF NOT EXISTS extra (n int)`, ``)
				if commits == "" {
					t.Skip("SQLite does not tell such a commit from a rollback of its own")
				}
				s.undoByRetry(s.define(s.remote("reserve"), s.debit(func(ctx context.Context, tx *sql.Tx, o *order) error {
					_, err := tx.ExecContext(ctx, commits)
					return errors.Join(err, after(ctx, tx, o))
				})))
			})
		})
	}
}

// MySQL ends the transaction of a deadlock's victim, as it does for a statement that commits.
func TestLocalStepThatHidesItsDeadlockIsTriedAgain(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		if s.Inner().Dialect.Name != "mysql" {
			t.Skip("only MySQL ends the transaction")
		}
		s.Exec(`CREATE TABLE stock (id int PRIMARY KEY, n int)`)
		s.Exec(`INSERT INTO stock VALUES (1, 0), (2, 0)`)
		arrived, both := make(chan struct{}), make(chan struct{})
		d := s.define(s.debit(func(ctx context.Context, tx *sql.Tx, o *order) error {
			_, err := tx.ExecContext(ctx, `UPDATE stock SET n = n + 1 WHERE id = `+o.ID)
			select {
			case arrived <- struct{}{}:
			case <-arrived:
				close(both)
			case <-both:
			}
			if err == nil {
				_, err = tx.ExecContext(ctx, `UPDATE stock SET n = n + 1 WHERE id = 3 - `+o.ID)
			}
			if err != nil {
				s.note("deadlock")
				return fmt.Errorf("taking stock: %s", err.Error())
			}
			return nil
		}))
		s.start(d, "1")
		s.start(d, "2")
		s.wait(d, "1", surety.TxnCompleted, "")
		s.wait(d, "2", surety.TxnCompleted, "")
		s.wantBalance(2)
		s.wantCalls("deadlock")
	})
}
