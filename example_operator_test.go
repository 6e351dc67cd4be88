package surety_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
)

func ExampleDB_Cancel() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db"))
	check(err)
	defer pool.Close()
	db := sqldb.New(pool, sqldb.SQLite)
	check(db.Migrate(ctx))

	check(db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return db.Enqueue(ctx, tx, surety.Message{Topic: "orders.unpaid", Key: "order-42", ID: "unpaid-42", Delay: time.Hour})
	}))
	check(db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		// ... record the payment ...
		outcome, err := db.Cancel(ctx, tx, "unpaid-42")
		fmt.Println(outcome)
		return err
	}))

	timeline, err := db.Store().Timeline(ctx, "order-42")
	check(err)
	for _, e := range timeline.Events {
		fmt.Println(e.Name, e.Event)
	}

	// Output:
	// certain
	// orders.unpaid enqueued
	// orders.unpaid cancelled
}
