package simulate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/handle"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/test/torture/check"
)

func TestOrderHoldsThoughAFailoverUndoesAParking(t *testing.T) {
	expectPromisesHold(t, 4, relayWork, "unanswered-parking")
	expectPromisesHold(t, 2, relayWork, "buried-parking")
	expectPromisesHold(t, 2, relayWork, "inherited-parking")
}

// unansweredParking is [unansweredCommits] for those that park rows. The second try parks further ones.
func unansweredParking(w *world) scene {
	return loseTailsAfter(w, func(tx *transaction) bool {
		return slices.ContainsFunc(tx.writes, func(s statement) bool { return nameOf(s.text) == "INSERT surety_parked" })
	})
}

// buriedParking has the database lose a parking that lies far behind the relay's scan,
// and then take the next message of that key.
func buriedParking(w *world) scene {
	const sent, failover, followed = 13 * time.Second, 15 * time.Second, 16500 * time.Millisecond
	messages := []surety.Message{placed(poison+check.Webhook, poison)}
	for i := range 300 {
		messages = append(messages, placed(fmt.Sprint("passing ", i), ""))
	}
	time.AfterFunc(sent, func() {
		w.sendUnharmed(messages)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.loseTail(time.Now(), failover-sent)
	})
	// The others stay delivered, as if the first had waited long for its answer.
	time.AfterFunc(failover+time.Microsecond, func() { w.prepare(`DELETE FROM surety_outbox WHERE id LIKE 'passing %'`) })
	time.AfterFunc(followed, func() { w.sendUnharmed([]surety.Message{placed("behind the poison", poison)}) })
	return unnoticedFailover(w, nil)
}

// inheritedParking has the database lose a former relay's parking, just as the next
// relay asks whether a message must wait behind it.
func inheritedParking(w *world) scene {
	const failover = 3 * time.Second
	s := unnoticedFailover(w, func(statement string) error {
		if strings.HasPrefix(statement, "SELECT k FROM") {
			time.Sleep(time.Until(w.start.Add(failover + time.Millisecond)))
		}
		return nil
	})
	w.sendUnharmed([]surety.Message{placed(poison+check.Webhook, poison), placed("behind the poison", poison)})
	w.mu.Lock()
	w.loseTail(time.Now(), failover)
	w.mu.Unlock()
	ctx, store := context.Background(), handle.Of(w.observer.Store()).SQL
	first, err := msgstore.Scan(ctx, store, nil, store.AllParts(), msgstore.Floor{}, nil, 1)
	must(err)
	must(msgstore.Settle(ctx, store, msgstore.Settlement{Changes: map[msgstore.Change][]sqlstore.Ref{
		{Op: msgstore.Park, Route: check.Webhook, State: msgstore.Queued}: {first[0].Ref},
	}}))
	return s
}

// unnoticedFailover is a world with no other work or fault, whose engines renew their leases only every six seconds.
func unnoticedFailover(w *world, refuses func(statement string) error) scene {
	w.calm = true
	w.prepare(`DELETE FROM surety_outbox`) // a dead letter would have the relay look for parked rows
	w.prepare(`DELETE FROM sent`)
	return scene{
		options: func(_ *process, options *surety.EngineOptions) { options.Lease = 30 * time.Second },
		register: func(p *process) error {
			p.jobs, p.refuses = nil, refuses
			return nil
		},
	}
}

func placed(id, key string) surety.Message {
	return surety.Message{ID: id, Key: key, Topic: check.Webhook + ".placed", Payload: []byte("{}")}
}
