package surety

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/surety-tx/surety/internal/inbox"
	"github.com/surety-tx/surety/internal/offload"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// Subscriber is a named handler and its limits. [DB.Inbox] makes one whose
// effect happens once; change its fields before [Engine.Subscribe].
type Subscriber struct {
	// Name is its consumer group at the broker. The name given to [DB.Inbox] is
	// also its key in the inbox, so each subscriber needs a call of its own and a
	// name that never changes. Each gets every message. Up to 200 bytes.
	Name string
	// Handle is called at least once for each message, concurrently for
	// different keys and in order for one. An error, a panic or a timeout is
	// retried, and ends as a dead letter; see also [ErrPermanent] and
	// [ErrUnavailable]. A consumer or HTTP handler of your own may call it too.
	Handle func(ctx context.Context, m Message) error
	// MessageID finds the id of a plain message, one that is no CloudEvent. By
	// default it is the broker's message id, if it has such a field. A message
	// with no id is a dead letter.
	MessageID func(m Message) string

	// Concurrency is the most calls at once, for each topic in this process. The
	// default is 16.
	Concurrency int
	// Rate is the most calls a second, likewise. The default is no limit.
	Rate float64
	// Prefetch is the most deliveries in hand. The default is 256.
	Prefetch int
	// Timeout bounds one call, not counting its wait for one of the engine's
	// connections. The default is 30 seconds.
	Timeout time.Duration
	// Retry overrides fields of [EngineOptions.Retry].
	Retry RetryPolicy
	// OnDead says what a dead letter means for its key. The default is [Block].
	OnDead DeadPolicy

	// txIn, if not nil, is where every call of Handle begins a transaction.
	txIn *store.Store
}

// Subscribe has the engine bring a topic's messages from source to a subscriber.
// Call it before [Engine.Run]. The engine's database keeps the messages that fail.
func (e *Engine) Subscribe(source transport.Source, topic string, s Subscriber) error {
	config := inbox.Config{
		Subscription: transport.Subscription{Subscriber: s.Name, Topic: topic, Prefetch: cmp.Or(s.Prefetch, max(256, s.Concurrency))},
		Source:       source, Concurrency: cmp.Or(s.Concurrency, 16), Rate: s.Rate, Timeout: cmp.Or(s.Timeout, defaultTimeout),
		Retry: retry.Policy(s.Retry).Or(e.core().Config().Retry), Skip: s.OnDead == Skip,
		NeedsConnection: s.txIn == e.core().Config().Store,
		Handle:          func(ctx context.Context, m transport.Message) error { return s.Handle(ctx, received(m)) },
	}
	config.Handle = offload.Fetching(e.core().Config().Store, config.Handle)
	if s.MessageID != nil {
		config.FindID = func(m transport.Message) string { return s.MessageID(received(m)) }
	}
	err := cmp.Or(s.check(source, topic), config.Retry.Check())
	if err == nil {
		err = inbox.Add(e.core(), config)
	}
	if err != nil {
		return fmt.Errorf("subscriber %q of topic %q: %w", store.Clip(s.Name, 60), store.Clip(topic, 60), err)
	}
	return nil
}

func (s Subscriber) check(source transport.Source, topic string) error {
	switch {
	case source == nil:
		return errors.New("it has no source: give it one from a package under transport")
	case s.Name == "" || s.Handle == nil:
		return errors.New("it needs a Name and a Handle function: make it with db.Inbox")
	case topic == "" || strings.Contains(topic, "*"):
		return errors.New("a subscription takes one topic, not a pattern: subscribe to each")
	case s.Concurrency < 0 || s.Prefetch < 0 || s.Rate < 0 || math.IsNaN(s.Rate):
		return errors.New("its concurrency, prefetch or rate is negative: use a positive one, or none")
	}
	return cmp.Or(s.OnDead.check(), retry.CheckDuration("its timeout", s.Timeout), store.CheckText("its name", s.Name, store.MaxName), store.CheckText("the topic", topic, store.MaxName))
}

func received(m transport.Message) Message {
	return Message{
		Topic: m.Topic, Key: m.Key, Payload: m.Payload, ContentType: m.ContentType, ID: m.ID, Type: m.Type,
		Headers: m.Headers, CorrelationID: m.CorrelationID, Source: m.Source, Time: m.Time,
	}
}
