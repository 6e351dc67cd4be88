package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
)

func defineCheckout(db *DB) *saga.Definition[Order] {
	return saga.Define("checkout", 1,
		saga.Local(db, "accept",
			statement(`UPDATE orders SET status = 'accepted' WHERE id = ?`),
			statement(`UPDATE orders SET status = 'cancelled' WHERE id = ?`)),
		saga.Local(db, "reserve",
			statement(`INSERT INTO reservations VALUES (?)`),
			statement(`DELETE FROM reservations WHERE order_id = ?`)),
		saga.Remote("charge", charge, refund),
		saga.Local(db, "confirm", statement(`UPDATE orders SET status = 'paid' WHERE id = ?`), nil))
}

func statement(query string) func(context.Context, *sql.Tx, *Order) error {
	return func(ctx context.Context, tx *sql.Tx, o *Order) error {
		_, err := tx.ExecContext(ctx, query, o.ID)
		return err
	}
}

// A real gateway gets call.Key as the idempotency key.
func charge(_ context.Context, call saga.Call, o *Order) error {
	switch {
	case os.Getenv("GATEWAY") == "down":
		return fmt.Errorf("%w: the gateway is down", surety.ErrUnavailable)
	case o.Total > 5000:
		return fmt.Errorf("%w: the card is declined", surety.ErrPermanent)
	}
	fmt.Println("charged", o.ID, "with the key", call.Key)
	return nil
}

func refund(_ context.Context, call saga.Call, o *Order) error {
	fmt.Println("refunded", o.ID, "with the key", call.Key)
	return nil
}
