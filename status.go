package surety

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// Status is how an installation is doing.
type Status struct {
	Outbox Backlog `json:"outbox"`
	// Inbox is the received messages that had to wait, of all Subscribers.
	Inbox        Backlog            `json:"inbox"`
	Transactions TxnStatus          `json:"transactions"`
	Routes       []RouteStatus      `json:"routes"`
	Subscribers  []SubscriberStatus `json:"subscribers"`
	Engines      []EngineStatus     `json:"engines"`
	Source       string             `json:"source"`
	// Now is the database's time.
	Now time.Time `json:"now"`
}

// Backlog counts messages that have not gone yet.
type Backlog struct {
	// Pending are due and not dead.
	Pending              int     `json:"pending"`
	Dead                 int     `json:"dead"`
	OldestPendingSeconds float64 `json:"oldest_pending_seconds"`
	// Delayed are not due yet, and so not pending.
	Delayed int `json:"delayed"`
	// Retrying, Blocked and Unrouted are among the pending; see [MessageState].
	Retrying int `json:"retrying"`
	Blocked  int `json:"blocked"`
	Unrouted int `json:"unrouted"`
	// Capped means that counting stopped at the oldest 100,000 messages of some
	// state, so that the numbers may be too low.
	Capped bool `json:"capped,omitempty"`
}

// RouteStatus is a route, over all live engines.
type RouteStatus struct {
	Name string `json:"name"`
	// Backlog is the messages that a relay has set aside for it. A message that
	// no relay has come to yet is on no route.
	Backlog
	// Engines is how many live engines have it.
	Engines  int `json:"engines"`
	InFlight int `json:"in_flight"`
	// Down means that an engine's circuit breaker is open.
	Down bool `json:"down"`
	// Error is the last failure that an engine saw.
	Error    string    `json:"error,omitempty"`
	Paused   bool      `json:"paused"`
	PausedAt time.Time `json:"paused_at,omitzero"`
}

// SubscriberStatus is a subscriber that runs, or has messages waiting.
type SubscriberStatus struct {
	Name string `json:"name"`
	Backlog
	// Engines is how many live engines have it.
	Engines int `json:"engines"`
}

// EngineStatus is a live [Engine], as of its last renewal of its leases.
type EngineStatus struct {
	ID        string    `json:"id"`
	Host      string    `json:"host"`
	PID       int       `json:"pid"`
	StartedAt time.Time `json:"started_at"`
	// Lanes names its kinds of work for people to read, such as "outbox" and
	// "inbox:billing".
	Lanes  []string      `json:"lanes"`
	Routes []RouteHealth `json:"routes"`
}

// RouteHealth is how a route is doing in one engine.
type RouteHealth struct {
	Route    string `json:"route"`
	Down     bool   `json:"down"`
	InFlight int    `json:"in_flight"`
	Error    string `json:"error,omitempty"`
}

const maxCount = 100_000

// Status reads a bounded number of rows, whatever the backlog.
func (s *Store) Status(ctx context.Context) (Status, error) { return s.status(ctx, maxCount) }

func (s *Store) status(ctx context.Context, limit int) (status Status, err error) {
	meta, err := s.inner().Check(ctx)
	if err != nil {
		return status, err
	}
	status.Source = meta.Source
	counts, capped, err := s.inner().CountMessages(ctx, limit)
	if err != nil {
		return status, err
	}
	pauses, err := s.inner().Pauses(ctx)
	if err != nil {
		return status, err
	}
	if status.Engines, err = s.engines(ctx); err != nil {
		return status, err
	}
	if status.Transactions, err = s.txnStatus(ctx); err != nil {
		return status, err
	}
	status.tally(counts, capped, pauses)
	status.Now, err = s.inner().Now(ctx)
	return status, err
}

func (status *Status) tally(counts []store.Count, capped bool, pauses map[string]int64) {
	routes, subscribers := byName[RouteStatus]{}, byName[SubscriberStatus]{}
	for _, c := range counts {
		if c.Lane != store.Outbox {
			status.Inbox.add(c, capped)
			subscribers.get(store.Subscriber(c.Lane)).add(c, capped)
		} else if status.Outbox.add(c, capped); c.Route != "" {
			routes.get(c.Route).add(c, capped)
		}
	}
	for name, at := range pauses {
		r := routes.get(name)
		r.Paused, r.PausedAt = true, store.Time(at)
	}
	for _, engine := range status.Engines {
		for _, health := range engine.Routes {
			r := routes.get(health.Route)
			r.Engines, r.InFlight, r.Down, r.Error = r.Engines+1, r.InFlight+health.InFlight, r.Down || health.Down, cmp.Or(r.Error, health.Error)
		}
		for _, lane := range engine.Lanes {
			if name := store.Subscriber(lane); name != "" {
				subscribers.get(name).Engines++
			}
		}
	}
	status.Routes = routes.sorted(func(r *RouteStatus, name string) { r.Name = name })
	status.Subscribers = subscribers.sorted(func(s *SubscriberStatus, name string) { s.Name = name })
}

type byName[T any] map[string]*T

func (m byName[T]) get(name string) *T {
	if m[name] == nil {
		m[name] = new(T)
	}
	return m[name]
}

func (m byName[T]) sorted(setName func(*T, string)) []T {
	list := make([]T, 0, len(m))
	for _, name := range slices.Sorted(maps.Keys(m)) {
		setName(m[name], name)
		list = append(list, *m[name])
	}
	return list
}

func (b *Backlog) add(c store.Count, capped bool) {
	b.Capped = capped
	switch c.State {
	case store.Dead:
		b.Dead += c.Rows
		return
	case store.Delayed:
		b.Delayed += c.Rows
		return
	case store.Blocked:
		b.Blocked += c.Rows
		return
	case store.Retry:
		b.Retrying += c.Rows
	case store.Unrouted:
		b.Unrouted += c.Rows
	default:
	}
	b.Pending, b.OldestPendingSeconds = b.Pending+c.Rows, max(b.OldestPendingSeconds, c.Oldest.Seconds())
}

func (s *Store) engines(ctx context.Context) ([]EngineStatus, error) {
	members, _, err := s.inner().Members(ctx)
	engines := make([]EngineStatus, len(members))
	for i, m := range members {
		info := struct {
			Host    string
			PID     int
			Started time.Time
			Routes  []RouteHealth
		}{Routes: []RouteHealth{}}
		var lanes map[string]any
		// Another version's engine may say things differently, and is still alive.
		_, _ = json.Unmarshal([]byte(m.Info), &info), json.Unmarshal([]byte(m.Lanes), &lanes)
		engines[i] = EngineStatus{
			ID: m.ID, Host: info.Host, PID: info.PID, StartedAt: info.Started, Routes: info.Routes,
			Lanes: append([]string{}, slices.Sorted(maps.Keys(lanes))...),
		}
	}
	return engines, err
}
