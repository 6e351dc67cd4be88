package tcc_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/tcc"
)

// A failover loses an operator's abort while the engine cancels, and the caller then commits.
func TestCancelOfAnAbortThatAFailoverLostDoesNotPassForAConfirm(t *testing.T) {
	db := sqlite(t)
	cancelling, answer := make(chan struct{}), make(chan struct{})
	called := sync.OnceFunc(func() { close(cancelling) })
	var confirms atomic.Int32
	d := tcc.Define("book", 1, tcc.Remote("a", func(ctx context.Context, _ tcc.Call, _ int64) error {
		db.Exec(`CREATE TABLE backup AS SELECT * FROM surety_txn`)
		if _, err := db.Store().AbortTxns(ctx, surety.TxnAction{All: true}); err != nil {
			return err
		}
		<-cancelling
		db.Exec(`DELETE FROM surety_txn; DELETE FROM surety_txn_log; INSERT INTO surety_txn SELECT * FROM backup`)
		return nil
	}, func(context.Context, tcc.Call, int64) error {
		confirms.Add(1)
		return tcc.ErrCancelled
	}, func(ctx context.Context, _ tcc.Call, _ int64) error {
		called()
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return nil
	}))
	got, err := tcc.Run(t.Context(), serve(t, db, d), d, "1", 0)
	if err != nil || !got.Committed || got.State != surety.TxnStuck {
		t.Fatalf("got %+v, %v", got, err)
	}
	before := confirms.Load()
	close(answer)
	testenv.Eventually(t, "the engine to go on", func() bool {
		got, err = tcc.Get(t.Context(), db.Store(), d, "1")
		return err != nil || got.State != surety.TxnStuck || confirms.Load() > before
	})
	if err != nil || got.State != surety.TxnStuck {
		t.Errorf("with its branch cancelled, it is %+v, %v", got, err)
	}
}
