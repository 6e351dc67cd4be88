package doctor

import (
	"context"
	"slices"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/store"
)

func (e *exam) relays(ctx context.Context) error {
	status, err := e.ops.Status(ctx)
	if err != nil {
		return err
	}
	const start = `start "surety run", or an engine with routes, on this database and schema`
	switch alive := slices.ContainsFunc(status.Engines, func(engine surety.EngineStatus) bool { return slices.Contains(engine.Lanes, store.Outbox) }); {
	case !alive && status.Outbox.Pending > 0:
		e.found(Problem, start, "no relay is alive, and messages are pending: %d", status.Outbox.Pending)
	case !alive:
		e.found(Warning, start+", unless this service sends nothing", "no relay is alive")
	case status.Outbox.Unrouted > 0:
		e.found(Problem, "add a route for their topics, or cancel them", "messages have no route, and hold back their keys: %d", status.Outbox.Unrouted)
	}
	for _, s := range status.Subscribers {
		if s.Engines == 0 && s.Pending > 0 {
			e.found(Problem, "start an engine with that subscriber", "subscriber %q is not running, and has messages pending: %d", s.Name, s.Pending)
		}
	}
	if n := status.Transactions.Unattended; n > 0 {
		e.found(Problem, `run an engine with their definition and version, or end them with "surety txn resolve"`, "transactions have no engine that knows them: %d", n)
	}
	for _, r := range status.Routes {
		if r.Down {
			e.found(Problem, "repair the destination; its messages wait, and lose no attempts", "route %q is down, as a relay sees it: %s", r.Name, r.Error)
		}
	}
	tables, err := e.store.AdoptedTables(ctx)
	for _, t := range tables {
		if t.Error != "" {
			e.found(Problem, "mend what the error names; its rows wait, and are tried again", "adopted table %q has rows that cannot be taken: %s", t.Table, t.Error)
		}
	}
	return err
}

func (e *exam) backlog(ctx context.Context) error {
	status, err := e.ops.Status(ctx)
	if err != nil {
		return err
	}
	if dead := status.Outbox.Dead + status.Inbox.Dead; dead > 0 {
		e.found(Warning, `read the errors with "surety dead list", then retry or discard`, "dead letters: %d, with %d blocked behind them", dead, status.Outbox.Blocked+status.Inbox.Blocked)
	}
	if n := status.Transactions.Stuck; n > 0 {
		e.found(Warning, `read the errors with "surety txn list --state stuck", then retry or resolve`, "stuck transactions: %d", n)
	}
	for _, r := range status.Routes {
		if r.Paused {
			e.found(Warning, `end the pause with "surety resume"`, "route %q has been paused for %s", r.Name, seconds(status.Now.Sub(r.PausedAt).Seconds()))
		}
	}
	if age := max(status.Outbox.OldestPendingSeconds, status.Inbox.OldestPendingSeconds); age >= e.Old.Seconds() {
		e.found(Warning, "mend the other findings; if there are none, raise the route's concurrency or run more engines", "the oldest pending message has waited for %s", seconds(age))
	}
	return nil
}
