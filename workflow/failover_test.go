package workflow_test

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/handle"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/internal/txn/executor"
	"github.com/surety-tx/surety/workflow"
)

type write = func(context.Context, *sql.Tx) error

// backUp returns a function that takes the workflows back to where they are now. Its writes
// can raise a revision again. They share its commit, so that no engine sees a lower one.
func (r *rig) backUp() (restore func(...write)) {
	r.Exec(`CREATE TABLE backup AS SELECT * FROM surety_txn; CREATE TABLE log_backup AS SELECT * FROM surety_txn_log`)
	return func(writes ...write) {
		dbtest.Must(r.t, r.tx(func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `DELETE FROM surety_children; DELETE FROM surety_txn; DELETE FROM surety_txn_log;
				INSERT INTO surety_txn SELECT * FROM backup; INSERT INTO surety_txn_log SELECT * FROM log_backup`)
			for i := 0; i < len(writes) && err == nil; i++ {
				err = writes[i](ctx, tx)
			}
			return err
		}))
	}
}

func (r *rig) notes(d flow, id string, texts ...string) write {
	return func(ctx context.Context, tx *sql.Tx) (err error) {
		for i := 0; i < len(texts) && err == nil; i++ {
			err = workflow.Send(ctx, r.DB.DB, tx, d, id, note, texts[i])
		}
		return err
	}
}

func (r *rig) runWith(hooks executor.Hooks, flows ...flow) {
	engine := r.engine(surety.EngineOptions{}, flows...)
	handle.Of(engine).Executor.AddHooks(hooks)
	dbtest.Run(r.t, engine)
}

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
		}, func() error { _, err := note.Await(w, 0); return err })
		return paid, err
	})
	r.start(d, "1", "")
	restore := r.backUp()
	r.run(d)
	<-calling
	failedOver.Store(true)
	restore(r.notes(d, "1", make([]string, r.Int(`SELECT rev FROM surety_txn`))...))
	testenv.Eventually(t, "the second way to begin", func() bool { return len(r.history(d, "1")) == 3 })
	close(answer)
	r.reaches(d, "1", "completed", "BANK")
	r.wantCalls("1", "bank")
}

func TestParentDoesNotTakeAChildsOutputThatAFailoverLost(t *testing.T) {
	r := onSQLite(t)
	child := workflow.Define("child", func(w *workflow.Run, _ string) (string, error) { return note.Await(w, 0) })
	start := workflow.Child(child).ID(func(string) string { return "c" })
	parent := workflow.Define("parent", start.Do)
	reading, failedOver := make(chan struct{}), make(chan struct{})
	pause := sync.OnceFunc(func() { close(reading); <-failedOver })
	r.runWith(executor.Hooks{Call: func(ctx context.Context, _ *executor.Txn, call executor.Call, do func(context.Context) error) error {
		if call.Signal != nil {
			pause()
		}
		return do(ctx)
	}}, parent, child)
	r.start(parent, "p", "")
	r.waitsAt(parent, "p", 1)
	r.waitsAt(child, "c", 1)
	restore := r.backUp()
	r.send(child, "c", "lost")
	<-reading
	restore(r.notes(parent, "p", "", ""))
	close(failedOver)
	r.send(child, "c", "kept")
	r.reaches(parent, "p", "completed", "kept")
}

func TestLocalStepDoesNotPassOnASignalThatAFailoverLost(t *testing.T) {
	r := onSQLite(t)
	var up atomic.Bool
	book := workflow.Local(r.DB.DB, "book", func(context.Context, *sql.Tx, string) (string, error) {
		if !up.Load() {
			return "", surety.ErrUnavailable
		}
		return "", nil
	}, nil)
	d := workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
		if _, err := book.Do(w, ""); err != nil {
			return "", err
		}
		return note.Await(w, 0)
	})
	stop := r.run(d)
	r.start(d, "1", "")
	testenv.Eventually(t, "the step to fail", func() bool { steps := r.history(d, "1"); return len(steps) == 1 && steps[0].Error != "" })
	stop()
	up.Store(true)
	r.skip(time.Hour)
	restore := r.backUp()
	r.send(d, "1", "lost")
	failOver := sync.OnceFunc(func() { restore(r.notes(d, "1", "kept", "later")) })
	r.runWith(executor.Hooks{Write: func(_ context.Context, _ *executor.Txn, do func() error) error { failOver(); return do() }}, d)
	r.reaches(d, "1", "completed", "kept")
}
