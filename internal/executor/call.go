package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// Runner is what a kind adds to the executor. It must not change a transaction.
type Runner interface {
	// Check runs before each transition. An error leaves the transaction stuck.
	Check(t *Txn) error
	Rules(t *Txn, step int) Rules
	// Call makes a call that is not local. Besides [retry.ErrPermanent] (a
	// refusal) and [retry.ErrUnavailable], its error may wrap those below. Any
	// other is tried again by the step's rules.
	Call(ctx context.Context, t *Txn, call Call) (DataChange, error)
}

// LocalRunner is a [Runner] that has [Local] or [Command] steps.
type LocalRunner interface {
	// InTx runs body in a transaction, as [core.DB.InTx] does. The do that it
	// hands to body makes the call in that transaction.
	InTx(ctx context.Context, t *Txn, call Call, body func(ctx context.Context, c store.Conn, do CallFunc) error) error
}

// CallFunc makes a call.
type CallFunc func(context.Context) (DataChange, error)

// DataChange is what a call did to the row's Data, which a parallel step may
// have changed meanwhile. It is nil for nothing. It may run more than once.
type DataChange func(current []byte) ([]byte, error)

// Errors for a [Runner] to wrap.
var (
	// ErrSpoiled gives up on a call that may have had its effect.
	ErrSpoiled = errors.New("the step's result cannot be kept")
	// ErrUnrunnable leaves the transaction stuck, before the call had any effect.
	ErrUnrunnable = errors.New("cannot run")
	// ErrBadSignal drops the call's signal, and waits for another.
	ErrBadSignal = errors.New("the signal cannot be used")
)

// NotYet is the error of a call whose work goes on. It costs no attempt, does
// not count against the breaker, and is made again After.
type NotYet struct{ After time.Duration }

func (NotYet) Error() string { return "not finished yet" }

func (r *run) guarded(ctx context.Context, t *Txn, call Call, fn CallFunc) (DataChange, error) {
	return retry.Guard(ctx, call.Timeout, func(ctx context.Context) (change DataChange, err error) {
		do := func(ctx context.Context) (err error) {
			change, err = fn(ctx)
			return err
		}
		for _, h := range slices.Backward(r.hooks) {
			if inner := do; h.Call != nil {
				do = func(ctx context.Context) error { return h.Call(ctx, t, call, inner) }
			}
		}
		err = do(ctx)
		return change, err
	})
}

func newResult(call Call, change DataChange, err error) *result {
	if err == nil {
		return &result{Call: call, data: change}
	}
	res := &result{Call: call, outcome: failed, err: err.Error()}
	var notYet NotYet
	switch {
	case errors.Is(err, ErrUnrunnable):
		res.outcome = unrunnable
	case errors.Is(err, ErrBadSignal):
		res.outcome = badSignal
	case errors.Is(err, ErrSpoiled):
		res.outcome = spoiled
	case errors.Is(err, retry.ErrPermanent):
		res.outcome = refused
	case errors.As(err, &notYet):
		res.outcome, res.after = outage, notYet.After
	case errors.Is(err, retry.ErrUnavailable):
		res.outcome = outage
	}
	return res
}

func (r *run) callRemote(ctx context.Context, t *Txn, call Call) *result {
	var b *breaker
	if t.Steps[call.Step].Type == Remote {
		rules := r.rules(t, call.Step)
		b = r.breakers.get(rules.Breaker, call.Undo, rules.Retry)
	}
	start := time.Now()
	if cause, allowed := b.allow(start); !allowed {
		return &result{Call: call, outcome: heldBack, err: "the circuit breaker is open: " + cause}
	}
	change, err := r.guarded(ctx, t, call, func(ctx context.Context) (DataChange, error) { return r.runner.Call(ctx, t, call) })
	res := newResult(call, change, err)
	if ctx.Err() == nil {
		b.record(t.ID, start, res, err)
	}
	return res
}

// stepLocal makes a local call and stores its transition in one transaction.
func (r *run) stepLocal(ctx context.Context, call Call) (transition, error) {
	runner, ok := r.runner.(LocalRunner)
	if !ok {
		return r.step(ctx, newResult(call, nil, fmt.Errorf("%w: a %s has no local steps", ErrUnrunnable, r.txn.Kind)))
	}
	var next transition
	var called bool
	var callErr error
	err := r.aroundWrite(ctx, func() error {
		ctx, abandon := context.WithCancel(ctx)
		defer abandon()
		t := r.txn
		return runner.InTx(ctx, t, call, func(ctx context.Context, c store.Conn, do CallFunc) (err error) {
			var change DataChange
			called = true
			if change, callErr = r.guarded(ctx, t, call, do); callErr != nil {
				if errors.Is(callErr, retry.ErrTimeout) {
					abandon() // the step may still be using the connection
				}
				return callErr
			}
			// Sized here, so that a result that cannot be kept is rolled back.
			if change != nil {
				var data []byte
				if data, callErr = change(t.Data); callErr != nil {
					return callErr
				}
				change = func([]byte) ([]byte, error) { return data, nil }
			}
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			next, err = r.saveLocal(ctx, c, newResult(call, change, nil))
			return err
		})
	})
	if err == nil {
		r.stored(next.txn)
		return next, nil
	}
	// The commit may have happened. If so the step's Turn has moved on, and the
	// failure is not applied.
	wasDown, reloadErr := r.reload(ctx)
	if reloadErr != nil {
		return transition{}, reloadErr
	}
	res := newResult(call, nil, err)
	var storeErr *core.StoreError
	switch {
	case errors.Is(err, errNotSaved):
		res = nil
	case r.store.IsConflict(err):
		res.outcome, res.after = outage, retry.Policy{Min: 5 * time.Millisecond, Max: time.Second}.Delay(r.txn.Steps[call.Step].Outages+1)
	case res.outcome == failed && (!called || wasDown || errors.As(err, &storeErr)):
		res.outcome = outage
	}
	return r.step(ctx, res)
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
