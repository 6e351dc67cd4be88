package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// freeLosses bounds the transactions that a step may lose at no cost while the
// database is up, since the step itself may be what breaks them.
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
	err := r.aroundWrite(ctx, func() error {
		ctx, abandon := context.WithCancel(ctx)
		defer abandon()
		return runner.InTx(ctx, r.txn, call, func(ctx context.Context, c store.Conn, do CallFunc) (err error) {
			called = true
			if next, err = r.callLocal(ctx, c, call, do); errors.Is(err, retry.ErrTimeout) {
				abandon() // the step may still be using the connection
			} else if ctx.Err() == nil {
				lost = err == nil || (!errors.Is(err, retry.ErrPermanent) && !r.store.Answers(ctx, c))
			}
			return err
		})
	})
	if err == nil {
		r.stored(next.txn)
		return next, nil
	}
	// The commit may have happened. If so the step's Turn has moved on, and the
	// failure is not applied.
	outages := r.txn.Steps[call.Step].Outages
	wasDown, reloadErr := r.reload(ctx)
	if reloadErr != nil {
		return transition{}, reloadErr
	}
	res := newResult(call, nil, err)
	switch {
	case errors.Is(err, errNotSaved):
		res = nil
	case r.store.IsConflict(err):
		res.outcome, res.after = outage, storePause(outages+1)
	case res.outcome == failed && (!called || wasDown || r.store.IsUnwritable(err) || (lost && outages < freeLosses)):
		res.outcome = outage
	}
	return r.step(ctx, res)
}

func (r *run) callLocal(ctx context.Context, c store.Conn, call Call, do CallFunc) (transition, error) {
	change, err := r.guarded(ctx, r.txn, call, do)
	if err != nil {
		return transition{}, err
	}
	// Applied here, so that a result that cannot be kept is rolled back.
	if change != nil {
		data, err := change(r.txn.Data)
		if err != nil {
			return transition{}, err
		}
		change = func([]byte) ([]byte, error) { return data, nil }
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return r.saveLocal(ctx, c, newResult(call, change, nil))
}

// saveLocal stores a local call's success in its transaction. A change that
// leaves the call wanted, such as a signal, does not cost it its work.
func (r *run) saveLocal(ctx context.Context, c store.Conn, res *result) (transition, error) {
	for from := r.txn; r.leased(); {
		next, err := r.plan(from, res)
		if err != nil {
			return next, err
		}
		w, err := next.txn.write(from, r.token)
		if err != nil {
			return next, err
		}
		if saved, err := r.store.SaveTxn(ctx, c, w); err != nil || saved {
			return next, err
		}
		fresh, err := read(ctx, r.store, c, from.TxnKey)
		if err != nil {
			return next, err
		}
		if fresh.Seq != from.Seq || fresh.Rev == from.Rev || fresh.Finished() || fresh.Halt != "" || fresh.Undoing != res.Undo ||
			fresh.Steps[res.Step].Turn != res.turn || !slices.Equal(fresh.Data, from.Data) {
			break
		}
		from = fresh
	}
	return transition{}, errNotSaved
}
