package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/transport/local"
)

func serve(ctx context.Context, db *DB) error {
	checkout := defineCheckout(db)
	billing := db.Inbox("billing", surety.HandleJSON(func(ctx context.Context, tx *sql.Tx, _ surety.Message, o Order) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES (?)`, o.ID); err != nil {
			return err
		}
		return saga.Start(ctx, db, tx, checkout, o.ID, o)
	}))

	bus := local.New() // in place of Kafka, RabbitMQ, NATS or Redis
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: []surety.Route{{Transport: bus}}})
	if err != nil {
		return err
	}
	if err := errors.Join(engine.Subscribe(bus, "orders.created", billing), saga.Register(engine, checkout)); err != nil {
		return err
	}
	return engine.Run(ctx)
}
