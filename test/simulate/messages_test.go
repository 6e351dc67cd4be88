package simulate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/test/torture/check"
)

// No table that records an effect has a unique key, so none hides a repeat.
const businessTables = `
	CREATE TABLE pairs (id, step);
	CREATE TABLE chains (id, step);
	CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, okey TEXT, payload BLOB);
	CREATE TABLE sent (id, destination, topic, tenant, okey, digest, at, delay);
	CREATE TABLE received (id, source, destination, topic, tenant, okey, digest, stamp, at, began);
	CREATE TABLE started (id, kind, doomed, at);
	CREATE TABLE effects (txn, step, phase, at);
	CREATE TABLE answers (txn, committed, at);
	CREATE TABLE ticks (at)`

func insert(ctx context.Context, tx *session, table string, values ...any) error {
	_, err := tx.Exec(ctx, "INSERT INTO "+table+" VALUES (?"+strings.Repeat(", ?", len(values)-1)+")", values...)
	return err
}

// copies are the routes that take copies. A topic is DESTINATION.EVENT.
var copies = map[string]check.Copy{
	"mirror": {Topics: []string{check.Webhook + ".*"}},
	"audit":  {Topics: []string{check.Webhook + ".paid"}},
}

// poison begins the id and the key of a message that the destination after it always refuses.
const poison = "poison "

func refusedBy(id string) string {
	destination, found := strings.CutPrefix(id, poison)
	if !found {
		return ""
	}
	return destination
}

// destinations are those of the first routes.
func (w *world) destinations() []string {
	names := slices.Sorted(maps.Keys(w.brokers))
	if w.does(relayWork) {
		names = append(names, check.Webhook)
	}
	return names
}

func (p *process) routes() (routes []surety.Route) {
	for _, name := range p.world.destinations() {
		route := surety.Route{Name: name, Topics: []string{name + ".*"}, Timeout: callTimeout, Transport: brokerClient{p, p.world.brokers[name]}}
		if name != check.Webhook {
			routes = append(routes, route)
			continue
		}
		route.Transport = webhook{p, name}
		if p.world.does(limitsWork) {
			route.Rate, route.Concurrency = limits[name].Rate, limits[name].Concurrency
		}
		routes = append(routes, route)
		for _, name := range slices.Sorted(maps.Keys(copies)) {
			routes = append(routes, surety.Route{Name: name, Topics: copies[name].Topics, Copy: true, Timeout: callTimeout, Transport: webhook{p, name}})
		}
	}
	return routes
}

// order enqueues a few messages in a transaction, and sometimes rolls back. Keys are
// few, so that each has messages waiting when a fault strikes.
func (p *process) order(ctx context.Context, id string, dice *rand.Rand) error {
	w := p.world
	destination := anyOf(dice, w.destinations()...)
	messages := make([]surety.Message, anyOf(dice, 1, 1, 1, 2, 2, 3, 6))
	delayed := false
	for i := range messages {
		m := surety.Message{
			ID: fmt.Sprint(id, ".", i+1), Topic: destination + anyOf(dice, ".paid", ".placed"), Key: fmt.Sprint("key ", dice.IntN(6)),
			Tenant: anyOf(dice, "acme", "other", ""), Payload: payload(dice),
		}
		if dice.IntN(10) == 0 {
			m.Key, m.Delay = "", time.Duration(dice.IntN(3))*time.Second
		}
		messages[i], delayed = m, delayed || m.Delay > 0
	}
	return p.db.InTx(ctx, func(ctx context.Context, tx *session) error {
		if err := w.send(ctx, p.db, tx, messages...); err != nil {
			return err
		}
		// A delay that was set by a clock that is ahead ends that much later, as the manual says.
		if dice.IntN(10) == 0 || (delayed && w.wasAhead(tx.began, time.Now())) {
			return errPlanned
		}
		return nil
	})
}

func (w *world) wasAhead(from, to time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.jumps, func(j check.Jump) bool { return j.By > 0 && overlaps(j, from, to) })
}

