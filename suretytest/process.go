package suretytest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// retryWait is long enough that only the kit's clock ends it.
	retryWait = 5 * time.Second
	// exploredAttempts keeps a step's outage short. Replays depend on it.
	exploredAttempts = 3
	// endlessLease outlasts any pause, such as a debugger's.
	endlessLease = 100 * 365 * 24 * time.Hour
	// everyHandler lets all the messages that are due reach the gate.
	everyHandler = 1 << 16
)

var errCrashed = errors.New("the process crashed")

// process is one life of the engine, which ends with a stop or a crash.
type process struct {
	*world
	gate
	engine *surety.Engine
	// txnLanes and inboxLanes are what it works on.
	txnLanes, inboxLanes []string
	streams              map[*subscription]stream

	// life ends when the scheduler stops the engine, and crashed asks it to.
	life     context.Context //nolint:containedctx // a process is one run
	kill     context.CancelFunc
	crashed  chan struct{}
	runError error
	// request is the one under way, and tried counts the Tries of each transaction.
	request *request
	tried   map[int64]int
}

func (w *world) start() (*process, error) {
	steady := func(attempts int) surety.RetryPolicy {
		return surety.RetryPolicy{MaxAttempts: attempts, Min: retryWait, Max: retryWait}
	}
	policy := steady(0)
	if w.plot != nil {
		policy = steady(exploredAttempts)
	}
	engine, err := surety.NewEngine((*surety.Store)(w.store), surety.EngineOptions{
		Routes: []surety.Route{{Transport: w.broker}}, Retry: policy,
		Lease: endlessLease, ShutdownTimeout: time.Nanosecond, MaxConnections: 3, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	p := &process{
		world: w, engine: engine, gate: gate{changed: make(chan struct{}, 1), over: make(chan struct{})},
		streams: map[*subscription]stream{}, crashed: make(chan struct{}, 1), tried: map[int64]int{},
	}
	for _, register := range w.registrations {
		if err := register(engine); err != nil {
			return nil, err
		}
	}
	for i, sub := range w.broker.subscriptions {
		s := sub.Subscriber
		s.Retry, s.Concurrency, s.Rate = steady(cmp.Or(s.Retry.MaxAttempts, retry.Default().MaxAttempts)), everyHandler, 0
		if s.Handle != nil {
			s.Handle = func(ctx context.Context, m surety.Message) error { return p.handle(ctx, i, m) }
		}
		p.streams[sub], p.inboxLanes = make(stream, 1), append(p.inboxLanes, store.InboxLane(s.Name))
		if err := engine.Subscribe(p.streams[sub], sub.topic, s); err != nil {
			return nil, err
		}
	}
	e := executor.Of((*core.Engine)(engine))
	p.txnLanes = e.Steady(retryWait)
	e.AddHooks(executor.Hooks{Call: p.call, Write: p.write, Saved: p.saved})

	p.life, p.kill = context.WithCancel(core.WithCommitHook(w.t.Context(), p.commit))
	go func() {
		defer close(p.over)
		p.runError = engine.Run(p.life)
	}()
	return p, nil
}

// stop ends the process where it stands: what waits at the gate never happens.
func (p *process) stop() error {
	p.kill()
	<-p.over
	abandoned := p.abandonRequest()
	p.broker.reclaim()
	p.broker.takeIn()
	// An engine that could not give up its leases would keep them for ever.
	members, _, err := p.store.Members(p.t.Context())
	for _, m := range members {
		err = errors.Join(err, p.store.Leave(p.t.Context(), m.ID))
	}
	return errors.Join(p.runError, abandoned, err)
}

// crash asks the scheduler to stop the process, and waits for that, so that the
// caller does nothing more.
func (p *process) crash(ctx context.Context) error {
	signal(p.crashed)
	select {
	case <-ctx.Done():
	case <-p.over:
	}
	return errCrashed
}

// wake has the engine look for work now, instead of at its next poll.
func (p *process) wake() {
	p.store.Wake(store.Outbox)
	p.store.Wake(store.ParkedNews(store.Outbox))
	for _, lane := range p.inboxLanes {
		p.store.Wake(store.ParkedNews(lane))
	}
	for _, lane := range p.txnLanes {
		p.store.Wake(lane)
	}
}
