package suretytest_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/suretytest"
)

type order struct{ Total int }

// bank stands in for a payment service. A correct one remembers each key.
type bank struct {
	taken int
	keys  map[string]string

	ignoresKeys, refundsBlindly, forgetsEmptyRefunds bool
}

func (b *bank) charge(_ context.Context, call saga.Call, o *order) error {
	if b.keys[call.Key] == "" || b.ignoresKeys {
		b.keys[call.Key], b.taken = "charged", b.taken+o.Total
	}
	return nil
}

func (b *bank) refund(_ context.Context, call saga.Call, o *order) error {
	was := b.keys[call.Key]
	if was == "charged" || (was == "" && b.refundsBlindly) {
		b.taken -= o.Total
	}
	if was != "" || !b.forgetsEmptyRefunds {
		b.keys[call.Key] = "refunded"
	}
	return nil
}

func moveStock(by int) func(context.Context, *sql.Tx, *order) error {
	return func(ctx context.Context, tx *sql.Tx, _ *order) error {
		_, err := tx.ExecContext(ctx, `UPDATE stock SET units = units + ?`, by)
		return err
	}
}

// checkoutAddsUp is the test: the customer has paid and has the goods, or neither.
func checkoutAddsUp(b bank, release func(context.Context, *sql.Tx, *order) error) func(testing.TB) {
	return func(t testing.TB) {
		kit := suretytest.New(t, `CREATE TABLE stock (units INTEGER)`, `INSERT INTO stock VALUES (10)`)
		bank := b
		bank.keys = map[string]string{}
		checkout := saga.Define("checkout", 1,
			saga.Local(kit.DB, "reserve", moveStock(-1), release),
			saga.Remote("charge", bank.charge, bank.refund))
		kit.Register(func(e *surety.Engine) error { return saga.Register(e, checkout) })

		kit.InTx(func(ctx context.Context, tx *sql.Tx) error {
			return saga.Start(ctx, kit.DB, tx, checkout, "order-1", order{Total: 30})
		})
		kit.Finish()

		if sold := 10 - number(t, kit.SQL, `SELECT units FROM stock`); bank.taken != 30*sold {
			t.Errorf("sold %d at 30 each, and took %d", sold, bank.taken)
		}
	}
}

func TestCorrectCheckoutPasses(t *testing.T) {
	explore(t, checkoutAddsUp(bank{}, moveStock(+1)))
}

func TestChargeThatIgnoresItsKeyIsCaught(t *testing.T) {
	wantStory(t, checkoutAddsUp(bank{ignoresKeys: true}, moveStock(+1)), `
   1. Step "reserve" runs.
   2. Step "charge" runs.
   3. Saga checkout "order-1" is completed.
!  4. Step "charge" is called again, by a copy that was held up.
`, "sold 1 at 30 each, and took 60")
}

func TestCompensationThatAssumesItsActionRanIsCaught(t *testing.T) {
	wantStory(t, checkoutAddsUp(bank{refundsBlindly: true}, moveStock(+1)), `
   1. Step "reserve" runs.
!  2. Step "charge" never reaches its service.
   3. Saga checkout "order-1" turns back.
   4. The compensation of "charge" runs.
   5. The compensation of "reserve" runs.
   6. Saga checkout "order-1" is compensated.
`, "sold 0 at 30 each, and took -30")
}

func TestMissingCompensationIsCaught(t *testing.T) {
	wantStory(t, checkoutAddsUp(bank{}, nil), `
   1. Step "reserve" runs.
!  2. Step "charge" is refused.
   3. Saga checkout "order-1" turns back.
   4. Saga checkout "order-1" is compensated.
`, "sold 1 at 30 each, and took 0")
}

func TestActionThatWorksAfterItsCompensationIsCaught(t *testing.T) {
	wantStory(t, checkoutAddsUp(bank{forgetsEmptyRefunds: true}, moveStock(+1)), `
   1. Step "reserve" runs.
!  2. Step "charge" is held up on its way, until its caller gives up.
   3. Saga checkout "order-1" turns back.
   4. The compensation of "charge" runs.
   5. The compensation of "reserve" runs.
   6. Saga checkout "order-1" is compensated.
!  7. Step "charge", which was held up, arrives now.
`, "sold 0 at 30 each, and took 30")
}

const invoices = `CREATE TABLE invoices (total INTEGER)`

type execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// billsOnce is the test of a handler that writes through pool, or through its
// transaction if pool is nil.
func billsOnce(t testing.TB, kit *suretytest.Kit[*sql.Tx], pool execer, read *sql.DB) {
	kit.Subscribe("orders.created", kit.DB.Inbox("billing", func(ctx context.Context, tx *sql.Tx, _ surety.Message) error {
		through := pool
		if pool == nil {
			through = tx
		}
		_, err := through.ExecContext(ctx, `INSERT INTO invoices VALUES (30)`)
		return err
	}))
	kit.Deliver(surety.Message{Topic: "orders.created", Key: "order-1"})
	kit.Finish()
	if n := number(t, read, `SELECT COUNT(*) FROM invoices`); n != 1 {
		t.Errorf("%d invoices for one order", n)
	}
}

func TestCorrectHandlerPasses(t *testing.T) {
	suretytest.Explore(t, suretytest.Options{}, func(t testing.TB) {
		kit := suretytest.New(t, invoices)
		billsOnce(t, kit, nil, kit.SQL)
	})
}

func TestHandlerThatWritesToAnotherDatabaseIsCaught(t *testing.T) {
	wantStory(t, func(t testing.TB) {
		other := suretytest.New(t, invoices)
		billsOnce(t, suretytest.New(t), other.SQL, other.SQL)
	}, `
   1. Subscriber "billing" gets a message on "orders.created" with key "order-1".
!  2. The process crashes just before a commit, and restarts.
   3. Subscriber "billing" gets a message on "orders.created" with key "order-1".
`, "2 invoices for one order")
}

func TestHandlerThatWritesThroughThePoolIsCaught(t *testing.T) {
	wantStory(t, func(t testing.TB) {
		kit := suretytest.New(t, invoices)
		billsOnce(t, kit, kit.SQL, kit.SQL)
	}, `
   1. Subscriber "billing" gets a message on "orders.created" with key "order-1".
`, `subscriber "billing" is blocked: it uses the database outside its transaction`)
}
