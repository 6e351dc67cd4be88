package main

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"

	"github.com/surety-tx/surety"
)

type Order struct {
	ID    string
	Total int
}

func placeOrder(ctx context.Context, db *DB, id, total string) error {
	cents, err := strconv.Atoi(total)
	if err != nil {
		return err
	}
	return db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders VALUES (?, ?, 'placed')`, id, cents); err != nil {
			return err
		}
		event := surety.Message{Topic: "orders.created", ID: "created-" + id, Key: id, CorrelationID: id}
		return db.EnqueueJSON(ctx, tx, event, Order{ID: id, Total: cents})
	})
}

func report(ctx context.Context, pool *sql.DB) error {
	var text string
	err := pool.QueryRowContext(ctx, `
		SELECT coalesce(group_concat(format('%s: %s, %d invoice, %d reserved', id, status,
			(SELECT count(*) FROM invoices WHERE order_id = id),
			(SELECT count(*) FROM reservations WHERE order_id = id)), char(10)), 'no orders')
		FROM orders`).Scan(&text)
	fmt.Println(text)
	return err
}
