package surety_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/local"
)

// openShop returns a migrated SQLite database, and a function that removes it.
func openShop(ctx context.Context) (*surety.DB[*sql.Tx], func()) {
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	sqlDB, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(30000)")
	if err != nil {
		log.Fatal(err)
	}
	db := sqldb.New(sqlDB, sqldb.SQLite)
	if err := db.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	return db, func() { sqlDB.Close(); os.RemoveAll(dir) }
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	db, remove := openShop(ctx)
	defer remove()

	err := db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		// ... insert the order ...
		return db.Enqueue(ctx, tx, surety.Message{Topic: "orders.created", Key: "order-42", Payload: []byte(`{"total":1999}`)})
	})
	if err != nil {
		log.Fatal(err)
	}

	broker := local.Func(func(_ context.Context, m transport.Message) error {
		fmt.Println(m.Topic, m.Key, string(m.Payload))
		stop()
		return nil
	})
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: []surety.Route{
		{Topics: []string{"mail.*"}, Transport: broker, Rate: 10, OnDead: surety.Skip},
		{Transport: broker},
	}})
	if err != nil {
		log.Fatal(err)
	}
	if err := engine.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: orders.created order-42 {"total":1999}
}

func ExampleDB_Cancel() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()

	err := db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return db.Enqueue(ctx, tx, surety.Message{Topic: "mail.reminder", ID: "remind-42", Delay: 24 * time.Hour})
	})
	if err != nil {
		log.Fatal(err)
	}

	err = db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		// ... mark the order as paid ...
		cancellation, err := db.Cancel(ctx, tx, "remind-42")
		fmt.Println(cancellation)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: certain
}
