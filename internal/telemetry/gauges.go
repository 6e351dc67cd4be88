package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

// readTimeout is within Prometheus's default patience, so that a scrape tells
// of a database that hangs.
const readTimeout = 5 * time.Second

// Snapshot is what the database says of the whole installation.
type Snapshot struct {
	Source      string
	Engines     int
	Capped      bool
	Outbox      Backlog
	Routes      []Route
	Subscribers map[string]Backlog

	Running, Stuck, Unattended           int
	OldestRunningSeconds, InDoubtSeconds float64
}

// Backlog counts messages by state.
type Backlog struct {
	ByState       map[string]int
	OldestSeconds float64
}

// Route is a route's part of a [Snapshot].
type Route struct {
	Name string
	Backlog
	InFlight     int
	Down, Paused bool
}

type gauges struct {
	mu           sync.Mutex
	registration metric.Registration
	breakers     func() map[string]bool
	// source is the last one known, for a reading that fails.
	source string
}

// WatchBreakers has each collection ask which of the steps' breakers are open.
func (t *Telemetry) WatchBreakers(open func() map[string]bool) {
	t.gauges.mu.Lock()
	defer t.gauges.mu.Unlock()
	t.gauges.breakers = open
}

// Watch has each collection of metrics, and nothing else, call read, until Close.
func (t *Telemetry) Watch(read func(context.Context) (Snapshot, error)) error {
	var errs []error
	var all []metric.Observable
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := t.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	backlog := func(name, whose string) [2]metric.Float64ObservableGauge {
		return [...]metric.Float64ObservableGauge{
			gauge(name+".messages", "{message}", "Messages "+whose+", by state. Pending includes retrying, blocked and unrouted."),
			gauge(name+".oldest", "s", "Age of the oldest pending message "+whose+"."),
		}
	}
	var (
		up            = gauge("surety.database.up", "", "1 if the database gave the gauges of this collection.")
		capped        = gauge("surety.counts.capped", "", "1 if counting stopped early, so that gauges may be too low.")
		engines       = gauge("surety.engines", "{engine}", "Live engines.")
		outbox        = backlog("surety.outbox", "in the outbox")
		inbox         = backlog("surety.inbox", "that wait for a subscriber")
		route         = backlog("surety.route", "set aside for a route")
		inFlight      = gauge("surety.route.in_flight", "{message}", "Messages that are being sent.")
		routeDown     = gauge("surety.route.breaker.open", "", "1 if a route's circuit breaker is open in any engine.")
		paused        = gauge("surety.route.paused", "", "1 if an operator has paused a route.")
		stepDown      = gauge("surety.step.breaker.open", "", "1 if a step's circuit breaker is open in this process.")
		transactions  = gauge("surety.transactions", "{transaction}", "Unfinished transactions. The unattended are also among the running or stuck.")
		oldestRunning = gauge("surety.transactions.oldest", "s", "Age of the oldest running transaction.")
		inDoubt       = gauge("surety.transactions.in_doubt", "s", "Age of the oldest unfinished TCC or XA transaction.")
	)
	collect := func(ctx context.Context, o metric.Observer) error {
		s, breakers, ok := t.read(ctx, read)
		observe := func(g metric.Float64ObservableGauge, value float64, labels ...attribute.KeyValue) {
			o.ObserveFloat64(g, value, metric.WithAttributes(append(labels, keySource.String(s.Source))...))
		}
		observeBacklog := func(g [2]metric.Float64ObservableGauge, b Backlog, whose ...attribute.KeyValue) {
			for state, n := range b.ByState {
				observe(g[0], float64(n), append(whose, keyState.String(state))...)
			}
			observe(g[1], b.OldestSeconds, whose...)
		}
		for name, open := range breakers {
			observe(stepDown, flag(open), keyBreaker.String(name))
		}
		if observe(up, flag(ok)); !ok {
			return nil // an error could cost the collection its other metrics
		}
		observe(capped, flag(s.Capped))
		observe(engines, float64(s.Engines))
		observeBacklog(outbox, s.Outbox)
		for name, b := range s.Subscribers {
			observeBacklog(inbox, b, semconv.MessagingConsumerGroupName(name))
		}
		for _, r := range s.Routes {
			name := keyRoute.String(r.Name)
			observeBacklog(route, r.Backlog, name)
			observe(inFlight, float64(r.InFlight), name)
			observe(routeDown, flag(r.Down), name)
			observe(paused, flag(r.Paused), name)
		}
		observe(transactions, float64(s.Running), keyState.String("running"))
		observe(transactions, float64(s.Stuck), keyState.String("stuck"))
		observe(transactions, float64(s.Unattended), keyState.String("unattended"))
		observe(oldestRunning, s.OldestRunningSeconds)
		observe(inDoubt, s.InDoubtSeconds)
		return nil
	}
	err := errors.Join(errs...)
	if err == nil {
		t.gauges.registration, err = t.meter.RegisterCallback(collect, all...)
	}
	return err
}

func (t *Telemetry) read(ctx context.Context, read func(context.Context) (Snapshot, error)) (s Snapshot, breakers map[string]bool, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	s, err := read(ctx)
	if err != nil {
		t.logger.Warn("cannot read the database for the metrics", "error", err)
	}
	t.gauges.mu.Lock()
	defer t.gauges.mu.Unlock()
	if s.Source != "" {
		t.gauges.source = s.Source
	}
	if s.Source = t.gauges.source; t.gauges.breakers != nil {
		breakers = t.gauges.breakers()
	}
	return s, breakers, err == nil
}

func (t *Telemetry) stopGauges() {
	if r := t.gauges.registration; r != nil {
		if err := r.Unregister(); err != nil {
			t.logger.Warn("cannot stop the gauges", "error", err)
		}
	}
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
