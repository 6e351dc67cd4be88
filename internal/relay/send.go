package relay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// dispatch starts every send that can start. The caller holds the lock.
func (p *pump) dispatch() {
	if p.redispatch != nil {
		p.redispatch.Stop()
		p.redispatch = nil
	}
	if p.term.Err() != nil {
		return
	}
	now := time.Now()
	var soonest time.Time
	for _, rt := range p.window.routes {
		b, again := rt.take(now)
		for ; len(b.items) > 0; b, again = rt.take(now) {
			sent := b
			p.sends.Go(func() { p.send(p.term, sent) })
		}
		if !again.IsZero() && (soonest.IsZero() || again.Before(soonest)) {
			soonest = again
		}
	}
	if !soonest.IsZero() {
		p.redispatch = time.AfterFunc(soonest.Sub(now), func() { p.locked(p.dispatch) })
	}
}

// send makes one call to a transport, with no transaction open.
func (p *pump) send(ctx context.Context, b batch) {
	bodies, err := p.loadLarge(ctx, b.items)
	if err != nil || !p.lease.Valid() {
		p.locked(func() { p.window.unsent(time.Now(), b); p.dispatch() })
		signal(p.news)
		return
	}
	var gone []*item
	b.items = slices.DeleteFunc(b.items, func(it *item) bool {
		_, loaded := bodies[it.Seq]
		if it.Size > store.InlineSize && !loaded {
			gone = append(gone, it)
			return true
		}
		return false
	})
	outcomes := p.publish(ctx, b, bodies)
	if ctx.Err() != nil {
		return // whoever has the lease next sends these again
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	for _, it := range gone {
		p.window.vanished(it)
	}
	wasDown := b.route.breaker.Open()
	p.window.record(time.Now(), b, outcomes)
	p.logOutcomes(b, outcomes, wasDown)
	p.dispatch()
	if len(p.window.delivered) > 0 {
		signal(p.confirmed)
	}
	if len(p.window.writes) > 0 || len(gone) > 0 {
		signal(p.news)
	}
	if wasDown && !b.route.breaker.Open() {
		p.Store.Wake(store.ParkedNews(p.Lane))
	}
}

func (p *pump) loadLarge(ctx context.Context, items []*item) (map[int64]store.Body, error) {
	var large []int64
	for _, it := range items {
		if it.Size > store.InlineSize {
			large = append(large, it.Seq)
		}
	}
	if len(large) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	bodies, err := p.Store.Load(ctx, large)
	if err != nil && p.term.Err() == nil {
		p.Logger.Warn("cannot read a large message; trying again", "lane", p.Lane, "error", err)
	}
	return bodies, err
}

// publish returns one outcome for each row, whatever the transport does.
func (p *pump) publish(ctx context.Context, b batch, bodies map[int64]store.Body) []transport.Outcome {
	outcomes := make([]transport.Outcome, len(b.items))
	messages := make([]transport.Message, 0, len(b.items))
	places := make([]int, 0, len(b.items))
	for i, it := range b.items {
		body, large := bodies[it.Seq]
		if !large {
			body = store.Body{Headers: it.Headers, Payload: it.Payload, Envelope: it.Envelope}
		}
		m, err := store.Wire(&it.Row, body, p.source)
		if err != nil {
			outcomes[i] = transport.Outcome{Status: transport.Invalid, Err: err}
			continue
		}
		messages, places = append(messages, m), append(places, i)
	}
	if len(messages) == 0 {
		return outcomes
	}
	got, err := retry.Guard(ctx, b.route.Timeout, func(ctx context.Context) ([]transport.Outcome, error) {
		return b.route.Transport.Publish(ctx, messages), nil
	})
	if err == nil && len(got) != len(messages) {
		err = fmt.Errorf("the transport gave %d outcomes for %d messages", len(got), len(messages))
	}
	for i, place := range places {
		if outcomes[place].Err = err; err == nil {
			outcomes[place] = got[i]
		}
	}
	return outcomes
}

func (p *pump) logOutcomes(b batch, outcomes []transport.Outcome, wasDown bool) {
	rt := b.route
	switch down := rt.breaker.Open(); {
	case down && !wasDown:
		p.Logger.Warn("the destination is down; its messages wait, and lose no attempts", "lane", p.Lane, "route", rt.Name, "error", rt.lastError)
	case wasDown && !down:
		p.Logger.Info("the destination is back", "lane", p.Lane, "route", rt.Name)
	case !down:
		i := slices.IndexFunc(outcomes, func(o transport.Outcome) bool { return o.Status != transport.Confirmed })
		if now := time.Now(); i >= 0 && now.Sub(rt.warned) > time.Second {
			rt.warned = now
			log, what := p.Logger.With("route", rt.Name), "a send failed"
			if p.Lane != store.Outbox {
				log, what = p.Logger.With("subscriber", store.Subscriber(p.Lane), "topic", rt.Name), "a handler failed"
			}
			log.Warn(what, "id", b.items[i].ID, "outcome", outcomes[i].Status, "error", reason(outcomes[i]))
		}
	}
}
