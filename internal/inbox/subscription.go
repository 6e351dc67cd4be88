// Package inbox runs subscriptions: it takes deliveries from a broker to a
// handler, concurrently across keys and in order within one.
//
// A delivery is acknowledged only once it is handled, or parked in the database.
// From there the relay of the subscriber's lane retries it, so that retries,
// order and dead letters work as they do on the sending side.
package inbox

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/fanout"
	"github.com/surety-tx/surety/internal/relay"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/telemetry"
	"github.com/surety-tx/surety/transport"
)

// Config describes a subscription, with the defaults filled in.
type Config struct {
	transport.Subscription
	Source transport.Source
	Handle func(context.Context, transport.Message) error
	// FindID, if not nil, gives the id of a message that is no CloudEvent.
	FindID      func(transport.Message) string
	Concurrency int
	Rate        float64
	Timeout     time.Duration
	Retry       retry.Policy
	Skip        bool
	// NeedsConnection says that Handle begins a transaction in the engine's store.
	NeedsConnection bool
}

// subscription is one topic of one subscriber in this process. Its limits hold
// for fresh deliveries and parked ones together.
type subscription struct {
	Config
	relay     *relay.Relay
	slots     chan struct{}
	limiter   *rate.Limiter
	telemetry *telemetry.Subscription

	mu          sync.Mutex
	pausedUntil time.Time
	pauses      int
}

type consumersKey struct{}

// Add adds a subscription to an engine that is not yet running.
func Add(engine *core.Engine, config Config) error {
	s := &subscription{Config: config, slots: make(chan struct{}, config.Concurrency), limiter: rate.NewLimiter(rate.Inf, 0)}
	if config.Rate > 0 {
		s.limiter = rate.NewLimiter(rate.Limit(config.Rate), int(math.Ceil(min(config.Rate/50, 1e6))))
	}
	cs := core.Part(engine, consumersKey{}, func() *consumers { return &consumers{} })
	cs.mu.Lock()
	defer cs.mu.Unlock()
	settings := engine.Config()
	s.relay = &relay.Relay{Store: settings.Store, Lane: store.InboxLane(config.Subscriber), History: settings.History, Logger: settings.Logger, Telemetry: settings.Telemetry}
	s.telemetry = settings.Telemetry.Subscription(config.Source, config.Subscription)
	for _, other := range cs.all {
		if other.Subscriber != s.Subscriber {
			continue
		}
		if other.Topic == s.Topic {
			return errors.New("it already takes that topic: give the second subscriber a name of its own")
		}
		s.relay.Routes = append(s.relay.Routes, other.route())
	}
	s.relay.Routes = append(s.relay.Routes, s.route())
	err := engine.AddLane(s.relay.LeaseLane())
	if err == nil && len(cs.all) == 0 {
		err = engine.AddTask(core.Task{Start: cs.start, Run: cs.run})
	}
	if err == nil {
		cs.all = append(cs.all, &consumer{subscription: s})
	}
	return err
}

// route takes parked messages to Publish, which applies the timeout and the rate.
func (s *subscription) route() relay.Route {
	return relay.Route{Name: s.Topic, Topics: []string{s.Topic}, Transport: s, Concurrency: s.Concurrency, Batch: 1, Retry: s.Retry, Skip: s.Skip}
}

var errNoID = errors.New("the message has no id, so a repeat of it could not be recognised: have its producer set one, or set the subscriber's MessageID")

// identify gives a plain message its id and source.
func (s *subscription) identify(ctx context.Context, m *transport.Message) error {
	plain := m.Source == "" || m.ID == ""
	if plain && s.FindID != nil {
		own := fanout.Clone(*m)
		id, err := retry.Guard(ctx, s.Timeout, func(context.Context) (string, error) { return s.FindID(own), nil })
		if err != nil {
			return err
		}
		m.ID = id
	}
	if m.ID == "" {
		return errNoID
	}
	if m.Source == "" {
		m.Source = "topic:" + s.Topic // two topics' producers may well use the same ids
	}
	return nil
}

