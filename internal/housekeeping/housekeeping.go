// Package housekeeping deletes what has outlived its retention time: history,
// inbox rows, finished transactions and large payloads.
//
// Every deletion is safe to repeat and to run in several processes at once. The
// lease only saves the others the work.
package housekeeping

import (
	"context"
	"errors"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
)

const (
	// News is what to wake on the store for a round at once.
	News = "housekeeping"
	// firstRest lets engines that start together learn of each other's policies.
	firstRest = 5 * time.Second
	// busyRest follows a round that found much to do, so that a steady flow is
	// deleted steadily.
	busyRest = time.Second
)

// Add has an engine keep house.
func Add(engine *core.Engine, policy Policy) error {
	config := engine.Config()
	policy, err := policy.resolve(config.Store)
	if err != nil {
		return err
	}
	// Those that archive have a lane of their own, which the others leave the rows to.
	name := "housekeeping"
	if policy.Archive {
		name = "archive"
	}
	rows := &Cleaner{Store: config.Store, Policy: policy}
	shortest := min(policy.History, policy.Inbox, policy.Transactions, policy.Barriers)
	err = errors.Join(
		engine.AddReport(reportName, func() any { return policy }),
		engine.AddLane(chore{config, name, min(shortest/2, time.Minute), rows.Clean}.lane()))
	if err != nil || config.Store.Bucket() == nil {
		return err
	}
	sweep := func(ctx context.Context) (bool, error) { return false, Sweep(ctx, config.Store, policy) }
	return engine.AddLane(chore{config, "payloads", min(policy.Payloads/10, time.Hour), sweep}.lane())
}

// chore is work that the holder of a lane's first partition does in rounds.
type chore struct {
	core.EngineConfig
	name  string
	rest  time.Duration
	round func(context.Context) (busy bool, err error)
}

func (c chore) lane() lease.Lane {
	return lease.Lane{Name: c.name, Work: func(ctx context.Context, l *lease.Lease) {
		var stop func()
		for {
			active, leaving := l.Parts()
			switch mine := active.Has(0) && ctx.Err() == nil; {
			case mine && stop == nil:
				stop = c.start(ctx)
			case !mine && stop != nil:
				stop()
				stop = nil
			}
			l.Release(leaving)
			if ctx.Err() != nil && stop == nil {
				return
			}
			select {
			case <-l.Changed():
			case <-ctx.Done():
			}
		}
	}}
}

func (c chore) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() { defer close(done); c.repeat(ctx) }()
	return func() { cancel(); <-done }
}

func (c chore) repeat(ctx context.Context) {
	wake, unwatch := c.Store.Watch(News)
	defer unwatch()
	backoff := retry.Policy{Min: min(firstRest, c.rest), Max: c.rest}
	for rest, failures := backoff.Min, 0; ; {
		select {
		case <-time.After(rest):
		case <-wake:
		case <-ctx.Done():
			return
		}
		busy, err := c.round(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if failures++; retry.Noteworthy(failures) {
				c.Logger.Warn("clean-up failed, and will be tried again", "lane", c.name, "error", err)
			}
			rest = backoff.Delay(failures)
		case busy:
			rest, failures = min(busyRest, c.rest), 0
		default:
			rest, failures = c.rest, 0
		}
	}
}

// cutoff is the stored time before which something has expired.
func cutoff(now int64, retention time.Duration) int64 { return now - retention.Microseconds() }
