package simulate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/driver"
	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/handle"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/messaging/relay"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/test/torture/check"
)

// unevenRoutes has one engine lack a copy route that an earlier deploy has recorded.
func unevenRoutes(w *world) scene {
	const name = "audit"
	route := msgstore.Recorded{Name: name, Kind: msgstore.ConfiguredCopy, Topics: copies[name].Topics}
	_, err := msgstore.RecordRoutes(context.Background(), handle.Of(w.observer.Store()).SQL, []msgstore.Recorded{route})
	must(err)
	return scene{options: func(p *process, options *surety.EngineOptions) {
		if p.name == engineNames[0] {
			options.Routes = slices.DeleteFunc(options.Routes, func(r surety.Route) bool { return r.Name == name })
		}
	}}
}

// storedRoutes has new tenants add a route, and send a message in the same transaction.
func storedRoutes(w *world) scene {
	topics := []string{check.Webhook + ".*"}
	return scene{
		register: func(p *process) error {
			handle.Of(p.engine).Relay.Open = func(r msgstore.Recorded) (relay.Route, error) {
				return relay.Route{Transport: webhook{p, r.Name}, Concurrency: 4, Batch: 1, Timeout: callTimeout, Retry: retry.Policy(retries)}, nil
			}
			p.jobs = append(p.jobs, func(ctx context.Context, id string, dice *rand.Rand) error {
				tenant := "tenant " + id
				return p.db.InTx(ctx, func(ctx context.Context, tx *session) error {
					if err := msgstore.AddRoute(ctx, handle.Of(p.db.Store()).SQL, tx, msgstore.Recorded{Name: tenant, Tenant: tenant, Topics: topics}); err != nil {
						return err
					}
					return w.send(ctx, p.db, tx, surety.Message{ID: id, Topic: check.Webhook + ".placed", Tenant: tenant, Payload: payload(dice)})
				})
			})
			return nil
		},
		judge: func(e *check.Evidence) {
			e.Copies = maps.Clone(e.Copies)
			sent := slices.Clone(e.Sent)
			for _, loss := range e.Losses { // a route that was lost with its message may have had it
				sent = append(sent, loss.Sent...)
			}
			for _, m := range sent {
				if strings.HasPrefix(m.Tenant, "tenant ") {
					e.Copies[m.Tenant] = check.Copy{Topics: topics, Tenant: m.Tenant}
				}
			}
		},
	}
}

// backlog ends the storm with more rows of one tenant than the relay reads at once,
// and then another tenant's row that has the key of the last few.
func backlog(w *world) scene {
	const read, unread = 2000, 5
	messages := make([]surety.Message, read+unread+1)
	for i := range messages {
		// The keys end alike, and so are in one partition.
		messages[i] = surety.Message{ID: fmt.Sprint("backlog ", i), Topic: check.Webhook + ".placed", Key: fmt.Sprint(min(i/20, read/20), " of a backlog"), Tenant: "acme", Payload: []byte("{}")}
	}
	messages[read+unread].Tenant = "newcomer"
	time.AfterFunc(stormTime, func() {
		// The database may end this transaction too.
		for w.observer.InTx(context.Background(), func(ctx context.Context, tx *session) error { return w.send(ctx, w.observer, tx, messages...) }) != nil {
			time.Sleep(jobPause)
		}
	})
	return scene{}
}

// history keeps the history, which must then have every message that the webhook got.
func history(w *world) scene {
	return scene{
		options: func(_ *process, options *surety.EngineOptions) {
			options.NoHistory, options.Retention.History = false, surety.Forever
		},
		judge: func(e *check.Evidence) {
			recorded := map[string]bool{}
			for filter := (surety.MessageFilter{State: surety.MessageDelivered, Limit: 1000}); ; {
				page, err := w.observer.Store().Messages(context.Background(), filter)
				must(err)
				for _, m := range page.Messages {
					recorded[m.ID] = true
				}
				if filter.Page = page.Next; page.Next == "" {
					break
				}
			}
			for _, s := range e.Sent {
				waits := slices.ContainsFunc(e.Messages, func(m check.Standing) bool { return m.ID == s.ID })
				if s.Destination == check.Webhook && !waits && !recorded[s.ID] {
					w.broke("P2", "left the outbox with no trace in the history", "%q", s.ID)
				}
			}
		},
	}
}

// unevenRetention has one engine that is set to keep inbox rows for a short time.
// Both times are stored already, so neither is a new decision that replaces the other.
func unevenRetention(w *world) scene {
	const short = time.Second
	w.prepare(`INSERT INTO surety_retention VALUES ('inbox', ?), ('inbox', ?)`, short.Microseconds(), inboxWindow.Microseconds())
	return scene{options: func(p *process, options *surety.EngineOptions) {
		if p.name == engineNames[0] {
			options.Retention.Inbox = short
		}
	}}
}

var errEnded = errors.New("the process has ended")

// fatalHandler has the inbox's poison end each process that handles it.
func fatalHandler(w *world) scene {
	return scene{options: func(p *process, options *surety.EngineOptions) {
		options.HandlerMiddleware = append(options.HandlerMiddleware, func(ctx context.Context, m surety.Message, next func(context.Context, surety.Message) error) error {
			if refusedBy(m.ID) != inboxWork {
				return next(ctx, m)
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			if !p.ended {
				p.pause = jobPause
				p.end()
			}
			return errEnded
		})
	}}
}

// frozenHandler freezes one process in a handler's transaction, for longer than the
// work may take to end. The database ends only the transactions that Surety gives a limit.
func frozenHandler(w *world) scene {
	w.shop.idleLimit = 0
	var frozen atomic.Bool
	return scene{register: func(p *process) error {
		handle.Of(p.db.Store()).SQL.Dialect.Bound = func(b sqlstore.Bound) driver.TxSetup { return driver.TxSetup{First: b.Limit.String()} }
		p.began = func(tx *transaction, setup driver.TxSetup) {
			limit, err := time.ParseDuration(setup.First)
			if err != nil { // it is the application's own
				return
			}
			time.AfterFunc(limit, func() { w.shop.rollBack(tx) })
			if time.Since(w.start) > stormTime/2 && !frozen.Swap(true) {
				w.mu.Lock()
				defer w.mu.Unlock()
				p.frozenUntil = time.Now().Add(settleTime + time.Minute)
			}
		}
		return nil
	}}
}
