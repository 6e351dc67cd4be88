package main

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
)

// service is one of the three, and its database.
type service struct {
	config
	name string
	pool *sql.DB
	db   *surety.DB[*sql.Tx]
}

func openService(c config, name string) (*service, error) {
	pool, err := sql.Open("sqlite", filepath.Join(c.Dir, name+".db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(30000)")
	if err != nil {
		return nil, err
	}
	return &service{c, name, pool, sqldb.New(pool, sqldb.SQLite).With(surety.DBOptions{Source: name})}, nil
}

// run sends the service's events and reacts to the others', until ctx ends.
func (s *service) run(ctx context.Context) error {
	network, err := s.connect()
	if err != nil {
		return err
	}
	defer network.close()
	engine, err := surety.NewEngine(s.db.Store(), surety.EngineOptions{
		Routes: network.routes,
		// Shorter than the defaults, so that the example gets over a crash quickly.
		Retry: surety.RetryPolicy{Min: 100 * time.Millisecond}, Lease: 2 * time.Second,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: s.LogLevel})).With("service", s.name),
	})
	if err != nil {
		return err
	}
	for _, e := range events {
		if e.to != s.name {
			continue
		}
		if err := engine.Subscribe(network.sources[e.topic], s.Prefix+e.topic, s.subscriber(e.react)); err != nil {
			return err
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return engine.Run(ctx) })
	if s.name == "orders" {
		group.Go(func() error { return s.placeOrders(ctx, s.Orders) })
	}
	return group.Wait()
}

func (s *service) subscriber(react reaction) surety.Subscriber {
	return s.db.Inbox(s.Prefix+s.name, surety.HandleJSON(func(ctx context.Context, tx *sql.Tx, _ surety.Message, o Order) error {
		next, err := react(ctx, tx, o)
		if err != nil || next == "" {
			return err
		}
		return s.emit(ctx, tx, next, o)
	}))
}

func (s *service) emit(ctx context.Context, tx *sql.Tx, topic string, o Order) error {
	return s.db.EnqueueJSON(ctx, tx, surety.Message{Topic: s.Prefix + topic, Key: o.ID}, o)
}