// Publish hands a parked message to the handler, for the relay.
func (s *subscription) Publish(ctx context.Context, batch []transport.Message) []transport.Outcome {
	m := batch[0]
	if err := s.identify(ctx, &m); err != nil {
		return []transport.Outcome{{Status: transport.Invalid, Err: err}}
	}
	if err := s.admit(ctx); err != nil {
		return []transport.Outcome{{Status: transport.Throttled, Err: err}}
	}
	return []transport.Outcome{s.call(ctx, m)}
}

// admit waits for the end of any pause and for the limits. A call must follow.
func (s *subscription) admit(ctx context.Context) error {
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	for wait := s.pauseLeft(); wait > 0 && retry.Sleep(ctx, wait); {
		wait = s.pauseLeft()
	}
	err := s.limiter.Wait(ctx)
	if err != nil {
		<-s.slots
	}
	return err
}

func (s *subscription) pauseLeft() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Until(s.pausedUntil)
}

// call runs the handler. Throttled means that the failure was not the message's.
func (s *subscription) call(ctx context.Context, m transport.Message) transport.Outcome {
	defer func() { <-s.slots }()
	if s.NeedsConnection {
		// Before the timeout starts, or a queue for connections would use it up.
		reserved, release, err := s.relay.Store.ReserveUserTx(ctx)
		if err != nil {
			return transport.Outcome{Status: transport.Throttled, Err: err}
		}
		defer release()
		ctx = reserved
	}
	_, err := retry.Guard(ctx, s.Timeout, func(ctx context.Context) (string, error) {
		// The handler gets a copy, since m is what is parked if it fails.
		if err := s.telemetry.Process(ctx, fanout.Clone(m), s.Handle); err != nil {
			return err.Error(), err // a nil pointer in an error panics here, under the guard
		}
		return "", nil
	})
	var storeErr *core.StoreError
	switch {
	case err == nil:
		s.resume()
		return transport.Outcome{Status: transport.Confirmed}
	case errors.Is(err, retry.ErrPermanent):
		return transport.Outcome{Status: transport.Invalid, Err: err}
	case ctx.Err() != nil:
		return transport.Outcome{Status: transport.Throttled, Err: err}
	case errors.Is(err, retry.ErrUnavailable), errors.As(err, &storeErr), s.relay.Store.IsUnwritable(err), s.databaseIsDown(ctx):
		s.pause(err)
		return transport.Outcome{Status: transport.Throttled, Err: err}
	}
	return transport.Outcome{Status: transport.Refused, Err: err}
}

// databaseIsDown explains a handler's error, which may be any driver's.
func (s *subscription) databaseIsDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout+5*time.Second)
	defer cancel()
	_, err := s.relay.Store.Now(ctx)
	return err != nil
}

func (s *subscription) pause(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); now.After(s.pausedUntil) {
		s.pauses++
		s.pausedUntil = now.Add(s.outageBackoff().Delay(s.pauses))
		if retry.Noteworthy(s.pauses) {
			s.warn("the subscription is paused; its messages wait, and lose no attempts", cause)
		}
	}
}

func (s *subscription) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pauses = 0
}

// outageBackoff paces the tries while a broker, the database or what the
// handler needs is down.
func (s *subscription) outageBackoff() retry.Policy {
	longest := min(s.Retry.Max, 5*s.Retry.Min, 5*time.Second)
	return retry.Policy{Min: max(min(s.Retry.Min/10, longest), time.Millisecond), Max: max(longest, time.Millisecond)}
}

func (s *subscription) warn(what string, err error) {
	s.relay.Logger.Warn(what, "subscriber", s.Subscriber, "topic", s.Topic, "error", err)
}

// persist runs database work until it succeeds, and reports false if ctx ended first.
func (s *subscription) persist(ctx context.Context, work func(context.Context) error) bool {
	for failures := 1; ctx.Err() == nil; failures++ {
		try, cancel := context.WithTimeout(ctx, time.Minute)
		err := work(try)
		cancel()
		if err == nil {
			return true
		}
		if ctx.Err() == nil && retry.Noteworthy(failures) {
			s.warn("the database failed; the deliveries in hand wait for it", err)
		}
		retry.Sleep(ctx, s.outageBackoff().Delay(failures))
	}
	return false
}
