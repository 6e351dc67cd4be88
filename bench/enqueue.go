package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// placeOrders commits an order and a message at a time, with no relay running.
func placeOrders(lib library) runner {
	return func(ctx context.Context, t *trial) error {
		pool, box, err := t.openEmpty(ctx, lib)
		if err != nil {
			return err
		}
		placed, err := t.measureCalls(ctx, connections, t.scaled(20_000), func(ctx context.Context, n int) error {
			return box.inTx(ctx, func(ctx context.Context, tx pgx.Tx) error {
				return errors.Join(insertOrder(ctx, tx, n), box.enqueue(ctx, tx, n, n+1))
			})
		})
		return errors.Join(err, expectRows(ctx, pool, lib.table, placed))
	}
}
