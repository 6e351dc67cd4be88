package telemetry

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/surety-tx/surety/internal/store"
)

// Call is one attempt at a step or branch.
type Call struct {
	Txn  *store.Txn
	Step string
	// Phase is such as "action" or "cancel".
	Phase   string
	Attempt int
	// Unfinished reports whether an error only says that the work goes on.
	Unfinished func(error) bool
}

// Step measures and traces do, which makes the call.
func (t *Telemetry) Step(ctx context.Context, call Call, do func(context.Context) error) error {
	txn, step := call.Txn, call.Step
	if txn.Name == "" {
		step = "" // with no definition, its caller chose the names
	}
	l := newLabels(keyKind.String(txn.Kind), keyName.String(txn.Name), keyStep.String(step), keyPhase.String(call.Phase))
	result, start := panicked, time.Now()
	if t.tracer != nil {
		var span trace.Span
		name := strings.Join(strings.Fields(txn.Kind+" "+txn.Name+" "+step+" "+call.Phase), " ")
		ctx, span = t.tracer.Start(ctx, name, trace.WithAttributes(l.list...), trace.WithAttributes(
			keyStep.String(call.Step), keyID.String(txn.ID), keyAttempt.Int(call.Attempt), semconv.MessagingMessageConversationID(txn.CorrelationID)))
		defer func() { end(span, result) }()
	}
	defer func() { t.stepTime.Record(ctx, time.Since(start).Seconds(), l.failed(result).record...) }()
	err := do(ctx)
	if result = errorType(ctx, err); call.Unfinished(err) {
		result = ""
	}
	return err
}

// Finished counts a transaction that has reached its final state.
func (t *Telemetry) Finished(txn *store.Txn) {
	if t.on {
		t.finished.Add(context.Background(), 1, metric.WithAttributes(keyKind.String(txn.Kind), keyName.String(txn.Name), keyState.String(txn.State)))
	}
}
