package workflow_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/workflow"
)

func TestLocalStepThatCommitsByItselfIsNotForgotten(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, r *rig) {
		r.Exec(`CREATE TABLE ledger (amount int)`)
		debit := workflow.Local(r.DB.DB, "debit", func(ctx context.Context, tx *sql.Tx, _ string) (string, error) {
			if _, err := tx.ExecContext(ctx, `INSERT INTO ledger VALUES (1)`); err != nil {
				return "", err
			}
			return "", tx.Commit()
		}, func(ctx context.Context, tx *sql.Tx, _, _ string) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO ledger VALUES (-1)`)
			return err
		})
		d := workflow.Define("f", debit.Do)
		r.run(d)
		r.start(d, "1", "")
		r.reaches(d, "1", "stuck", "committed or rolled back")
		dbtest.Must(t, workflow.Abort(t.Context(), r.Store(), d, "1", ""))
		r.reaches(d, "1", "stuck", "may have been kept")
		_, err := r.Store().RetryTxns(t.Context(), surety.TxnAction{Filter: surety.TxnFilter{ID: "1"}})
		dbtest.Must(t, err)
		r.reaches(d, "1", "compensated")
		if rows, sum := r.Int(`SELECT COUNT(*) FROM ledger`), r.Int(`SELECT SUM(amount) FROM ledger`); rows != 2 || sum != 0 {
			t.Errorf("the ledger has %d rows that add up to %d, want a debit and its compensation", rows, sum)
		}
	})
}
