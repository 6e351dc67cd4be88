package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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

func (t *Txn) atRest() bool { return t.Finished() || t.State == Stuck }

// Wait returns the transaction once it has finished or is stuck. It outlasts a
// database that goes down meanwhile. The result is shared: do not change it.
func Wait(ctx context.Context, s *store.Store, key Key) (*Txn, error) {
	h := hubOf(s)
	ended, expected, stop := h.watch(key)
	defer stop()
	if !expected {
		t, err := Read(ctx, s, key)
		if err != nil || t.atRest() {
			return t, err
		}
		expected = h.holder(t.Lane, key) != nil
	}
	return poll(ctx, s, key, ended, expected)
}

// Run is [Start] and [Wait] for a transaction that needs none of the caller's.
// Those that start at the same time share a commit.
func Run(ctx context.Context, s *store.Store, t *Txn) (*Txn, error) {
	if err := t.prepare(ctx); err != nil {
		return nil, err
	}
	h := hubOf(s)
	ended, _, stop := h.watch(t.TxnKey)
	defer stop()
	started, err := h.starts.do(ctx, t.clone(), len(t.Data)+len(t.Txn.Progress))
	if err != nil && ctx.Err() == nil {
		started, err = Start(ctx, s, nil, t)
	}
	switch {
	case err != nil:
		return nil, err
	case !started:
		return Wait(ctx, s, t.TxnKey)
	}
	return poll(ctx, s, t.TxnKey, ended, h.holder(t.Lane, t.TxnKey) != nil)
}

// startTogether inserts rows. Those that this process is to run are stored with
// their first calls, and handed to their lane: that saves a read and a write.
func (h *hub) startTogether(ctx context.Context, txns []*Txn) ([]bool, error) {
	ctx, cancel := context.WithTimeout(store.WithoutLimit(ctx), startPatience)
	defer cancel()
	rows, holders := make([]*store.Txn, len(txns)), make([]*lane, len(txns))
	for i, t := range txns {
		rows[i] = &t.Txn
		if l := h.holder(t.Lane, t.TxnKey); l != nil && h.store.InsertReturnsTxns() && l.reserve(t.TxnKey) {
			holders[i] = l
			t.claimFirstCalls()
		}
	}
	inserted, err := h.store.InsertTxns(ctx, rows)
	for i, t := range txns {
		if holders[i] == nil || !holders[i].adopt(t, err == nil && inserted[i]) {
			wake(h.store, t.Lane)
		}
	}
	return inserted, err
}

func (t *Txn) claimFirstCalls() {
	for i := range t.Steps {
		if s := &t.Steps[i]; s.Type == Remote && s.Phase == Pending && len(s.After) == 0 && s.Due == 0 && !t.undecided() {
			s.Phase = Calling
		}
	}
	if slices.ContainsFunc(t.Steps, func(s Step) bool { return s.Phase == Calling }) {
		t.Txn.Progress, _ = json.Marshal(&t.Progress) // prepare has encoded it
	}
}

// poll begins late where this process will announce the result itself.
func poll(ctx context.Context, s *store.Store, key Key, ended <-chan *Txn, local bool) (*Txn, error) {
	pause := firstResultPoll
	if local {
		pause = lastResultPoll
	}
	for ; ; pause = min(pause*3/2, lastResultPoll) {
		select {
		case t := <-ended:
			return t, nil
		case <-ctx.Done():
			return nil, explainWait(ctx, s, key)
		case <-time.After(pause):
		}
		if t, err := Read(ctx, s, key); errors.Is(err, ErrNotFound) || (err == nil && t.atRest()) {
			return t, err
		}
	}
}

// explainWait returns ctx's error, and says so if a wait timed out for a
// transaction that nothing runs.
func explainWait(ctx context.Context, s *store.Store, key Key) error {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ctx.Err()
	}
	look, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if t, err := Read(look, s, key); err == nil && !t.Finished() {
		if attended, err := Attended(look, s); err == nil && !attended[t.Lane] {
			return fmt.Errorf("%w: no running engine has %s %q, version %d: register it with an engine, and run that", ctx.Err(), t.Kind, t.Name, t.Version)
		}
	}
	return ctx.Err()
}
