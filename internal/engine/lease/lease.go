// Package lease shares work among engines. A lane is one kind of work, such as the
// outbox, one subscriber's retries or one saga. Its rows are split by key into
// partitions, and a lease gives one engine a partition.
//
// An engine is a member for as long as it renews one row. The others watch that
// row, and expel a member that has stopped. Every member computes the same
// shares from the list of members, takes what is its own once it is free, and
// hands over the rest when its worker has settled it.
package lease

import (
	"context"
	"sync"

	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/wake"
)

// Work does a lane's work on the partitions that the lease gives it. It is
// started afresh for each membership, and returns soon after ctx ends: the
// leases are lost then, or the engine has stopped.
//
// A graceful stop needs no code of its own: [Lease.Parts] then reports all
// partitions as leaving.
type Work func(ctx context.Context, l *Lease)

// Lease is a worker's view of the partitions that this process holds in a lane.
type Lease struct {
	lane    string
	term    *term
	changed chan struct{}
	stamp   stamp

	mu              sync.Mutex
	active, leaving sqlstore.Parts
	tokens          map[int]int64
	// released are tokens that the keeper has yet to give up in the database.
	released map[int]int64
}

// Parts returns the partitions to work on, and those to start nothing more on
// and to [Lease.Release] once what is in flight has been settled.
func (l *Lease) Parts() (active, leaving sqlstore.Parts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.active, l.leaving
}

// Changed is signalled when Parts has a new answer.
func (l *Lease) Changed() <-chan struct{} { return l.changed }

// Release hands over those of the partitions that are leaving.
func (l *Lease) Release(parts sqlstore.Parts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	parts &= l.leaving
	if parts == 0 {
		return
	}
	l.leaving &^= parts
	for part := range parts.All() {
		l.released[part] = l.tokens[part]
		delete(l.tokens, part)
	}
	wake.Signal(l.term.released)
}

// Fence returns what a write to the given partitions needs, to prove in the
// database that this process still holds them.
func (l *Lease) Fence(parts sqlstore.Parts) Fence {
	l.mu.Lock()
	defer l.mu.Unlock()
	fence := Fence{Lane: l.lane, Parts: parts}
	for part := range parts.All() {
		fence.TokenSum += l.tokens[part]
	}
	return fence
}

// Valid reports whether the leases still hold by this process's clock. Ask
// before a call to the outside: a process that was frozen may get there before
// its context has ended.
func (l *Lease) Valid() bool { return l.term.valid() }

// Lost ends the membership. A worker calls it on [sqlstore.ErrFenced].
func (l *Lease) Lost() { l.term.end(sqlstore.ErrFenced) }

// want sorts the held partitions into active and leaving, and returns the
// wanted ones that are not held.
func (l *Lease) want(wanted sqlstore.Parts) (missing sqlstore.Parts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.active | l.leaving
	if active := held & wanted; active != l.active {
		l.active, l.leaving = active, held&^wanted
		wake.Signal(l.changed)
	}
	return wanted &^ held
}

func (l *Lease) gain(gain Gain) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.active |= gain.Parts
	for part := range gain.Parts.All() {
		l.tokens[part] = gain.Token
		wake.Signal(l.changed)
	}
}

// disown has a lease that the database shows as ours given up, unless it is held.
func (l *Lease) disown(part int, token int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, held := l.tokens[part]; !held {
		l.released[part] = token
	}
}

// flush gives up in the database what the worker has released.
func (l *Lease) flush(ctx context.Context, s *sqlstore.Store) error {
	l.mu.Lock()
	released := l.released
	l.released = map[int]int64{}
	l.mu.Unlock()
	if len(released) == 0 {
		return nil
	}
	err := release(ctx, s, l.lane, released)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		for part, token := range released {
			l.released[part] = max(token, l.released[part])
		}
	}
	return err
}
