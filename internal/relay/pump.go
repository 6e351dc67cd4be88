package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// statementTimeout ends a wait on a connection that died without a word.
const statementTimeout = time.Minute

// pump is a relay during one membership. One goroutine, the loop, makes all
// reads and all changes to parked rows, in turn, so that no read can cross such
// a change. Only the sends, and the deletion of delivered rows, run beside it.
type pump struct {
	*Relay
	lease  *lease.Lease
	source string
	// term lasts as long as the membership. Sends outlive the turn that starts them.
	term context.Context //nolint:containedctx // a pump is one run

	mu     sync.Mutex
	window *window
	// redispatch runs dispatch when a rate limit or a breaker will let rows go.
	redispatch *time.Timer
	sends      sync.WaitGroup
	// news wakes the loop, and confirmed wakes the finisher.
	news, confirmed chan struct{}

	// The rest belongs to the loop.
	active   store.Parts
	scan     scan
	nextLook time.Time
	// gated says that some key may have parked rows.
	gated      bool
	nextRelief time.Time
}

func newPump(r *Relay, l *lease.Lease) *pump {
	return &pump{Relay: r, lease: l, window: newWindow(r.Routes), news: make(chan struct{}, 1), confirmed: make(chan struct{}, 1)}
}

func (p *pump) outbound() bool { return p.Lane == store.Outbox }

func (p *pump) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *pump) run(ctx context.Context) {
	p.term = ctx
	enqueued, stopWatching := p.Store.Watch(p.Lane)
	defer stopWatching()
	parked, stopWatchingParked := p.Store.Watch(store.ParkedNews(p.Lane))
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
	for p.persist(ctx, p.turn) {
		timer.Reset(time.Until(p.nextTurn()))
		select {
		case <-timer.C:
		case <-p.news:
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
// membership ended first.
func (p *pump) persist(ctx context.Context, work func(context.Context) error) bool {
	backoff := retry.Policy{Min: 20 * time.Millisecond, Max: time.Second}
	for failures := 1; ctx.Err() == nil; failures++ {
		try, cancel := context.WithTimeout(ctx, statementTimeout)
		err := work(try)
		cancel()
		switch {
		case err == nil:
			return true
		case errors.Is(err, store.ErrFenced):
			p.lease.Lost()
			return false
		case ctx.Err() == nil && retry.Noteworthy(failures):
			p.Logger.Warn("the database failed; trying again", "lane", p.Lane, "error", err)
		}
		retry.Sleep(ctx, backoff.Delay(failures))
	}
	return false
}

// turn is one round of the loop. What is to be written comes before any read.
func (p *pump) turn(ctx context.Context) error {
	for _, step := range [...]func(context.Context) error{p.settle, p.followLease, p.readParkedIfDue, p.readOutbox} {
		if err := step(ctx); err != nil {
			p.scan.reset()
			return err
		}
	}
	p.relieve()
	return nil
}

func (p *pump) readParkedIfDue(ctx context.Context) error {
	if p.active == 0 || time.Now().Before(p.nextLook) {
		return nil
	}
	err := p.readParked(ctx)
	if err != nil {
		p.nextLook = time.Time{}
	}
	return err
}

func (p *pump) nextTurn() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.window.writes) > 0 {
		return time.Time{}
	}
	next := time.Now().Add(lookAhead)
	by := func(t time.Time) {
		if t.Before(next) {
			next = t
		}
	}
	if len(p.window.held) > 0 {
		by(p.nextRelief)
	}
	if p.active != 0 {
		by(p.nextLook)
		if p.outbound() && !p.full() {
			by(p.scan.next)
		}
	}
	return next
}

// followLease takes up new partitions, and hands over those that are leaving
// once nothing of them is in flight or unwritten.
func (p *pump) followLease(ctx context.Context) error {
	active, leaving := p.lease.Parts()
	if leaving != 0 {
		p.active &^= leaving
		p.locked(func() {
			p.window.forget(func(l *line) bool { return leaving.Has(l.waiting[0].Part) })
			p.lease.Release(leaving &^ p.window.busy())
		})
	}
	gained := active &^ p.active
	if gained == 0 {
		return nil
	}
	for done := !p.outbound(); !done; {
		var err error
		if done, err = p.Store.Reroute(ctx, p.lease.Fence(gained), p.routeName); err != nil {
			return err
		}
	}
	p.active, p.nextLook = active, time.Time{}
	p.scan.reset()
	p.scan.wake(time.Now())
	return nil
}

func (p *pump) routeName(topic string) string {
	if rt := p.window.routeOf(topic); rt != nil {
		return rt.Name
	}
	return ""
}

func (p *pump) relieve() {
	now := time.Now()
	if now.Before(p.nextRelief) {
		return
	}
	p.nextRelief = now.Add(patience / 4)
	p.mu.Lock()
	defer p.mu.Unlock()
	if lowest, changed := p.window.relieve(now, p.full()); changed {
		p.nextLook = time.Time{}
		p.scan.rewind(lowest)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
