// Outbox saves an order and its event in one PostgreSQL transaction, and relays
// the event to standard output.
//
//	DATABASE_URL=postgres://localhost/shop go run ./examples/outbox
package main

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/pgxdb"
	"github.com/surety-tx/surety/transport/stdout"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err == nil {
		defer pool.Close()
		_, err = pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS orders (id text, total int)`)
	}
	if err == nil {
		err = run(ctx, pool)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, pool *pgxpool.Pool) error {
	db := pgxdb.New(pool).With(surety.DBOptions{Source: "shop"}) // or sqldb.New, or gormdb.New
	if err := db.Migrate(ctx); err != nil {
		return err
	}

	// The order and its event commit together, or not at all.
	err := db.InTx(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders VALUES ('order-42', 1999)`); err != nil {
			return err
		}
		return db.Enqueue(ctx, tx, surety.Message{Topic: "orders.created", Key: "order-42", Payload: []byte(`{"total":1999}`)})
	})
	if err != nil {
		return err
	}

	// The engine delivers it. Run one in every replica, or run the binary.
	route := surety.Route{Transport: stdout.New(os.Stdout)} // or Kafka, RabbitMQ, NATS, Redis, a webhook
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: []surety.Route{route}})
	if err != nil {
		return err
	}
	return engine.Run(ctx)
}
