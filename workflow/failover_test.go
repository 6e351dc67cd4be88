package workflow_test

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/workflow"
)

// The second way's step has the serial number of the first way's, whose call is still under way.
func TestResultOfAStepThatAFailoverLostGoesToNoOther(t *testing.T) {
	r := onSQLite(t)
	var failedOver atomic.Bool
	choose := workflow.Local(r.DB.DB, "choose", func(context.Context, *sql.Tx, string) (bool, error) { return failedOver.Load(), nil }, nil)
	calling, answer := make(chan struct{}), make(chan struct{})
	called := sync.OnceFunc(func() { close(calling) })
	byCard := workflow.Remote("card", func(ctx context.Context, _ workflow.Call, _ string) (string, error) {
		called()
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return "CARD", nil
	}, nil)
	d := workflow.Define("f", func(w *workflow.Run, _ string) (paid string, err error) {
		err = workflow.Parallel(w, 0, func() error {
			second, err := choose.Do(w, "")
			if err != nil {
				return err
			}
			if second {
				paid, err = r.remote("bank").Do(w, "bank")
			} else {
				paid, err = byCard.Do(w, "")
			}
			return err
		}, func() error { _, err := workflow.Signal[string]("go").Await(w, 0); return err })
		return paid, err
	})
	r.start(d, "1", "")
	r.Exec(`CREATE TABLE backup AS SELECT * FROM surety_txn`)
	r.run(d)
	<-calling
	failedOver.Store(true)
	rev := r.Int(`SELECT rev FROM surety_txn`)
	// In one commit, so that the engine never sees a lower revision.
	err := r.tx(func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM surety_txn; DELETE FROM surety_txn_log; INSERT INTO surety_txn SELECT * FROM backup`)
		for i := 0; i < rev && err == nil; i++ {
			err = workflow.Send(ctx, r.DB.DB, tx, d, "1", workflow.Signal[string]("go"), "")
		}
		return err
	})
	dbtest.Must(t, err)
	testenv.Eventually(t, "the second way to begin", func() bool { return len(r.history(d, "1")) == 3 })
	close(answer)
	r.reaches(d, "1", "completed", "BANK")
	r.wantCalls("1", "bank")
}
