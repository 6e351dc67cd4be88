// Checkout runs a saga across three services, each with a SQLite database of its
// own: a shop, and an inventory and a payment service that it calls over HTTP.
//
//	go run ./examples/checkout
//
// One order succeeds, one is declined, one is out of stock, and one loses the
// payment service's first answer. Stock and money add up after all of them.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/sqldb"
)

// Order is the saga's state.
type Order struct {
	ID       string
	Quantity int
	Total    int
	// Payment is the payment service's reference.
	Payment string
}

func defineCheckout(db *surety.DB[*sql.Tx], inventory, payments client) *saga.Definition[Order] {
	reserve := func(ctx context.Context, call saga.Call, o *Order) error {
		_, err := inventory.post(ctx, "/take", call.Key, o.Quantity)
		return err
	}
	release := func(ctx context.Context, call saga.Call, o *Order) error {
		_, err := inventory.post(ctx, "/return", call.Key, o.Quantity)
		return err
	}
	charge := func(ctx context.Context, call saga.Call, o *Order) (err error) {
		o.Payment, err = payments.post(ctx, "/take", call.Key, o.Total)
		return err
	}
	refund := func(ctx context.Context, call saga.Call, o *Order) error {
		_, err := payments.post(ctx, "/return", call.Key, o.Total)
		return err
	}
	return saga.Define("checkout", 1,
		saga.Local(db, "accept", setStatus("accepted"), setStatus("cancelled")),
		saga.Parallel(
			saga.Remote("reserve", reserve, release),
			saga.Remote("charge", charge, refund).Writes("Payment")),
		saga.Local(db, "confirm", setStatus("confirmed"), nil),
	).Timeout(time.Minute)
}

func setStatus(status string) func(context.Context, *sql.Tx, *Order) error {
	return func(ctx context.Context, tx *sql.Tx, o *Order) error {
		_, err := tx.ExecContext(ctx, `UPDATE orders SET status = ? WHERE id = ?`, status, o.ID)
		return err
	}
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "checkout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	inventory, err := startService(ctx, dir, "stock", 10)
	if err != nil {
		return err
	}
	defer inventory.close()
	payments, err := startService(ctx, dir, "money", 100)
	if err != nil {
		return err
	}
	defer payments.close()
	pool, db, err := open(ctx, dir, "shop", `CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT NOT NULL)`)
	if err != nil {
		return err
	}
	defer pool.Close()

	checkout := defineCheckout(db, inventory.client, payments.client)
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{Retry: surety.RetryPolicy{Min: 50 * time.Millisecond}})
	if err != nil {
		return err
	}
	if err := saga.Register(engine, checkout); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- engine.Run(ctx); stop() }()
	defer func() { stop(); err = errors.Join(err, <-stopped) }()

	for _, order := range []Order{
		{ID: "plain", Quantity: 2, Total: 30},
		{ID: "too-dear", Quantity: 1, Total: 500},
		{ID: "too-many", Quantity: 50, Total: 10},
		{ID: "answer-lost", Quantity: 3, Total: 45},
	} {
		payments.loseAnswer.Store(order.ID == "answer-lost")
		// The order and its saga commit together.
		err := db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES (?, 'new')`, order.ID); err != nil {
				return err
			}
			return saga.Start(ctx, db, tx, checkout, order.ID, order)
		})
		if err != nil {
			return err
		}
		result, err := saga.Wait(ctx, db.Store(), checkout, order.ID)
		if err != nil {
			return err
		}
		var stock, money int
		if err := errors.Join(inventory.read(ctx, &stock), payments.read(ctx, &money)); err != nil {
			return err
		}
		fmt.Fprintf(out, "%-11s %-11s stock %d, money %d\n", order.ID, result.State, stock, money)
		if result.Error != "" {
			fmt.Fprintf(out, "  %s\n", result.Error)
		}
	}
	return nil
}

func open(ctx context.Context, dir, name, schema string) (*sql.DB, *surety.DB[*sql.Tx], error) {
	pool, err := sql.Open("sqlite", filepath.Join(dir, name+".db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)")
	if err != nil {
		return nil, nil, err
	}
	db := sqldb.New(pool, sqldb.SQLite)
	if _, err = pool.ExecContext(ctx, schema); err == nil {
		err = db.Migrate(ctx)
	}
	if err != nil {
		return nil, nil, errors.Join(err, pool.Close())
	}
	return pool, db, nil
}
