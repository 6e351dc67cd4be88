package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/engine/core"
	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/txn/txnstore"
)

// freeLosses is how often a local step may lose its connection or commit, while
// the database is up, without using up an attempt. There is a limit because the
// step itself may be the cause.
const freeLosses = 10

// stepLocal makes a local call and stores its transition in one transaction.
func (r *run) stepLocal(ctx context.Context, call Call) (transition, error) {
	runner, ok := r.runner.(LocalRunner)
	if !ok {
		return r.step(ctx, newResult(call, nil, fmt.Errorf("%w: a %s has no local steps", ErrUnrunnable, r.txn.Kind)))
	}
	var next transition
	// lost means that the connection or the commit failed, and not the step.
	var called, lost bool
	tx := &localTx{run: r, runner: runner}
	inTx := func(ctx context.Context) error {
		ctx, abandon := context.WithCancel(core.ForStep(ctx, r.txn.Kind, r.txn.Name, r.txn.ID, call.Timeout))
		defer abandon()
		return runner.InTx(ctx, r.txn, call, func(ctx context.Context, c sqlstore.Conn, do CallFunc) (err error) {
			called, tx.conn = true, c
			if next, err = tx.call(ctx, r.txn, call, do); errors.Is(err, retry.ErrTimeout) {
				abandon() // the step may still be using the connection
			} else if ctx.Err() == nil {
				lost = err == nil || (!errors.Is(err, retry.ErrPermanent) && !r.store.Answers(ctx, c))
			}
			return err
		})
	}
	var err error
	notCalled := r.watched(ctx, r.txn, call, r.reserveConnection, func(ctx context.Context) {
		err = r.aroundWrite(ctx, func() error { return inTx(ctx) })
	})
	if notCalled != nil {
		return r.step(ctx, notCalled)
	}
	if err == nil {
		r.stored(next.txn)
		return next, nil
	}
	// The commit may have happened. If so the step's Turn has moved on, and the
	// failure is not applied.
	outages, rev := r.txn.Steps[call.Step].Outages, r.txn.Rev
	wasDown, reloadErr := r.reload(ctx)
	if reloadErr != nil {
		return transition{}, reloadErr
	}
	res := newResult(call, nil, err)
	switch {
	case tx.hasty && (tx.calls > 1 || res.outcome != unrunnable):
		r.apart, res = true, nil
	case res.mayHaveActed: // no rollback has undone it
	case tx.sawAbort != "" && r.txn.Rev == rev: // the rollback has undone it, so it was the step's own
		res = newResult(call, nil, fmt.Errorf("%w: the step aborted its own %s: %s", retry.ErrPermanent, r.txn.Kind, tx.sawAbort))
	case errors.Is(err, errNotSaved):
		res = nil
	case core.IsConflict(r.store, err):
		res.outcome, res.after = outage, storePause(outages+1)
	case res.outcome == failed && (!called || wasDown || core.IsOutage(r.store, err) || (lost && outages < freeLosses)):
		res.outcome = outage
	}
	return r.step(ctx, res)
}

// localTx is the transaction of one local call, and of those that it takes along.
type localTx struct {
	*run
	runner LocalRunner
	conn   sqlstore.Conn
	calls  int
	// hasty means that a failure may be due to a short cut, and says nothing of a step.
	hasty bool
	// sawAbort is the reason of an abort that kept the transition from being saved.
	sawAbort string
}

// call makes a call for the state t, which is the stored one or follows from the calls
// before it, and returns the transition that it has written.
func (tx *localTx) call(ctx context.Context, t *Txn, call Call, do CallFunc) (next transition, err error) {
	tx.calls++
	start := time.Now()
	res, err := tx.perform(ctx, t, call, do)
	shares := false
	if tx.canShare(t, call) {
		shares = err == nil && time.Since(start) < quickStep && core.Share(ctx)
		tx.lane.trust.record(call, shares)
	}
	if err != nil {
		return next, err
	}
	if next, err = tx.plan(t, res); err != nil {
		return next, err
	}
	if tx.calls > 1 {
		next.txn.log = append(slices.Clip(t.log), next.txn.log...)
	}
	if !shares || tx.calls == maxShared || !tx.takesAlong(next) {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		return tx.save(ctx, next, res)
	}
	tx.hasty = true
	t, call = next.txn, next.calls[0]
	call.Timeout = min(call.Timeout, sharedTimeout)
	err = tx.runner.InTx(core.Join(ctx), t, call, func(ctx context.Context, _ sqlstore.Conn, do CallFunc) (err error) {
		next, err = tx.call(ctx, t, call, do)
		return err
	})
	return next, err
}

func (tx *localTx) perform(ctx context.Context, t *Txn, call Call, do CallFunc) (*result, error) {
	change, err := tx.guarded(ctx, t, call, do)
	if err != nil || change == nil {
		return newResult(call, nil, nil), err
	}
	// Apply the change before the commit, so that the step's writes are rolled back if
	// its result cannot be stored.
	data, err := change(t.Data)
	return newResult(call, func([]byte) ([]byte, error) { return data, nil }, nil), err
}

// save stores the transition in the calls' own transaction. If the row has changed
// meanwhile in a way that does not affect a lone call, such as by a signal, it saves
// on top of that change, so the call need not run again.
func (tx *localTx) save(ctx context.Context, next transition, res *result) (transition, error) {
	for from := tx.txn; tx.leased(); {
		w, err := next.txn.write(from, tx.token)
		if err != nil {
			return next, err
		}
		if !tx.apart && len(tx.hooks) == 0 && from == tx.txn && from.expectsNoNews() {
			if template, args := txnstore.MustSaveTxn(tx.store, w); template != "" && core.AtCommit(ctx, template, args...) {
				tx.hasty = true
				return next, nil
			}
		}
		if saved, err := txnstore.SaveTxn(ctx, tx.store, tx.conn, w); err != nil || saved {
			return next, err
		}
		row, found, err := txnstore.LockTxn(ctx, tx.store, tx.conn, from.Seq)
		if err != nil {
			return next, err
		}
		fresh := Decode(row)
		if !found || tx.calls > 1 || !fresh.follows(from) || fresh.Rev == from.Rev || !fresh.stillWants(res, from) {
			if found && fresh.Undoing && !from.Undoing {
				tx.sawAbort = cmp.Or(fresh.Reason, "no reason")
			}
			break
		}
		from = fresh
		if next, err = tx.plan(from, res); err != nil {
			return next, err
		}
	}
	return transition{}, errNotSaved
}

// stillWants reports whether a call that was made for an earlier state counts in t.
func (t *Txn) stillWants(res *result, earlier *Txn) bool {
	switch {
	case t.Finished() || t.Halt != "" || !slices.Equal(t.Data, earlier.Data):
		return false
	case earlier.Flow != nil:
		return t.Flow != nil && t.Flow.Stamp == earlier.Flow.Stamp && t.Undoing == earlier.Undoing
	}
	return t.Undoing == res.Undo && t.Steps[res.Step].wants(res)
}
