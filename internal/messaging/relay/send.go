package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/sqlstore/crypt"
	"github.com/surety-tx/surety/internal/wake"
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
	start := func(take func(time.Time) (batch, time.Time)) {
		b, again := take(now)
		for ; len(b.items) > 0; b, again = take(now) {
			sent := b
			p.sends.Go(func() { p.send(p.term, sent) })
		}
		if !again.IsZero() && (soonest.IsZero() || again.Before(soonest)) {
			soonest = again
		}
	}
	for _, rt := range p.window.routes {
		start(rt.take)
	}
	start(p.window.pool.take)
	if !soonest.IsZero() {
		p.redispatch = time.AfterFunc(soonest.Sub(now), func() { p.locked(p.dispatch) })
	}
}

// send makes one call to a transport, with no transaction open.
func (p *pump) send(ctx context.Context, b batch) {
	bodies, err := p.loadLarge(ctx, b.items)
	if err != nil || !p.lease.Valid() {
		p.locked(func() { p.window.unsent(time.Now(), b); p.dispatch() })
		wake.Signal(p.wakeLoop)
		return
	}
	var gone []*item
	b.items = slices.DeleteFunc(b.items, func(it *item) bool {
		if it.lacksBody(bodies) {
			gone = append(gone, it)
			return true
		}
		return false
	})
	outcomes := p.publish(ctx, b, bodies)
	p.checkCommits(ctx, b.items, outcomes)
	if ctx.Err() != nil {
		p.locked(func() { b.release(); batch{items: gone}.release() })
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
		wake.Signal(p.wakeFinisher)
	}
	if len(p.window.writes) > 0 || len(gone) > 0 {
		wake.Signal(p.wakeLoop)
	}
	if wasDown && !b.route.breaker.Open() || len(outcomes) > 0 && errors.Is(outcomes[0].Err, ErrNoTurn) {
		p.Store.Wake(msgstore.ParkedNews(p.Lane))
	}
}

func (it *item) lacksBody(bodies map[int64]msgstore.Body) bool {
	_, loaded := bodies[it.Seq]
	return it.Size > msgstore.InlineSize && !loaded
}

func (p *pump) loadLarge(ctx context.Context, items []*item) (map[int64]msgstore.Body, error) {
	var large []sqlstore.Ref
	for _, it := range items {
		if it.Size > msgstore.InlineSize {
			large = append(large, it.Ref)
			if it.copyFor != nil { // it may not have a row of its own yet
				large = append(large, it.message.Ref)
			}
		}
	}
	if len(large) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	bodies, err := msgstore.Load(ctx, p.Store, large)
	for _, it := range items {
		body, found := bodies[sqlstore.OriginOf(it.Seq)]
		if found && it.copyFor != nil {
			bodies[it.Seq] = body
		}
	}
	if err == nil && slices.ContainsFunc(items, func(it *item) bool { return it.lacksBody(bodies) }) {
		// It may be passed if it was cancelled. But a copy is also gone if its parking was lost.
		err = p.endIfStale(p.lease.CheckStamp(ctx, p.Store))
	}
	if err != nil && p.term.Err() == nil {
		p.Logger.Warn("cannot read a large message; trying again", "lane", p.Lane, "error", err)
	}
	return bodies, err
}

// publish returns one outcome for each row, whatever the transport does.
func (p *pump) publish(ctx context.Context, b batch, bodies map[int64]msgstore.Body) []transport.Outcome {
	outcomes := make([]transport.Outcome, len(b.items))
	messages := make([]transport.Message, 0, len(b.items))
	places := make([]int, 0, len(b.items))
	for i, it := range b.items {
		body, large := bodies[it.Seq]
		if !large {
			body = msgstore.Body{Headers: it.Headers, Payload: it.Payload, Envelope: it.Envelope}
		}
		m, err := msgstore.Open(p.Store, &it.Row, body, p.source)
		if !b.to.accepts(it) {
			err = errForeign
		}
		if err != nil {
			outcomes[i] = transport.Outcome{Status: transport.Invalid, Err: err}
			if errors.Is(err, crypt.ErrMissingKey) {
				outcomes[i].Status = transport.Throttled // which never uses up an attempt
			}
			continue
		}
		messages, places = append(messages, m), append(places, i)
	}
	if len(messages) == 0 {
		return outcomes
	}
	got := p.callWatched(ctx, b.to, messages, func(i int) *item { return b.items[places[i]] })
	for i, place := range places {
		outcomes[place] = got[i]
	}
	return outcomes
}

func (p *pump) logOutcomes(b batch, outcomes []transport.Outcome, wasDown bool) {
	rt := b.route
	down := rt.breaker.Open()
	switch {
	case down && !wasDown:
		p.Logger.Warn("the destination is down; its messages wait, and lose no attempts", "lane", p.Lane, "route", rt.Name, "error", rt.lastError)
	case wasDown && !down:
		p.Logger.Info("the destination is back", "lane", p.Lane, "route", rt.Name)
	case !down:
		i := slices.IndexFunc(outcomes, func(o transport.Outcome) bool { return o.Status != transport.Confirmed && !errors.Is(o.Err, ErrNoTurn) })
		now := time.Now()
		if i >= 0 && now.Sub(rt.warned) > time.Second {
			rt.warned = now
			log, what := p.Logger.With("route", rt.Name), "a send failed"
			if p.Lane != msgstore.Outbox {
				log, what = p.Logger.With("subscriber", msgstore.Subscriber(p.Lane), "topic", rt.Name), "a handler failed"
			}
			log.Warn(what, "id", b.items[i].ID, "outcome", outcomes[i].Status, "error", reason(outcomes[i]))
		}
	}
}
