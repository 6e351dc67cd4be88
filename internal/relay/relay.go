// Package relay delivers one lane's messages: the outbox's to their routes, or
// a subscriber's parked ones to its handlers.
//
// A message's way reads in four files. pump.go reads rows into the window and
// writes back what became of them. window.go lines them up by key and route.
// send.go sends the first of each line. outcome.go decides what an outcome means.
//
// Three invariants keep a key in order across crashes and handovers:
//
//  1. A line has one message in flight, and the next starts after its confirm.
//  2. A group's parked rows come before all of its unconfirmed outbox rows. So a
//     row is parked if its group has parked rows, and takes its line with it.
//  3. The first parked row of a group has a due time, unless it is dead or
//     behind a row with no route. Each settlement restores this.
package relay

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/telemetry"
	"github.com/surety-tx/surety/transport"
)

// Route is a destination and its rules, with the defaults filled in.
type Route struct {
	Name string
	// Topics are patterns, in which * stands for any run of characters.
	Topics    []string
	Transport transport.Transport
	// Concurrency is the most messages in flight, and Batch the most in one call.
	Concurrency, Batch int
	// Rate is the most messages a second, or 0.
	Rate    float64
	Timeout time.Duration
	Retry   retry.Policy
	// Skip lets a key go on past its dead letter.
	Skip bool
}

// Relay works on one lane.
type Relay struct {
	Store *store.Store
	// Lane is [store.Outbox], or a subscriber's. A subscriber's rows name their
	// route themselves, and are all parked.
	Lane      string
	Routes    []Route
	History   bool
	Logger    *slog.Logger
	Telemetry *telemetry.Telemetry

	pump atomic.Pointer[pump]
}

// LeaseLane returns the relay as leased work.
func (r *Relay) LeaseLane() lease.Lane {
	// Route names are left out: processes that differ only in those can do the same work.
	var topics []string
	for _, route := range r.Routes {
		topics = append(topics, route.Topics...)
	}
	abilities, _ := json.Marshal(topics) // strings always encode
	return lease.Lane{Name: r.Lane, Abilities: string(abilities), Work: func(ctx context.Context, l *lease.Lease) {
		p := newPump(r, l)
		r.pump.Store(p)
		p.run(ctx)
	}}
}

// Death is a message that has just been stored as a dead letter. Its payload
// may be missing.
type Death struct {
	Lane, Route string
	store.Message
	Attempts int
	Error    string
}

// Died announces a dead letter.
func (r *Relay) Died(d Death) {
	r.Logger.Error("a message is now a dead letter", "lane", d.Lane, "route", d.Route,
		"id", d.ID, "topic", d.Topic, "key", d.Key, "attempts", d.Attempts, "error", d.Error)
	r.Telemetry.Died(telemetry.Death{
		ID: d.ID, Source: d.Source, Topic: d.Topic, Key: d.Key, CorrelationID: d.CorrelationID,
		Route: d.Route, Subscriber: store.Subscriber(d.Lane), Attempts: d.Attempts, Error: d.Error,
	})
}

// Health is how a route is doing in this process.
type Health struct {
	Route string `json:"route"`
	// Down says that the circuit breaker is open.
	Down     bool   `json:"down"`
	Paused   bool   `json:"paused"`
	InFlight int    `json:"in_flight"`
	Error    string `json:"error,omitempty"`
}

// Health reports on each route.
func (r *Relay) Health() []Health {
	health := make([]Health, len(r.Routes))
	for i, route := range r.Routes {
		health[i].Route = route.Name
	}
	if p := r.pump.Load(); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		for i, rt := range p.window.routes {
			health[i] = Health{Route: rt.Name, Down: rt.breaker.Open(), Paused: rt.paused, InFlight: rt.flying, Error: store.Clip(rt.lastError, 300)}
		}
	}
	return health
}

// matches reports whether a topic fits a pattern.
func matches(pattern, topic string) bool {
	prefix, rest, wild := strings.Cut(pattern, "*")
	topic, ok := strings.CutPrefix(topic, prefix)
	if !ok || !wild {
		return ok && topic == ""
	}
	for {
		var part string
		if part, rest, wild = strings.Cut(rest, "*"); !wild {
			return strings.HasSuffix(topic, part)
		}
		if _, topic, ok = strings.Cut(topic, part); !ok {
			return false
		}
	}
}
