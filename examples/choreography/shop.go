package main

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/surety-tx/surety"
)

// Order is the payload of every event.
type Order struct {
	ID       string `json:"id"`
	Quantity int    `json:"quantity"`
	Total    int    `json:"total"`
	Card     string `json:"card"`
}

// A reaction makes a service's writes for an event, and names the event that
// follows, if any. Both commit together, and once.
type reaction func(ctx context.Context, tx *sql.Tx, o Order) (next string, err error)

// events is the whole process. Each service knows only its own lines.
var events = []struct {
	topic, from, to string
	react           reaction
}{
	{"order.created", "orders", "inventory", reserve},
	{"stock.reserved", "inventory", "payment", charge},
	{"stock.refused", "inventory", "orders", setStatus("cancelled")},
	{"payment.completed", "payment", "orders", setStatus("confirmed")},
	{"payment.failed", "payment", "inventory", release},
	{"stock.released", "inventory", "orders", setStatus("cancelled")},
}

var schemas = map[string]string{
	"orders": `CREATE TABLE orders (id TEXT PRIMARY KEY, quantity INTEGER, total INTEGER, card TEXT, status TEXT)`,
	"inventory": `CREATE TABLE stock (available INTEGER);
		INSERT INTO stock VALUES (10000)`,
	"payment": `CREATE TABLE till (takings INTEGER);
		INSERT INTO till VALUES (0)`,
}

// placeOrders stands in for the customers. Every fifth has a bad card.
func (s *service) placeOrders(ctx context.Context, count int) error {
	var placed int
	if err := s.pool.QueryRowContext(ctx, `SELECT COUNT(*) FROM orders`).Scan(&placed); err != nil {
		return err
	}
	for n := placed + 1; n <= count; n++ {
		o := Order{ID: fmt.Sprint("order-", n), Quantity: 1 + n%3, Total: 10 * (1 + n%3), Card: "good"}
		if n%5 == 0 {
			o.Card = "bad"
		}
		// Every event that follows inherits the correlation id.
		err := s.db.InTx(surety.WithCorrelationID(ctx, o.ID), func(ctx context.Context, tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES (?, ?, ?, ?, 'open')`, o.ID, o.Quantity, o.Total, o.Card); err != nil {
				return err
			}
			return s.emit(ctx, tx, "order.created", o)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func reserve(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
	result, err := tx.ExecContext(ctx, `UPDATE stock SET available = available - ?1 WHERE available >= ?1`, o.Quantity)
	if err != nil {
		return "", err
	}
	if n, err := result.RowsAffected(); n == 0 {
		return "stock.refused", err
	}
	return "stock.reserved", nil
}

func release(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
	_, err := tx.ExecContext(ctx, `UPDATE stock SET available = available + ?`, o.Quantity)
	return "stock.released", err
}

func charge(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
	if o.Card == "bad" {
		return "payment.failed", nil // an answer, and not an error to retry
	}
	_, err := tx.ExecContext(ctx, `UPDATE till SET takings = takings + ?`, o.Total)
	return "payment.completed", err
}

func setStatus(status string) reaction {
	return func(ctx context.Context, tx *sql.Tx, o Order) (string, error) {
		_, err := tx.ExecContext(ctx, `UPDATE orders SET status = ? WHERE id = ?`, status, o.ID)
		return "", err
	}
}
