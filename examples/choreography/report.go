package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// await waits until a query's count reaches n. It looks once more when ctx ends.
func (s *service) await(ctx context.Context, query string, n int) error {
	for ; ; time.Sleep(10 * time.Millisecond) {
		var count int
		ended := ctx.Err()
		if err := s.pool.QueryRowContext(context.WithoutCancel(ctx), query).Scan(&count); err != nil || count >= n {
			return err
		}
		if ended != nil {
			return ended
		}
	}
}

// report prints two orders' stories, and the three services' books.
func report(ctx context.Context, services map[string]*service) error {
	if err := errors.Join(story(ctx, services, "order-1"), story(ctx, services, "order-5")); err != nil {
		return err
	}
	var confirmed, cancelled, sold, billed, available, takings int
	err := errors.Join(
		services["orders"].pool.QueryRowContext(ctx, `SELECT COUNT(*), COALESCE(SUM(quantity), 0), COALESCE(SUM(total), 0)
			FROM orders WHERE status = 'confirmed'`).Scan(&confirmed, &sold, &billed),
		services["orders"].pool.QueryRowContext(ctx, `SELECT COUNT(*) FROM orders WHERE status = 'cancelled'`).Scan(&cancelled),
		services["inventory"].pool.QueryRowContext(ctx, `SELECT available FROM stock`).Scan(&available),
		services["payment"].pool.QueryRowContext(ctx, `SELECT takings FROM till`).Scan(&takings))
	if err != nil {
		return err
	}
	fmt.Printf("orders: %d confirmed, %d cancelled\n", confirmed, cancelled)
	fmt.Printf("stock:  %d sold + %d available = %d\n", sold, available, sold+available)
	fmt.Printf("money:  %d billed, %d taken\n", billed, takings)
	return nil
}

// story prints the events that the services sent under one correlation id.
func story(ctx context.Context, services map[string]*service, correlationID string) error {
	orders := services["orders"]
	timeline, err := orders.db.Store().Timeline(ctx, correlationID, services["inventory"].db.Store(), services["payment"].db.Store())
	for _, e := range timeline.Events {
		if e.Event == "enqueued" {
			fmt.Printf("%s  %-9s  %s\n", e.CorrelationID, e.Source, strings.TrimPrefix(e.Name, orders.Prefix))
		}
	}
	return err
}
