package simulate

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/surety-tx/surety/internal/handle"
	"github.com/surety-tx/surety/test/torture/check"
)

// lostStart has the database lose all that the engines wrote as they first started.
func lostStart(w *world) scene {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.loseTail(time.Now(), leaseTime)
	return scene{}
}

// lostLease has the database forget that A took the outbox, which B then takes. Before
// A hears of that, it tries to park a message, and B gets the next one of that key.
func lostLease(w *world) scene {
	const lost, heard = leaseTime, leaseTime * 2
	w.prepare(`DELETE FROM surety_outbox`) // a dead letter would have B look for parked rows
	w.prepare(`DELETE FROM sent`)
	lostStart(w)
	send := func(p *process, id string, at time.Duration) {
		time.AfterFunc(at, func() {
			m := placed(id, poison)
			_ = p.db.InTx(p.life, func(ctx context.Context, tx *session) error { return w.send(ctx, p.db, tx, m) }) // the tables say what came of it
		})
	}
	return scene{register: func(p *process) error {
		p.jobs = nil // numbers that are given out again would tell A
		switch p.name {
		case "A":
			p.refuses = func(statement string) error {
				if age := time.Since(w.start); age > lost && age < heard && strings.Contains(statement, "beats") { // its renewals, and its list of members
					return errCut
				}
				return nil
			}
			send(p, poison+check.Webhook, lost+leaseTime*4/10)
		case "B":
			p.frozenUntil = w.start.Add(lost)
			send(p, "behind the poison", lost+leaseTime*6/10)
		default:
			p.frozenUntil = w.start.Add(heard)
		}
		return nil
	}}
}

// shortTails has the database lose its last commits about once a second. As a rule
// too few are lost for a lease's renewal to be among them.
func shortTails(w *world) scene {
	w.rollsBack = false // tails must not overlap
	go func() {
		dice := w.dice("short tails", 0)
		for time.Since(w.start) < stormTime-leaseTime {
			time.Sleep(between(dice, leaseTime/4, leaseTime*3/4))
			w.mu.Lock()
			w.loseTail(time.Now(), between(dice, leaseTime/50, leaseTime/8))
			w.mu.Unlock()
		}
	}()
	return scene{}
}

// unansweredCommits loses the answers to some commits, and then the commits that follow
// each. So the database keeps a first try, and loses the second.
func unansweredCommits(w *world) scene {
	dice := w.dice("unanswered commits", 0)
	return loseTailsAfter(w, func(tx *transaction) bool { return len(tx.writes) > 0 && dice.IntN(50) == 0 })
}

// loseTailsAfter calls chosen under the world's lock.
func loseTailsAfter(w *world, chosen func(*transaction) bool) scene {
	w.rollsBack = false // tails must not overlap
	dice := w.dice("tails after commits", 0)
	return scene{register: func(p *process) error {
		p.committed = func(tx *transaction) error {
			w.mu.Lock()
			defer w.mu.Unlock()
			now, n := time.Now(), len(w.losses)
			if w.calm || (n > 0 && !now.After(w.losses[n-1].To)) || !chosen(tx) {
				return nil
			}
			w.loseTail(now, between(dice, 5*w.latency, 20*w.latency))
			return errNoAnswer
		}
		return nil
	}}
}

var errReadOnly = errors.New("the server is read-only")

// switchover leaves every pool with connections that take no writes, until it is reset.
func switchover(w *world) scene {
	return scene{register: func(p *process) error {
		var stale atomic.Bool
		if wait := stormTime/2 - time.Since(w.start); wait > 0 {
			time.AfterFunc(wait, func() { stale.Store(true) })
		}
		p.reset = func() { stale.Store(false) }
		p.refuses = func(statement string) error {
			if stale.Load() && isWrite(statement) {
				return errReadOnly
			}
			return nil
		}
		dialect := handle.Of(p.db.Store()).SQL.Dialect
		dialect.IsReadOnly = func(err error) bool { return errors.Is(err, errReadOnly) }
		dialect.IsUnwritable = dialect.IsReadOnly
		return nil
	}}
}