// send enqueues messages, and records each as sent.
func (w *world) send(ctx context.Context, db *surety.DB[*session], tx *session, messages ...surety.Message) error {
	var values []any
	for _, m := range messages {
		destination, _, _ := strings.Cut(m.Topic, ".")
		values = append(values, m.ID, destination, m.Topic, m.Tenant, m.Key, digest(m.Payload), w.stamp().UnixNano(), int64(m.Delay))
	}
	const row = "(?, ?, ?, ?, ?, ?, ?, ?)"
	if _, err := tx.Exec(ctx, "INSERT INTO sent VALUES "+row+strings.Repeat(", "+row, len(messages)-1), values...); err != nil {
		return err
	}
	return db.Enqueue(ctx, tx, messages...)
}

// sendPoison sends each destination a message that it refuses, and one behind it.
// The other destinations that match the two must get both.
func (w *world) sendPoison() {
	var messages []surety.Message
	add := func(first, refusing string) {
		m := surety.Message{ID: poison + refusing, Key: poison + refusing, Topic: first + ".paid", Payload: []byte("{}")}
		behind := m
		behind.ID = "behind " + m.ID
		messages = append(messages, m, behind)
	}
	for _, name := range w.destinations() {
		add(name, name)
	}
	if w.does(relayWork) {
		add(check.Webhook, "audit")
	}
	w.sendUnharmed(messages)
}

// sendInCalm sends messages that must arrive once, since no fault befalls them.
func (w *world) sendInCalm() {
	var messages []surety.Message
	for i := range 6 {
		messages = append(messages, surety.Message{ID: fmt.Sprint("calm ", i), Key: fmt.Sprint("key ", i), Topic: check.Webhook + ".paid", Payload: []byte("{}")})
	}
	time.Sleep(time.Millisecond)
	w.sendUnharmed(messages)
}

func (w *world) sendUnharmed(messages []surety.Message) {
	if len(messages) > 0 {
		must(w.observer.InTx(context.Background(), func(ctx context.Context, tx *session) error { return w.send(ctx, w.observer, tx, messages...) }))
	}
}

// payload is any bytes, or JSON that a parser would change, and sometimes too large
// for the relay to keep in memory.
func payload(dice *rand.Rand) []byte {
	data := make([]byte, anyOf(dice, 0, 8, 8, 8, 30, 30, 30, 30, 30, 5<<10))
	for i := range data {
		data[i] = byte(dice.Uint32())
	}
	if dice.IntN(2) == 0 {
		return fmt.Appendf(nil, `{"z": 9007199254740993,  "a":"é\u0000\\%x"} `, data)
	}
	return data
}

func digest(payload []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(payload)) }

func (p *process) subscribe() error {
	s := p.db.Inbox(inboxWork, p.handle)
	s.Timeout, s.Prefetch = leaseTime, 16
	if p.world.does(limitsWork) {
		s.Rate, s.Concurrency = limits[inboxWork].Rate, limits[inboxWork].Concurrency
		s.Middleware = append(s.Middleware, p.meteredHandler)
	}
	return p.engine.Subscribe(brokerClient{p, p.world.brokers[inboxWork]}, inboxWork+".*", s)
}

func (p *process) subscribeToBatches() error {
	s := p.db.InboxBatch(batchWork, func(ctx context.Context, tx *session, batch []surety.Message) error {
		for _, m := range batch {
			if err := p.handle(ctx, tx, m); err != nil {
				return err
			}
		}
		if len(batch) > 1 {
			p.world.saw("batches of several messages", 1)
		}
		return nil
	})
	s.Timeout, s.BatchSize = leaseTime, 5
	return p.engine.Subscribe(brokerClient{p, p.world.brokers[batchWork]}, batchWork+".*", s)
}

// handle sometimes fails after it has written, but only a message's first calls.
func (p *process) handle(ctx context.Context, tx *session, m surety.Message) error {
	destination, _, _ := strings.Cut(m.Topic, ".")
	if refusedBy(m.ID) == destination {
		return fmt.Errorf("%w: poison", surety.ErrPermanent)
	}
	err := insert(ctx, tx, "received", m.ID, m.Source, destination, m.Topic, m.Tenant, m.Key, digest(m.Payload),
		m.Time.UnixNano(), p.world.stamp().UnixNano(), tx.began.UnixNano())
	if dice, n := p.world.next("handling of " + m.ID); err == nil && n <= 3 && dice.IntN(8) == 0 {
		return errPlanned
	}
	return err
}
