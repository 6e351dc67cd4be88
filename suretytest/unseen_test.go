package suretytest_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/suretytest"
)

// These mistakes meet no step's failure, or break no sum.

func paidInTime(release func(context.Context, *sql.Tx, *order) error) func(testing.TB) {
	return func(t testing.TB) {
		kit := suretytest.New(t, `CREATE TABLE stock (units INTEGER)`, `INSERT INTO stock VALUES (10)`)
		d := start(kit, saga.Local(kit.DB, "reserve", moveStock(-1), release), saga.Await[order, any]("paid", 0, nil))
		kit.InTx(func(ctx context.Context, tx *sql.Tx) error {
			return saga.Signal(ctx, kit.DB, tx, d, "order-1", "paid", nil)
		})
		kit.Finish()
		if units := number(t, kit.SQL, `SELECT units FROM stock`); status(t, kit, d) == surety.TxnCompensated && units != 10 {
			t.Errorf("%d units are left after a compensation", units)
		}
	}
}

func TestMissingCompensationBeforeAWaitIsCaught(t *testing.T) {
	wantStory(t, paidInTime(nil), `
   1. Step "reserve" runs.
   2. The receipt of the answer to "paid" runs.
!  3. Saga checkout "order-1" is cancelled before its wait is over.
   4. Saga checkout "order-1" is compensated.
`, "9 units")
	explore(t, paidInTime(moveStock(+1)))
}

func TestSagaThatWaitsForEverIsAFailure(t *testing.T) {
	wantFailure(t, func(t testing.TB) {
		suretytest.Explore(t, suretytest.Options{}, func(t testing.TB) {
			kit := suretytest.New(t)
			warehouse := saga.NewParticipant(kit.DB, "warehouse").Subscriber(func(context.Context, *sql.Tx, surety.Message) (any, error) { return nil, nil }, nil)
			kit.Subscribe("stock.reserve", warehouse) // and nobody to stock.release
			kit.Subscribe("saga.checkout.replies", kit.DB.Inbox("sagas", saga.Receive(kit.DB)))
			start(kit, saga.Command[any](kit.DB, "reserve", 0, to("stock.reserve"), nil, to("stock.release")),
				saga.Local(kit.DB, "confirm", func(context.Context, *sql.Tx, *order) error { return nil }, nil))
			kit.Finish()
		})
	}, "fails with 1 fault", `saga checkout "order-1" waits for ever for an answer to the compensation of "reserve"`)
}

func TestSagaMayWaitUntilALaterFinish(t *testing.T) {
	explore(t, func(t testing.TB) {
		kit := suretytest.New(t)
		d := start(kit, saga.Await[order, any]("paid", 0, nil))
		kit.Finish()
		kit.InTx(func(ctx context.Context, tx *sql.Tx) error {
			return saga.Signal(ctx, kit.DB, tx, d, "order-1", "paid", nil)
		})
		kit.Finish()
	})
}

func TestPanicIsAFailureThoughTheEngineSurvivesIt(t *testing.T) {
	for _, begin := range []func(*suretytest.Kit[*sql.Tx]){
		func(kit *suretytest.Kit[*sql.Tx]) {
			start(kit, saga.Remote("charge", func(context.Context, saga.Call, *order) error { panic("oops") }, nil))
		},
		func(kit *suretytest.Kit[*sql.Tx]) {
			start(kit, saga.Local(kit.DB, "reserve", func(context.Context, *sql.Tx, *order) error { panic("oops") }, nil))
		},
		func(kit *suretytest.Kit[*sql.Tx]) {
			handler := func(context.Context, surety.Message) error { panic("oops") }
			kit.Subscribe("orders", surety.Subscriber{Name: "billing", Handle: handler, Retry: surety.RetryPolicy{MaxAttempts: 1}})
			kit.Deliver(surety.Message{Topic: "orders"})
		},
	} {
		wantFailure(t, func(t testing.TB) {
			suretytest.Explore(t, suretytest.Options{Faults: 1}, func(t testing.TB) {
				kit := suretytest.New(t)
				begin(kit)
				kit.Finish()
			})
		}, "fails with 0 faults", "It panics: oops", "unseen_test.go:")
	}
}

func TestRunThatStopsBeforeItsRepeatsArriveIsAFailure(t *testing.T) {
	wantFailure(t, func(t testing.TB) {
		suretytest.Explore(t, suretytest.Options{}, func(t testing.TB) {
			kit, mails := suretytest.New(t), 0
			kit.Subscribe("orders", surety.Subscriber{Name: "mail", Handle: func(context.Context, surety.Message) error { mails++; return nil }})
			kit.Deliver(surety.Message{Topic: "orders"})
			if kit.Settle(); mails > 1 {
				t.Errorf("%d mails", mails)
			}
		})
	}, "end it with Finish")
}
