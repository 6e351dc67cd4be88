package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
)

// backUp returns a function that puts the only saga's row back, the first time that it is called.
func (s *shop) backUp() (failOver func()) {
	s.Exec(`CREATE TABLE backup AS SELECT * FROM surety_txn`)
	return sync.OnceFunc(func() {
		s.Exec(`DELETE FROM surety_txn_log WHERE rev > (SELECT rev FROM backup)`)
		s.Exec(`UPDATE surety_txn SET rev = (SELECT rev FROM backup), updated_at = (SELECT updated_at FROM backup),
			progress = (SELECT progress FROM backup), data = (SELECT data FROM backup)`)
	})
}

func TestLocalStepDoesNotCommitAfterAFailoverLostTheOneBefore(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		if s.Inner().Dialect.SingleWriter {
			t.Skip("nothing else can write during a local step")
		}
		s.Exec(`CREATE TABLE payments (state varchar(10))`)
		var failOver func()
		d := saga.Define("checkout", 1,
			saga.Local(s.DB.DB, "hold", func(ctx context.Context, tx *sql.Tx, _ *order) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO payments VALUES ('held')`)
				return err
			}, nil),
			saga.Local(s.DB.DB, "pay", func(ctx context.Context, tx *sql.Tx, _ *order) error {
				failOver()
				_, err := tx.ExecContext(ctx, `UPDATE payments SET state = 'paid'`)
				return err
			}, nil))
		s.start(d, "a")
		restore := s.backUp()
		failOver = sync.OnceFunc(func() { restore(); s.Exec(`DELETE FROM payments`) })
		s.serve(d)
		s.wait(d, "a", surety.TxnCompleted, "")
		if paid := s.Int(`SELECT COUNT(*) FROM payments WHERE state = 'paid'`); paid != 1 {
			t.Errorf("%d payments are paid, after\n%s", paid, s.log(d, "a"))
		}
	})
}

// failOverDuringRemoteStep loses a local step while the remote one after it is called, and
// then has two writes give the row the revision that the engine remembers.
func (s *shop) failOverDuringRemoteStep(write func(*definition) error) *definition {
	var failOver func()
	d := saga.Define("checkout", 1,
		saga.Local(s.DB.DB, "fee", func(_ context.Context, _ *sql.Tx, o *order) error { o.Payment += "+fee"; return nil }, nil),
		saga.Remote("charge", func(_ context.Context, _ saga.Call, o *order) error {
			failOver()
			o.Payment += "+charge"
			return nil
		}, s.answers("-charge")),
		await("packed", 0), await("shipped", 0))
	s.start(d, "a")
	restore := s.backUp()
	failOver = sync.OnceFunc(func() {
		restore()
		must(s.t, errors.Join(s.trySignal(d, "a", "packed", ""), write(d)))
	})
	s.serve(d)
	return d
}

func TestStateDoesNotKeepAStepThatAFailoverLost(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		d := s.failOverDuringRemoteStep(func(d *definition) error { return s.trySignal(d, "a", "shipped", "T1") })
		if o := s.wait(d, "a", surety.TxnCompleted, ""); o.Payment != "+fee+charge" {
			t.Errorf("the payment is %q", o.Payment)
		}
	})
}

func TestCallUnderWayIsCompensatedAfterAFailoverAndAnAbort(t *testing.T) {
	s := onSQLite(t)
	d := s.failOverDuringRemoteStep(func(d *definition) error { return saga.Abort(t.Context(), s.Store(), d, "a", "") })
	s.wait(d, "a", surety.TxnCompensated, "")
	s.wantCalls("-charge")
}

func TestSignalThatAFailoverLostDoesNotReplaceALaterOne(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		var failOver func()
		d := saga.Define("checkout", 1, saga.Await("shipped", 0, func(_ context.Context, o *order, tracking string) error {
			failOver()
			o.Tracking = tracking
			return nil
		}), saga.Await("paid", 0, func(context.Context, *order, any) error { return nil }))
		stop := s.serve(d)
		s.start(d, "a")
		s.reach(d, "a", "shipped", "waiting")
		stop()
		restore := s.backUp()
		failOver = sync.OnceFunc(func() {
			restore()
			must(t, s.trySignal(d, "a", "shipped", "kept"))
			must(t, s.trySignal(d, "a", "paid", nil)) // gives the row the revision that the engine remembers
		})
		must(t, s.trySignal(d, "a", "shipped", "lost"))
		s.serve(d)
		if o := s.wait(d, "a", surety.TxnCompleted, ""); o.Tracking != "kept" {
			t.Errorf("the saga took the signal %q", o.Tracking)
		}
	})
}
