package surety_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/surety-tx/surety"
)

func ExampleStore_Timeline() {
	ctx := context.Background()
	db, remove := openShop(ctx)
	defer remove()
	err := db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return db.Enqueue(ctx, tx, surety.Message{Topic: "orders.unpaid", Key: "order-42", Delay: time.Hour})
	})
	if err != nil {
		log.Fatal(err)
	}
	store := db.Store()
	if _, err := store.CancelMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{Key: "order-42"}, Reason: "paid by phone"}); err != nil {
		log.Fatal(err)
	}

	timeline, err := store.Timeline(ctx, "order-42")
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range timeline.Events {
		fmt.Println(e.Name, e.Event)
	}
	// Output:
	// orders.unpaid enqueued
	// orders.unpaid cancelled
}
