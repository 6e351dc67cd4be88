package sqldb_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
)

// Enqueue takes a transaction that you began yourself.
func ExampleNew() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
	check(err)
	defer pool.Close()

	db := sqldb.New(pool, sqldb.SQLite)
	check(db.Migrate(ctx))

	tx, err := pool.BeginTx(ctx, nil)
	check(err)
	defer tx.Rollback()
	check(db.Enqueue(ctx, tx, surety.Message{Topic: "orders.created", Key: "order-42", Payload: []byte(`{"total":1999}`)}))
	check(tx.Commit())

	status, err := db.Store().Status(ctx)
	check(err)
	fmt.Println(status.Outbox.Pending, "pending")
	// Output: 1 pending
}
