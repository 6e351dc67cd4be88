package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/transport/local"
)

func ExampleDefine() {
	db, done := openExample()
	defer done()
	ctx := context.Background()
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{})
	orExit(err)

	type Order struct{ ID, PaymentID, Parcel string }
	write := func(context.Context, *sql.Tx, *Order) error { return nil }
	call := func(context.Context, saga.Call, *Order) error { return nil }
	createOrder, cancelOrder, confirmOrder := write, write, write
	reserveStock, releaseStock, refundCard := call, call, call
	chargeCard := func(_ context.Context, _ saga.Call, o *Order) error { o.PaymentID = "payment-7"; return nil }
	noteShipment := func(_ context.Context, o *Order, parcel string) error { o.Parcel = parcel; return nil }

	checkout := saga.Define("checkout", 1,
		saga.Local(db, "create", createOrder, cancelOrder),
		saga.Parallel(
			saga.Remote("reserve", reserveStock, releaseStock),
			saga.Remote("charge", chargeCard, refundCard).Writes("PaymentID")),
		saga.Await("shipped", 48*time.Hour, noteShipment),
		saga.Local(db, "confirm", confirmOrder, nil))

	err = saga.Register(engine, checkout) // before engine.Run
	orExit(err)
	defer runExample(engine)()

	order := Order{ID: "order-42"}
	orExit(db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return saga.Start(ctx, db, tx, checkout, order.ID, order) // in the business transaction
	}))
	orExit(db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return saga.Signal(ctx, db, tx, checkout, order.ID, "shipped", "1Z999")
	}))
	result, err := saga.Wait(ctx, db.Store(), checkout, order.ID)
	orExit(err)
	fmt.Println(result.State, result.Data)
	// Output: completed {order-42 payment-7 1Z999}
}

func ExampleParticipant() {
	db, done := openExample()
	defer done()
	ctx, key := context.Background(), "from-the-request"
	charge := func(context.Context, *sql.Tx) error { fmt.Println("charged"); return nil }
	refund := func(context.Context, *sql.Tx) error { fmt.Println("refunded"); return nil }

	payments := saga.NewParticipant(db, "payments")
	err := payments.Do(ctx, key, charge) // key is the step's Call.Key
	orExit(err)
	err = payments.Undo(ctx, key, refund) // both are func(ctx, tx) error
	orExit(err)

	fmt.Println("a late repeat is barred:", errors.Is(payments.Do(ctx, key, charge), saga.ErrCompensated))
	// Output:
	// charged
	// refunded
	// a late repeat is barred: true
}

func ExampleCommand() {
	db, done := openExample()
	defer done()
	type Order struct {
		Parcel   []byte
		Tracking string
	}
	type Booking struct{ Tracking string }

	ship := saga.Command(db, "ship", time.Hour,
		func(o Order) (surety.Message, error) {
			return surety.Message{Topic: "shipping.book", Payload: o.Parcel}, nil
		},
		func(ctx context.Context, o *Order, r Booking) error { o.Tracking = r.Tracking; return nil },
		func(o Order) (surety.Message, error) {
			return surety.Message{Topic: "shipping.cancel", Payload: o.Parcel}, nil
		})
	checkout := saga.Define("checkout", 1, ship)

	// The other service, which would have a database and an engine of its own.
	shipping := saga.NewParticipant(db, "shipping").Subscriber(
		func(context.Context, *sql.Tx, surety.Message) (any, error) { return Booking{Tracking: "1Z999"}, nil },
		func(context.Context, *sql.Tx, surety.Message) error { return nil })

	bus := local.New() // a route's destination, and a subscription's source
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: []surety.Route{{Transport: bus}}})
	orExit(err)
	orExit(saga.Register(engine, checkout))
	orExit(engine.Subscribe(bus, "saga.checkout.replies", db.Inbox("sagas", saga.Receive(db))))
	orExit(engine.Subscribe(bus, "shipping.book", shipping))
	orExit(engine.Subscribe(bus, "shipping.cancel", shipping))
	defer runExample(engine)()

	result, err := saga.Run(context.Background(), db.Store(), checkout, "order-42", Order{Parcel: []byte(`{"kg":2}`)})
	orExit(err)
	fmt.Println(result.State, result.Data.Tracking)
	// Output: completed 1Z999
}

func openExample() (db *surety.DB[*sql.Tx], done func()) {
	dir, err := os.MkdirTemp("", "shop")
	orExit(err)
	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	orExit(err)
	db = sqldb.New(pool, sqldb.SQLite)
	orExit(db.Migrate(context.Background()))
	return db, func() { orExit(errors.Join(pool.Close(), os.RemoveAll(dir))) }
}

func runExample(engine *surety.Engine) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- engine.Run(ctx) }()
	return func() { cancel(); orExit(<-stopped) }
}

func orExit(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
