package main

import (
	"context"
	crand "crypto/rand"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/torture/plan"
)

// keys are few, so that each has messages waiting when a fault strikes.
const keys = 6

// order enqueues up to three messages in a transaction, and sometimes rolls back.
func (w *worker) order(ctx context.Context) error {
	destination := w.anyDestination()
	id := crand.Text()
	// A careless collation takes these for one id.
	ids := []string{id + "a", id + "A", id + "a "}[:1+rand.N(3)]
	m := surety.Message{Key: fmt.Sprint("key ", rand.N(keys))}
	if oneIn(10) {
		m = surety.Message{Delay: time.Duration(rand.N(3)) * time.Second}
	}
	return w.home.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := w.home.send(ctx, tx, destination, m, ids...); err != nil {
			return err
		}
		if w.home.linger(); oneIn(10) {
			return errPlanned
		}
		return nil
	})
}

// anyDestination favours the first, the webhook, whose log shows most.
func (w *worker) anyDestination() string {
	return w.Destinations[max(0, rand.N(len(w.Destinations)+1)-1)].Name
}

// sendPoison sends each destination a message that it refuses, and one behind it.
func (w *worker) sendPoison(ctx context.Context) error {
	return w.home.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		for _, d := range w.Destinations {
			if err := w.home.send(ctx, tx, d.Name, surety.Message{Key: plan.Poison}, plan.Poison+crand.Text(), crand.Text()); err != nil {
				return err
			}
		}
		return nil
	})
}

// send enqueues a message like m for each id, and records it as sent.
func (db *database) send(ctx context.Context, tx *sql.Tx, destination string, m surety.Message, ids ...string) (err error) {
	var number int
	if m.Key != "" {
		if number, err = db.count(ctx, tx, destination+" "+m.Key, len(ids)); err != nil {
			return err
		}
	}
	for i, id := range ids {
		m.Topic, m.ID, m.Payload = db.site+"."+destination, id, payload()
		err := db.insert(ctx, tx, "sent", id, destination, m.Key, digest(m.Payload), number+i+1, time.Now().UnixMicro(), int64(m.Delay))
		if err != nil {
			return err
		}
		if err := db.Enqueue(ctx, tx, m); err != nil {
			return err
		}
	}
	return nil
}

// payload is any bytes, or JSON that a parser would change, and sometimes large.
func payload() []byte {
	size := rand.N(200)
	if oneIn(20) {
		size += 8 << 10
	}
	data := make([]byte, size)
	_, _ = crand.Read(data) // it never fails
	if oneIn(2) {
		return fmt.Appendf(nil, `{"z": 9007199254740993,  "a":"é\u0000\\%x"} `, data)
	}
	return data
}

func digest(payload []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(payload)) }

func subscriber(topic string) string { return "ledger-" + strings.ReplaceAll(topic, ".", "-") }

func (w *worker) subscribe() error {
	for topic, source := range w.sources {
		if err := w.engine.Subscribe(source, topic, w.home.Inbox(subscriber(topic), w.handle)); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) handle(ctx context.Context, tx *sql.Tx, m surety.Message) error {
	if strings.HasPrefix(m.ID, plan.Poison) {
		return fmt.Errorf("%w: poison", surety.ErrPermanent)
	}
	_, destination, _ := strings.Cut(m.Topic, ".")
	err := w.home.insert(ctx, tx, "received (id, source, destination, okey, digest, stamp, at)",
		m.ID, m.Source, destination, m.Key, digest(m.Payload), m.Time.UnixMicro(), time.Now().UnixMicro())
	if w.home.linger(); err == nil && oneIn(15) {
		return errPlanned
	}
	return err
}
