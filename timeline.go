package surety

import (
	"cmp"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// TimelineEvent is one thing that happened to a message, a transaction or a route.
type TimelineEvent struct {
	At time.Time `json:"at"`
	// Service is the source of the installation in which it happened.
	Service string `json:"service,omitempty"`
	// Kind is "message", "route", "saga", "tcc" or "xa".
	Kind string `json:"kind"`
	// Event is, for a message, "enqueued", "received", "failed", "died",
	// "delivered", "handled", "retried", "discarded", "cancelled" or "replayed";
	// for a route, "paused" or "resumed"; for a transaction, as in its log.
	Event string `json:"event"`
	// Name is the message's topic, or the transaction's or route's name.
	Name          string `json:"name"`
	ID            string `json:"id"`
	Key           string `json:"key,omitempty"`
	CorrelationID string `json:"correlation_id,omitempty"`
	Route         string `json:"route,omitempty"`
	Subscriber    string `json:"subscriber,omitempty"`
	Step          string `json:"step,omitempty"`
	Attempt       int    `json:"attempt,omitempty"`
	// Detail is the error, or the operator's reason, and By is the operator.
	Detail string `json:"detail,omitempty"`
	By     string `json:"by,omitempty"`
	// Message or Txn is the handle of what it happened to, where that is stored.
	Message string `json:"message,omitempty"`
	Txn     int64  `json:"txn,omitempty"`
}

const maxTimeline = 1000

func messageEvent(listed *store.Listed, event string, at int64) TimelineEvent {
	m := publicMessage(listed)
	return TimelineEvent{
		At: store.Time(at), Kind: "message", Event: event, Name: m.Topic, ID: m.ID, Key: m.Key, CorrelationID: m.CorrelationID,
		Route: m.Route, Subscriber: m.Subscriber,
	}
}

func historyEvent(e *store.Event) TimelineEvent {
	event := messageEvent(&e.Listed, string(e.State), e.UpdatedAt)
	event.Detail, event.By = cmp.Or(e.Error, e.Reason), e.By
	switch event.Event {
	case "paused", "resumed":
		event.Kind, event.Name = "route", e.Route
	case "failed", "died", "delivered", "handled":
		event.Attempt = e.Attempts
	}
	return event
}
