package surety

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/housekeeping"
	"github.com/surety-tx/surety/internal/retry"
)

// Engine does the background work of one process: it relays messages, runs
// subscriptions and drives sagas. Any number of engines may run on a database.
// They share the work that they have in common, and take over from one that dies.
type Engine core.Engine

// EngineOptions are an [Engine]'s settings. The zero value is usable.
type EngineOptions struct {
	// Routes say where messages go. An engine with none relays nothing.
	Routes []Route
	// Retry is the default for routes, subscriptions and steps.
	Retry RetryPolicy
	// Lease is how long a dead process keeps its work from the others. The
	// default is 10 seconds.
	Lease time.Duration
	// ShutdownTimeout is how long [Engine.Run] waits for work in flight when its
	// context ends. The default is 10 seconds.
	ShutdownTimeout time.Duration
	// MaxConnections caps the engine's use of the pool, handlers and steps
	// included. The default is the pool's size, or 16 if it has no limit.
	MaxConnections int
	// NoHistory deletes delivered messages instead of recording them. It is
	// faster, and they can then be neither replayed nor seen in a timeline.
	NoHistory bool
	// Retention says how long finished work is kept.
	Retention Retention
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Telemetry takes OpenTelemetry providers, and hooks for what needs a person.
	Telemetry Telemetry
}

// RetryPolicy says how a failure is tried again. The wait starts at Min and
// doubles up to Max, with jitter. A zero field takes its default.
type RetryPolicy struct {
	// MaxAttempts defaults to 20. An outage costs no attempts.
	MaxAttempts int
	// Min and Max default to 1 second and 10 minutes.
	Min, Max time.Duration
}

const minLease = 100 * time.Millisecond

// NewEngine checks the options and returns an engine. It does not touch the
// database.
func NewEngine(s *Store, opts EngineOptions) (*Engine, error) {
	if s == nil {
		return nil, errors.New("NewEngine got a nil store: pass db.Store()")
	}
	config := core.EngineConfig{
		Store:          s.inner(),
		Logger:         cmp.Or(opts.Logger, slog.Default()),
		Retry:          retry.Policy(opts.Retry).Or(retry.Default()),
		Lease:          cmp.Or(opts.Lease, 10*time.Second),
		Drain:          cmp.Or(opts.ShutdownTimeout, 10*time.Second),
		MaxConnections: opts.MaxConnections,
		History:        !opts.NoHistory,
	}
	if err := cmp.Or(s.inner().Err(), config.Retry.Check()); err != nil {
		return nil, err
	}
	switch {
	case config.Lease < minLease:
		return nil, fmt.Errorf("a lease of %s is too short to be renewed: use %s or more", config.Lease, minLease)
	case config.Drain < 0:
		return nil, fmt.Errorf("the shutdown timeout is %s: use a positive one", config.Drain)
	case config.MaxConnections < 0 || config.MaxConnections == 1:
		return nil, fmt.Errorf("the engine cannot work with %d connections, since one only renews leases: allow 2 or more", config.MaxConnections)
	}
	var err error
	if config.Telemetry, err = opts.Telemetry.open(config.Logger); err != nil {
		return nil, err
	}
	engine := core.NewEngine(config)
	if err := addRelay(engine, opts.Routes); err != nil {
		return nil, err
	}
	if err := housekeeping.Add(engine, housekeeping.Policy(opts.Retention)); err != nil {
		return nil, err
	}
	if err := config.Telemetry.Watch(s.snapshot); err != nil {
		return nil, err
	}
	return (*Engine)(engine), nil
}

func (e *Engine) core() *core.Engine { return (*core.Engine)(e) }

// Run works until ctx ends, waits up to the shutdown timeout for what is in
// flight, and returns nil. What did not finish is done again later.
//
// It outlives a database or destination that is down. It fails only if the
// schema does not fit ([ErrNotMigrated], [ErrSchemaTooNew]), the database's
// settings would break a promise, or it has run before.
func (e *Engine) Run(ctx context.Context) error { return e.core().Run(ctx) }
