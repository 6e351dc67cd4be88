package executor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

const (
	// A result that another process produces is polled for.
	firstResultPoll = 25 * time.Millisecond
	lastResultPoll  = time.Second
	// startPatience is how long starts wait together for one whose id an open
	// transaction holds.
	startPatience = time.Second
	writeTimeout  = 30 * time.Second
)

// hub is what the callers and engines of one store share in a process.
type hub struct {
	starts batcher[*store.Txn]

	mu      sync.Mutex
	waiters map[Key][]chan *Txn
	// held are the partitions that this process runs, by lane.
	held map[string]store.Parts
}

func hubOf(s *store.Store) *hub {
	return store.TxnShared(s, func() *hub {
		h := &hub{waiters: map[Key][]chan *Txn{}, held: map[string]store.Parts{}}
		h.starts.write = func(ctx context.Context, txns []*store.Txn) ([]bool, error) {
			ctx, cancel := context.WithTimeout(store.WithoutLimit(ctx), startPatience)
			defer cancel()
			inserted, err := s.InsertTxns(ctx, txns)
			for i, t := range txns {
				if i == 0 || t.Lane != txns[i-1].Lane {
					wake(s, t.Lane)
				}
			}
			return inserted, err
		}
		return h
	})
}

func (h *hub) watch(key Key) (ended <-chan *Txn, stop func()) {
	c := make(chan *Txn, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiters[key] = append(h.waiters[key], c)
	return c, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.waiters[key] = slices.DeleteFunc(h.waiters[key], func(other chan *Txn) bool { return other == c }); len(h.waiters[key]) == 0 {
			delete(h.waiters, key)
		}
	}
}

func (h *hub) announce(t *Txn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.waiters[t.TxnKey] {
		select {
		case c <- t:
		default:
		}
	}
}

func (h *hub) hold(lane string, parts store.Parts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held[lane] = parts
}

// firstPoll is late where this process will produce the result itself.
func (h *hub) firstPoll(lane string, part int) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held[lane].Has(part) {
		return lastResultPoll
	}
	return firstResultPoll
}

func (t *Txn) atRest() bool { return t.Finished() || t.State == Stuck }

// Wait returns the transaction once it has finished or is stuck. It outlasts a
// database that goes down meanwhile. The result is shared: do not change it.
func Wait(ctx context.Context, s *store.Store, key Key) (*Txn, error) {
	ended, stop := hubOf(s).watch(key)
	defer stop()
	t, err := Read(ctx, s, key)
	if err != nil || t.atRest() {
		return t, err
	}
	return poll(ctx, s, t, ended)
}

// Run is [Start] and [Wait] for a transaction that needs none of the caller's.
// Those that start at the same time share a commit.
func Run(ctx context.Context, s *store.Store, t *Txn) (*Txn, error) {
	if err := t.prepare(ctx); err != nil {
		return nil, err
	}
	h := hubOf(s)
	ended, stop := h.watch(t.TxnKey)
	defer stop()
	started, err := h.starts.do(ctx, &t.Txn, len(t.Data)+len(t.Txn.Progress))
	if err != nil && ctx.Err() == nil {
		started, err = Start(ctx, s, nil, t)
	}
	switch {
	case err != nil:
		return nil, err
	case !started:
		return Wait(ctx, s, t.TxnKey)
	}
	return poll(ctx, s, t, ended)
}

func poll(ctx context.Context, s *store.Store, t *Txn, ended <-chan *Txn) (*Txn, error) {
	key := t.TxnKey
	for pause := hubOf(s).firstPoll(t.Lane, s.PartOf(key.ID)); ; pause = min(pause*3/2, lastResultPoll) {
		select {
		case t := <-ended:
			return t, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
		if t, err := Read(ctx, s, key); errors.Is(err, ErrNotFound) || (err == nil && t.atRest()) {
			return t, err
		}
	}
}
