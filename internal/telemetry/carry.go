package telemetry

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/surety-tx/surety/internal/store"
)

// headers are a message's, whose writer may have spelled a name in any case.
type headers map[string]string

func (h headers) Get(name string) string {
	for written, value := range h {
		if strings.EqualFold(written, name) {
			return value
		}
	}
	return ""
}

func (h headers) Set(name, value string) { h[name] = value }
func (h headers) Keys() []string         { return slices.Collect(maps.Keys(h)) }

func (h headers) traced() bool { return h.Get("traceparent") != "" }

// extract continues the trace that the headers carry, if any.
func (h headers) extract(ctx context.Context) context.Context {
	return propagation.TraceContext{}.Extract(ctx, h)
}

// with returns a copy that carries ctx's trace.
func (h headers) with(ctx context.Context) headers {
	carrying := make(headers, len(h)+1)
	maps.Copy(carrying, h)
	propagation.TraceContext{}.Inject(ctx, carrying)
	return carrying
}

// Detach takes ctx out of its trace, so that an engine's work does not all join
// the span under which the engine was started.
func Detach(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

// Creation is the spans of the messages that one call enqueues.
type Creation []trace.Span

// Create makes messages carry ctx's trace. Each gets a span from the provider of
// ctx's own, so a writer needs no setting. A message keeps a traceparent that it
// has, and goes without one rather than past the limit on its headers.
func Create(ctx context.Context, messages []store.NewMessage) (spans Creation) {
	parent := trace.SpanFromContext(ctx)
	if !parent.SpanContext().IsValid() {
		return nil
	}
	tracer := tracerOf(parent.TracerProvider())
	for i := range messages {
		m := &messages[i]
		var h headers
		if m.Headers != "" && (json.Unmarshal([]byte(m.Headers), &h) != nil || h.traced()) {
			continue
		}
		ctx, span := tracer.Start(ctx, "create", trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(
			semconv.MessagingSystemNameKey.String("surety"), semconv.MessagingOperationName("create"), semconv.MessagingOperationTypeCreate))
		identify(span, m.Topic, m.ID, m.CorrelationID)
		if text, err := json.Marshal(h.with(ctx)); err == nil && len(text) <= store.MaxHeaders {
			m.Headers = string(text)
		}
		spans = append(spans, span)
	}
	return spans
}

// End takes the result of writing the messages.
func (c Creation) End(ctx context.Context, err error) {
	for _, span := range c {
		end(span, errorType(ctx, err))
	}
}
