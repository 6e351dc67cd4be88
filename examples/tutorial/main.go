// Tutorial is the shop of docs/tutorial.md: an outbox, an inbox and a saga on SQLite.
package main

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"os"
	"os/signal"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
)

type DB = surety.DB[*sql.Tx]

const tables = `
	CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, total INT, status TEXT);
	CREATE TABLE IF NOT EXISTS invoices (order_id TEXT);
	CREATE TABLE IF NOT EXISTS reservations (order_id TEXT)`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	pool, err := sql.Open("sqlite", "shop.db?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.ExecContext(ctx, tables); err != nil {
		return err
	}
	db := sqldb.New(pool, sqldb.SQLite)
	if err := db.Migrate(ctx); err != nil {
		return err
	}
	switch {
	case len(args) == 3 && args[0] == "order":
		return placeOrder(ctx, db, args[1], args[2])
	case len(args) == 1 && args[0] == "serve":
		return serve(ctx, db)
	case len(args) == 1 && args[0] == "report":
		return report(ctx, pool)
	}
	return errors.New("usage: order ID TOTAL | serve | report")
}
