package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/engine/limit"
	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/wake"
)

// statementTimeout ends a wait on a connection that has silently died.
const statementTimeout = time.Minute

// pump is a relay's state for as long as the engine keeps its leases (one
// membership). One goroutine, the loop, makes all reads and all changes to parked
// rows, one after another, so that no read overlaps such a change. Only the
// sends, and the finisher that deletes delivered rows, run beside it.
type pump struct {
	*Relay
	lease  *lease.Lease
	source string
	// term lasts as long as the membership. Sends use it, since they outlive the
	// round of the loop that starts them.
	term context.Context //nolint:containedctx // a pump is one run

	mu     sync.Mutex
	window *window
	// redispatch runs dispatch when a rate limit or a breaker will let rows go.
	redispatch             *time.Timer
	sends                  sync.WaitGroup
	wakeLoop, wakeFinisher chan struct{}

	// The rest belongs to the loop.
	active     sqlstore.Parts
	scan       scan
	overtaking overtaking
	nextLook   time.Time
	// anyGated is false only if no key has parked rows.
	anyGated     bool
	nextEviction time.Time

	prepared      bool
	warnedOfLocks time.Time
	survey        survey
	// copyUnrouted says that a new copy route may match unrouted rows.
	copyUnrouted bool
	// copiesPerRow is how many copies the rows of the last read had.
	copiesPerRow    int
	nextCancelCheck time.Time
	// parkBatch is about how many rows can be parked in [parkFor].
	parkBatch int
}

func newPump(r *Relay, l *lease.Lease) *pump {
	p := &pump{
		Relay: r, lease: l, wakeLoop: make(chan struct{}, 1), wakeFinisher: make(chan struct{}, 1),
		survey: survey{probes: rate.NewLimiter(probeReads, 2*probeReads)},
	}
	p.window = newWindow(r.Routes, r.openStored, p.limitRoute)
	return p
}

func (p *pump) limitRoute(rt *route) {
	rt.gate = p.Limits.Gate(limit.RouteName(rt.Name))
	rt.waiter = limit.NewWaiter(func() {
		p.locked(func() { rt.resumeAll(); p.dispatch() })
	})
	rt.ready.Weight = func(tenant string) float64 { return float64(p.Weight(tenant)) }
}

func (p *pump) outbound() bool { return p.Lane == msgstore.Outbox }

func (p *pump) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *pump) run(ctx context.Context) {
	p.term = ctx
	enqueued, stopWatching := p.Store.Watch(p.Lane)
	defer stopWatching()
	parked, stopWatchingParked := p.Store.Watch(msgstore.ParkedNews(p.Lane))
	defer stopWatchingParked()
	var finisher sync.WaitGroup
	finisher.Go(func() { p.finishDelivered(ctx) })
	defer func() {
		finisher.Wait()
		p.locked(p.dispatch) // stops its timer; no send starts after this
		p.sends.Wait()
	}()

	p.persist(ctx, func(ctx context.Context) (err error) {
		p.source, err = p.Store.Source(ctx, nil)
		return err
	})
	timer := time.NewTimer(0)
	defer timer.Stop()
	for p.persist(ctx, p.round) {
		p.letHandlersWork(ctx)
		timer.Reset(time.Until(p.nextRound()))
		select {
		case <-timer.C:
		case <-p.wakeLoop:
		case <-p.lease.Changed():
		case <-enqueued:
			p.scan.wake(time.Now())
		case <-parked:
			p.nextLook = time.Time{}
		case <-ctx.Done():
			return
		}
	}
}

// persist runs database work until it succeeds, and reports false if the
// membership ended first. ctx must end with the membership.
func (p *pump) persist(ctx context.Context, work func(context.Context) error) bool {
	backoff := retry.Policy{Min: 20 * time.Millisecond, Max: time.Second}
	log := func(err error) { p.Logger.Warn("the database failed; trying again", "lane", p.Lane, "error", err) }
	return retry.Persist(ctx, statementTimeout, backoff, log, func(ctx context.Context) error { return p.endIfStale(work(ctx)) })
}

// endIfStale ends the membership if err says that the window can no longer be relied on.
func (p *pump) endIfStale(err error) error {
	switch {
	case errors.Is(err, sqlstore.ErrWentBack):
		p.Logger.Warn(err.Error()+"; reading the messages afresh", "lane", p.Lane)
		p.wentBack.Store(new(time.Now()))
		p.lease.Lost()
	case errors.Is(err, sqlstore.ErrFenced):
		p.lease.Lost()
	}
	return err
}

