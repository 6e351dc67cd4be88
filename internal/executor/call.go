package executor

import (
	"context"
	"errors"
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
	// InTx runs body in a transaction, as the DB's InTx does. The do that it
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
	case errors.Is(err, ErrUnrunnable), errors.Is(err, core.ErrTxEnded):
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
