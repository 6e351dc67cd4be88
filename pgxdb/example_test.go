package pgxdb_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/pgxdb"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	db := pgxdb.New(pool)
	if err := db.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	err = db.InTx(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders VALUES ('order-42', 1999)`); err != nil {
			return err
		}
		return db.Enqueue(ctx, tx, surety.Message{Topic: "orders.created", Key: "order-42", Payload: []byte(`{"total":1999}`)})
	})
	if err != nil {
		log.Fatal(err)
	}
}