// round is one pass of the loop. It writes pending changes before it reads, so
// that the reads see them.
func (p *pump) round(ctx context.Context) error {
	for _, step := range [...]func(context.Context) error{p.settle, p.followLease, p.readParkedIfDue, p.readStored, p.readOutbox, p.overtake, p.noticeCancels} {
		if err := step(ctx); err != nil {
			p.scan.reset()
			return err
		}
	}
	p.evictSlow()
	return nil
}

func (p *pump) readParkedIfDue(ctx context.Context) error {
	if err := p.offerUnroutedIfDue(ctx); err != nil {
		return err
	}
	if p.active == 0 || time.Now().Before(p.nextLook) {
		return nil
	}
	err := p.readParked(ctx)
	if err != nil {
		p.nextLook = time.Time{}
	}
	return err
}

func (p *pump) nextRound() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.window.delivered) > 0 {
		wake.Signal(p.wakeFinisher)
	}
	if len(p.window.writes) > 0 || len(p.survey.due) > 0 {
		return time.Time{}
	}
	next := time.Now().Add(lookAhead)
	by := func(t time.Time) {
		if t.Before(next) {
			next = t
		}
	}
	if len(p.window.held) > 0 {
		by(p.nextEviction)
	}
	if p.active != 0 {
		by(p.nextLook)
		if p.outbound() && !p.full() {
			by(p.scan.next)
		}
		if p.searches(time.Now()) {
			by(p.overtaking.next)
		}
	}
	return next
}

// followLease takes up new partitions, and hands over those that are leaving
// once nothing of them is in flight or unwritten.
func (p *pump) followLease(ctx context.Context) error {
	active, leaving := p.lease.Parts()
	if leaving&p.active != 0 && p.window.table.Copies > 0 { // whoever has joined may know nothing of copies
		if err := msgstore.ExpelOldRelays(ctx, p.Store, nil); err != nil {
			return err
		}
	}
	if leaving != 0 {
		p.active &^= leaving
		p.locked(func() {
			p.window.forget(func(q *queue) bool { return leaving.Has(q.Waiting[0].Part) })
			p.lease.Release(leaving &^ p.window.busy())
		})
	}
	gained := active &^ p.active
	if gained == 0 {
		return nil
	}
	ready, err := p.prepare(ctx)
	if ready && p.outbound() {
		err = p.reroute(ctx, gained)
	}
	if err != nil || !ready {
		return err
	}
	p.active, p.nextLook, p.overtaking.nextFull = active, time.Time{}, time.Time{}
	p.scan.reset()
	p.scan.wake(time.Now())
	return nil
}

// reroute makes the parked rows of new partitions agree with the routes.
func (p *pump) reroute(ctx context.Context, gained sqlstore.Parts) error {
	// This stamp covers what the last holder parked, and a try of this whose answer was lost.
	if err := p.lease.Stamp(ctx, p.Store, gained); err != nil {
		return err
	}
	version, err := msgstore.RoutingVersion(ctx, p.Store)
	if err == nil {
		err = p.followRoutes(ctx, version)
	}
	if err == nil {
		err = p.offerUnrouted(ctx, gained)
	}
	for done := false; !done && err == nil; {
		done, err = msgstore.Reroute(ctx, p.Store, p.lease.StampedFence(gained), &p.window.table, p.routeName)
	}
	return err
}

func (p *pump) routeName(topic string) string {
	if rt := p.window.routeOf(topic); rt != nil {
		return rt.Name
	}
	return ""
}

func (p *pump) evictSlow() {
	now := time.Now()
	if now.Before(p.nextEviction) {
		return
	}
	p.nextEviction = now.Add(maxWait / 4)
	p.mu.Lock()
	defer p.mu.Unlock()
	full, contested := p.full(), p.contested(now)
	setAside := p.window.setAsideSlow(now, full, contested)
	lowest, changed := p.window.evictSlow(now, full || contested)
	if changed || setAside || full && p.window.copiesWait(now) {
		p.overtaking.slowAt = now
	}
	if changed || setAside {
		p.nextLook = time.Time{}
		p.scan.rewind(lowest)
	}
}

// letHandlersWork pauses a subscriber's loop while it holds plenty of rows. Without
// that, each message that is handled would cost a transaction and a read of its own.
func (p *pump) letHandlersWork(ctx context.Context) {
	const plenty, pause = 128, 40 * time.Millisecond
	if p.outbound() {
		return
	}
	var unsettled int
	p.locked(func() { unsettled = len(p.window.held) - len(p.window.writes) })
	if unsettled > plenty {
		retry.Sleep(ctx, pause)
	}
}
