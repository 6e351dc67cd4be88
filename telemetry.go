package surety

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/surety-tx/surety/internal/telemetry"
)

// Telemetry says whom an [Engine] tells of its work. The zero value is nobody.
// A message's trace context is passed on in any case.
type Telemetry struct {
	// TracerProvider gets a span for each send, handler call and step. For the
	// global one, pass otel.GetTracerProvider().
	TracerProvider trace.TracerProvider
	// MeterProvider gets the metrics. Each of its collections reads
	// [Store.Status] once, from [NewEngine] until [Engine.Run] returns.
	MeterProvider metric.MeterProvider

	// MessageDied and TxnStuck are called in the process that has just stored a
	// dead letter or a stuck transaction. Each gets one event at a time, apart
	// from the engine's work, and 30 seconds for it; a panic is logged. An event
	// is lost in a crash, or if 1,024 are waiting, so also alert on the metrics.
	MessageDied func(context.Context, DeadLetter)
	TxnStuck    func(context.Context, StuckTxn)
}

// DeadLetter is a message that has just died. [Store.Messages] has the rest of it.
type DeadLetter struct {
	// Source is empty for this installation's own.
	ID, Source, Topic, Key, CorrelationID string
	// Route is set if it was being sent, and Subscriber if it was received.
	Route, Subscriber string
	Attempts          int
	// Error is its last failure.
	Error string
}

// StuckTxn is a saga, TCC or XA transaction that has just got stuck. Its fields
// are those of [Txn].
type StuckTxn struct {
	Kind, Name, ID, CorrelationID string
	Error                         string
}

func (t Telemetry) open(logger *slog.Logger) (*telemetry.Telemetry, error) {
	config := telemetry.Config{Tracers: t.TracerProvider, Meters: t.MeterProvider, Logger: logger}
	if t.MessageDied != nil {
		config.OnDeath = func(ctx context.Context, d telemetry.Death) { t.MessageDied(ctx, DeadLetter(d)) }
	}
	if t.TxnStuck != nil {
		config.OnStuck = func(ctx context.Context, s telemetry.Stuck) { t.TxnStuck(ctx, StuckTxn(s)) }
	}
	return telemetry.New(config)
}

// snapshot is the status, for the gauges.
func (s *Store) snapshot(ctx context.Context) (telemetry.Snapshot, error) {
	status, err := s.Status(ctx)
	txns := status.Transactions
	snapshot := telemetry.Snapshot{
		Source: status.Source, Engines: len(status.Engines), Capped: status.Outbox.Capped || status.Inbox.Capped || txns.Capped,
		Outbox: status.Outbox.gauges(), Subscribers: map[string]telemetry.Backlog{},
		Running: txns.Running, Stuck: txns.Stuck, Unattended: txns.Unattended,
		OldestRunningSeconds: txns.OldestRunningSeconds, InDoubtSeconds: txns.OldestInDoubtSeconds,
	}
	for _, r := range status.Routes {
		snapshot.Routes = append(snapshot.Routes, telemetry.Route{Name: r.Name, Backlog: r.gauges(), InFlight: r.InFlight, Down: r.Down, Paused: r.Paused})
	}
	for _, subscriber := range status.Subscribers {
		snapshot.Subscribers[subscriber.Name] = subscriber.gauges()
	}
	return snapshot, err
}

func (b Backlog) gauges() telemetry.Backlog {
	return telemetry.Backlog{OldestSeconds: b.OldestPendingSeconds, ByState: map[string]int{
		string(MessagePending): b.Pending, string(MessageRetrying): b.Retrying, string(MessageBlocked): b.Blocked,
		string(MessageUnrouted): b.Unrouted, string(MessageDelayed): b.Delayed, string(MessageDead): b.Dead,
	}}
}
