package inbox

import (
	"context"
	"time"

	"github.com/surety-tx/surety/internal/relay"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// patience is how long a handler may run before its key's waiting deliveries
// are parked to make room for other keys'.
const patience = time.Second

// line is one key's deliveries, oldest first. One goroutine works on it.
type line struct {
	key string
	// parked says that the line has parked messages, which later ones must follow.
	parked bool

	// The rest is guarded by the session's lock.
	queue              []delivery
	running, expecting bool
}

type delivery struct {
	transport.Delivery
	// gated says that its key had parked messages when it arrived.
	gated bool
}

// work settles a line's deliveries until it is empty or the stream is closing.
func (s *session) work(ctx, open context.Context, l *line) {
	for open.Err() == nil && ctx.Err() == nil {
		d, ok := s.first(l)
		switch {
		case !ok:
			return
		case l.parked || d.gated || d.Err != nil:
			s.parkLine(ctx, l, s.waiting(d))
		case s.admit(open) == nil:
			s.handle(ctx, l, d)
		}
	}
}

// first returns the line's first delivery, or ends the line if it has none.
func (s *session) first(l *line) (delivery, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(l.queue) == 0 {
		if !l.expecting {
			delete(s.lines, l.key)
		}
		l.running, s.running = false, s.running-1
		return delivery{}, false
	}
	return l.queue[0], true
}

func (s *session) handle(ctx context.Context, l *line, d delivery) {
	done := make(chan transport.Outcome, 1)
	go func() { done <- s.call(ctx, d.Message) }()
	slow := time.NewTicker(patience)
	defer slow.Stop()
	for {
		select {
		case outcome := <-done:
			s.conclude(ctx, l, d, outcome)
			return
		case <-slow.C:
			if !s.crowdsOut(l) {
				continue
			}
			// The slow one is parked too, so that a crash leaves it first. Its
			// copy is not due before the handler has timed out.
			s.parkLine(ctx, l, store.Received{Message: d.Message, State: store.Retry, Wait: s.Timeout})
			s.working.Go(func() {
				handled := (<-done).Status == transport.Confirmed
				if s.relay.Store.Expedite(ctx, s.relay.Lane, s.Topic, &d.Message, handled) == nil {
					s.relay.Store.Wake(store.ParkedNews(s.relay.Lane))
				}
			})
			return
		}
	}
}

// crowdsOut reports whether a stuck line takes up room that others need.
func (s *session) crowdsOut(l *line) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(l.queue) > 1 && (s.held >= s.Prefetch/2 || s.heldBytes > maxHeldBytes/2)
}

func (s *session) conclude(ctx context.Context, l *line, d delivery, outcome transport.Outcome) {
	switch outcome.Status {
	case transport.Confirmed:
		s.acknowledge(l, 1)
	case transport.Throttled: // it stays first, and goes again after the pause
	default:
		failed := store.Received{Message: d.Message, State: store.Retry, Attempts: 1, Wait: s.Retry.Delay(1), Error: outcome.Err.Error()}
		if failed.Error == "" {
			failed.Error = "the handler gave an error with no text"
		}
		if outcome.Status == transport.Invalid || s.Retry.MaxAttempts == 1 {
			failed.State, failed.Ungate = store.Dead, s.Skip
		}
		s.parkLine(ctx, l, failed)
	}
}

// waiting is how a delivery that was not tried is parked.
func (s *session) waiting(d delivery) store.Received {
	if d.Err != nil {
		return store.Received{Message: d.Message, Garbled: true, State: store.Dead, Ungate: s.Skip, Error: d.Err.Error()}
	}
	return store.Received{Message: d.Message, State: store.Queued}
}

// parkLine parks all that the line holds, the first delivery as given, and only
// then acknowledges it.
func (s *session) parkLine(ctx context.Context, l *line, first store.Received) {
	parked := []store.Received{first}
	s.mu.Lock()
	for _, d := range l.queue[1:] {
		parked = append(parked, s.waiting(d))
	}
	s.mu.Unlock()
	st, lane := s.relay.Store, s.relay.Lane
	if !s.persist(ctx, func(ctx context.Context) error { return st.ParkReceived(ctx, lane, s.Topic, parked) }) {
		return
	}
	l.parked = true
	s.acknowledge(l, len(parked))
	st.Wake(store.ParkedNews(lane))
	for _, r := range parked {
		if m := r.Message; r.State == store.Dead {
			s.relay.Died(relay.Death{
				Lane: lane, Route: s.Topic, Attempts: r.Attempts, Error: r.Error,
				Message: store.Message{Source: m.Source, ID: m.ID, Topic: m.Topic, Key: m.Key, Type: m.Type, CorrelationID: m.CorrelationID},
			})
		}
	}
}

func (s *session) acknowledge(l *line, n int) {
	s.mu.Lock()
	settled := l.queue[:n:n]
	l.queue = l.queue[n:]
	for _, d := range settled {
		s.held, s.heldBytes = s.held-1, s.heldBytes-len(d.Message.Payload)
	}
	s.mu.Unlock()
	for _, d := range settled {
		d.Ack()
	}
	clear(settled)
	select {
	case s.room <- struct{}{}:
	default:
	}
}
