package saga_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/sqldb"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)")
	check(err)
	defer pool.Close()
	db := sqldb.New(pool, sqldb.SQLite)
	check(db.Migrate(ctx))

	type Order struct{ Total int }
	say := func(text string) func(context.Context, saga.Call, *Order) error {
		return func(context.Context, saga.Call, *Order) error {
			fmt.Println(text)
			return nil
		}
	}
	charge := func(_ context.Context, _ saga.Call, o *Order) error {
		return fmt.Errorf("%w: %d is over the card's limit", surety.ErrPermanent, o.Total)
	}
	checkout := saga.Define("checkout", 1,
		saga.Remote("reserve", say("stock reserved"), say("stock released")),
		saga.Remote("charge", charge, say("card refunded")))

	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{})
	check(err)
	check(saga.Register(engine, checkout))
	stopped := make(chan error)
	go func() { stopped <- engine.Run(ctx) }()

	check(db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return saga.Start(ctx, db, tx, checkout, "order-42", Order{Total: 1999})
	}))
	result, err := saga.Wait(ctx, db.Store(), checkout, "order-42")
	check(err)
	fmt.Printf("%s: %s\n", result.State, result.Error)
	stop()
	check(<-stopped)

	// Output:
	// stock reserved
	// stock released
	// compensated: step "charge": permanent failure: 1999 is over the card's limit
}
