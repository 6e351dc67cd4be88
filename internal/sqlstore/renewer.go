package sqlstore

import (
	"context"
	"errors"
	"sync"
	"time"
)

// noRenewingSession is the largest pool that has no connection to keep for renewals.
const noRenewingSession = 2

// renewingSession is the one connection on which all the engines that share a pool
// renew their leases.
type renewingSession struct {
	// turn is held while a renewer uses the session.
	turn chan struct{}

	mu       sync.Mutex
	renewers int
	idle     Session
}

func (r *renewingSession) inUse() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.renewers > 0
}

func (r *renewingSession) takeIdle() (session Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	session, r.idle = r.idle, nil
	return session
}

func (r *renewingSession) keep(session Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.renewers == 0 { // the last one closed while it was borrowed
		session.Release()
		return
	}
	r.idle = session
}

// Renewer renews an engine's leases on a connection that its pool keeps for that,
// so that renewals do not wait behind other work.
type Renewer struct {
	Store  *Store
	shared *renewingSession
}

// NewRenewer returns a renewer, for one goroutine to use and close.
func (s *Store) NewRenewer() *Renewer {
	shared := &s.budget.renewing
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.renewers++
	return &Renewer{Store: s, shared: shared}
}

// Use runs fn on the renewing connection, or with nil for the pool.
func (r *Renewer) Use(ctx context.Context, fn func(Conn) error) error {
	s := r.Store
	// SQLite makes a renewal wait for its one write lock, so a kept connection would
	// not help.
	if size := s.Pool.MaxConns(); s.Dialect.SingleWriter || (size > 0 && size <= noRenewingSession) {
		return fn(nil)
	}
	// Another engine's renewal may hang on a lock in its own schema, and that
	// must not cost this engine its leases.
	patience := time.Second
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/4)
	}
	select {
	case r.shared.turn <- struct{}{}:
		defer func() { <-r.shared.turn }()
	case <-time.After(patience):
		return fn(nil)
	}
	session := r.shared.takeIdle()
	if session == nil {
		var err error
		if session, err = s.Pool.Session(ctx); err != nil {
			return err
		}
	}
	err := fn(session)
	if err != nil && !errors.Is(err, ErrFenced) {
		session.Discard()
	} else {
		r.shared.keep(session)
	}
	return err
}

// Close gives the connection back, if no other engine renews on it.
func (r *Renewer) Close() {
	shared := r.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	shared.renewers--
	if shared.renewers == 0 && shared.idle != nil {
		shared.idle.Release()
		shared.idle = nil
	}
}

// ErrFenced means that a write was refused because this process no longer holds
// the lease.
var ErrFenced = errors.New("the lease has passed to another process")

// ErrWentBack means that the database has lost commits that this process knows of.
var ErrWentBack = errors.New("the database has gone back in time, as after a failover or a restore")
