package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/bench/internal/tally"
	"github.com/surety-tx/surety/pgxdb"
	"github.com/surety-tx/surety/transport"
)

// drain is Surety's relay on a backlog in PostgreSQL. The clock runs from the
// engine's start until it has settled the last message and stopped.
type drain struct {
	backlog
	relays                 int
	noHistory, oldSnapshot bool
}

func (d drain) run(ctx context.Context, t *trial) error {
	all := tally.New(t.scaled(d.count), d.keys)
	return d.to(ctx, t, receiver(all.Receive), all.Wait)
}

// to drains to a transport. arrived returns when that has had every message.
func (d drain) to(ctx context.Context, t *trial, to transport.Transport, arrived func(context.Context) error) error {
	pool, err := t.postgres(ctx, d.seed(t))
	if err != nil {
		return err
	}
	if d.oldSnapshot {
		old, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
		if err != nil {
			return err
		}
		defer old.Rollback(ctx)
		if _, err := old.Exec(ctx, `SELECT 1`); err != nil {
			return err
		}
	}
	stores := make([]*surety.Store, max(d.relays, 1))
	for i := range stores {
		own, err := t.connect(ctx, "trial")
		if err != nil {
			return err
		}
		stores[i] = pgxdb.New(own).Store()
	}
	opts := surety.EngineOptions{Routes: []surety.Route{{Transport: to}}, NoHistory: d.noHistory}
	if err := t.measure(ctx, t.scaled(d.count), func() error { return relayAll(ctx, stores, opts, arrived) }); err != nil {
		return err
	}
	return errors.Join(arrived(ctx), expectRows(ctx, pool, "surety_outbox", 0))
}

func relayAll(ctx context.Context, stores []*surety.Store, opts surety.EngineOptions, arrived func(context.Context) error) error {
	stops := make([]func() error, len(stores))
	for i, s := range stores {
		var err error
		if stops[i], err = startEngine(ctx, s, opts, nil); err != nil {
			return err
		}
	}
	return errors.Join(arrived(ctx), inParallel(ctx, len(stops), 0, len(stops), func(_ context.Context, i int) error { return stops[i]() }))
}

// drainOn is the drain on a database other than PostgreSQL.
func drainOn(kind string, count int) runner {
	return func(ctx context.Context, t *trial) error {
		t.database = kind
		count := t.scaled(count)
		pool, db, err := t.openSQL(ctx, kind)
		if err != nil {
			return err
		}
		for from := 0; from < count && err == nil; from += 1000 {
			err = db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
				return db.Enqueue(ctx, tx, messages(from, min(from+1000, count))...)
			})
		}
		if err != nil {
			return err
		}
		all := tally.New(count, keys)
		opts := surety.EngineOptions{Routes: []surety.Route{{Transport: receiver(all.Receive)}}}
		if err := t.measure(ctx, count, func() error { return relayAll(ctx, []*surety.Store{db.Store()}, opts, all.Wait) }); err != nil {
			return err
		}
		var left int
		if err := pool.QueryRowContext(ctx, `SELECT COUNT(*) FROM surety_outbox`).Scan(&left); err != nil || left == 0 {
			return err
		}
		return fmt.Errorf("%d rows are left in the outbox", left)
	}
}

// drainPeer stops the clock at the last arrival, before the peer has settled it.
func drainPeer(lib library, b backlog) runner {
	return func(ctx context.Context, t *trial) error {
		count := t.scaled(b.count)
		pool, err := t.postgres(ctx, seed{fmt.Sprint(lib.name, " ", count), func(ctx context.Context, pool *pgxpool.Pool) error {
			box, err := lib.open(pool)
			err = errors.Join(err, lib.migrate(ctx, pool))
			for from := 0; from < count && err == nil; from += 1000 {
				err = box.inTx(ctx, func(ctx context.Context, tx pgx.Tx) error { return box.enqueue(ctx, tx, from, min(from+1000, count)) })
			}
			return errors.Join(err, age(ctx, pool))
		}})
		if err != nil {
			return err
		}
		box, err := lib.open(pool)
		if err != nil {
			return err
		}
		all := tally.New(count, b.keys)
		stop := func() error { return nil }
		err = t.measure(ctx, count, func() error {
			stop = background(ctx, func(ctx context.Context) error { return box.relay(ctx, all.Receive) })
			return all.Wait(ctx)
		})
		return errors.Join(err, stop())
	}
}
