package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	defaultTimeout = 30 * time.Second
	// signalPoll is how often a run looks for a signal that one step waits for
	// while another's call goes on.
	signalPoll = 250 * time.Millisecond
)

var errNotSaved = errors.New("the transaction has changed, or is locked")

// run is the shell around the state machine for one transaction, for as long as
// it has calls to make or to hear from.
type run struct {
	*Executor
	runner Runner
	// lease is nil in [Executor.Drive], whose change is set until it is stored.
	lease  *lease.Lease
	token  int64
	change func(*Txn) error

	// claimed is as in [input], until the first transition.
	claimed bool

	hooks []Hooks
	// txn is the row as stored. It is replaced, never changed, so calls can read it.
	txn    *Txn
	flying map[int]bool
}

// transition is a next state and what follows once it is stored.
type transition struct {
	txn   *Txn
	calls []Call
	wake  int64
}

func (r *run) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(r.txn.context(ctx))
	defer cancel()
	_, r.hooks = r.registered()
	r.flying = map[int]bool{}
	results := make(chan *result)
	next, err := r.step(ctx, nil)
	for r.claimed = false; err == nil; {
		if !r.leased() {
			return store.ErrFenced
		}
		if len(next.calls) == 1 && !next.calls[0].Local && len(r.flying) == 0 && r.alarm(next.wake) == nil {
			next, err = r.step(ctx, r.callRemote(ctx, r.txn, next.calls[0])) // with nothing else to wait for
			continue
		}
		for _, call := range next.calls {
			if t := r.txn; !call.Local {
				r.flying[call.Step] = true
				go func() {
					select {
					case results <- r.callRemote(ctx, t, call):
					case <-ctx.Done():
					}
				}()
			}
		}
		// A local call runs here, so that nothing else of this transaction
		// needs a connection while it holds one.
		if i := slices.IndexFunc(next.calls, func(c Call) bool { return c.Local }); i >= 0 {
			next, err = r.stepLocal(ctx, next.calls[i])
			continue
		}
		if len(r.flying) == 0 || r.txn.Finished() {
			return nil
		}
		select {
		case res := <-results:
			delete(r.flying, res.Step)
			next, err = r.step(ctx, res)
		case <-r.alarm(next.wake):
			if _, err = r.reload(ctx); err == nil {
				next, err = r.step(ctx, nil)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (r *run) alarm(wake int64) <-chan time.Time {
	wait := time.Hour
	if wake != 0 {
		wait = time.Duration(min(wake-r.store.TxnNow(&r.txn.Txn), wait.Microseconds())) * time.Microsecond
	}
	switch {
	case r.pausing():
	case slices.ContainsFunc(r.txn.Steps, func(s Step) bool { return s.Phase == Waiting }):
		return time.After(min(wait, signalPoll))
	case wake != 0:
		return time.After(wait)
	}
	return nil
}

func (r *run) leased() bool { return r.lease == nil || r.lease.Valid() }

func (r *run) pausing() bool {
	if r.lease == nil {
		return false
	}
	active, _ := r.lease.Parts()
	return !active.Has(r.txn.Part)
}

func (r *run) rules(t *Txn, step int) Rules {
	rules := r.runner.Rules(t, step)
	rules.Retry, rules.Timeout = rules.Retry.Or(r.config.Retry), cmp.Or(rules.Timeout, defaultTimeout)
	return rules
}

// plan works out the transition from a stored state.
func (r *run) plan(from *Txn, res *result) (transition, error) {
	t := from.clone()
	if r.change != nil {
		if err := t.change(r.change); err != nil {
			return transition{}, err
		}
	}
	if t.Halt == "" && !t.Finished() {
		if err := r.runner.Check(t); err != nil {
			t.Halt = store.Clip(err.Error(), store.MaxError)
		}
	}
	now := r.store.TxnNow(&t.Txn)
	calls, wake := advance(t, input{now: now, rules: func(i int) Rules { return r.rules(t, i) }, flying: r.flying, result: res, claimed: r.claimed, pausing: r.pausing()})
	switch {
	case t.Finished() || len(calls)+len(r.flying) == 0:
		t.DueAt = wake
	case r.lease == nil:
		if len(r.flying) == 0 {
			t.DueAt = now
		}
		for _, call := range calls {
			t.DueAt = max(t.DueAt, now+(call.Timeout+time.Second).Microseconds())
		}
	case t.DueAt == 0 || t.DueAt > now:
		t.DueAt = now // it must be due while it runs, to be found after a crash
	}
	return transition{t, calls, wake}, nil
}

// step makes a transition and stores it, however long that takes.
func (r *run) step(ctx context.Context, res *result) (transition, error) {
	for failures := 0; ; {
		if err := ctx.Err(); err != nil {
			return transition{}, err // and res may only say that its call was cut short
		}
		next, err := r.plan(r.txn, res)
		if err != nil || !r.mustStore(next, res) {
			return next, err
		}
		err = r.aroundWrite(ctx, func() error {
			w, err := next.txn.write(r.txn, r.token)
			if err != nil {
				return err
			}
			if !r.leased() {
				return store.ErrFenced
			}
			saved, err := r.saves.do(ctx, w, len(w.Progress)+len(w.NewData)+len(w.Log))
			if err == nil && !saved {
				err = errNotSaved
			}
			return err
		})
		if err == nil {
			r.stored(next.txn)
			return next, nil
		}
		rev := r.txn.Rev
		if _, err := r.reload(ctx); err != nil {
			return transition{}, err
		}
		if r.txn.Rev == rev {
			failures++
			r.backOff(ctx, failures, err)
		}
	}
}

// mustStore spares the write before a call that was claimed, and
// before a local one, which a crash leaves no doubt of.
func (r *run) mustStore(next transition, res *result) bool {
	if r.txn.Finished() {
		return r.txn.DueAt != 0
	}
	return res != nil || len(next.txn.log) > 0 || next.txn.DueAt != r.txn.DueAt || next.txn.State != r.txn.State ||
		slices.ContainsFunc(next.calls, func(c Call) bool { return !c.Local && (!r.claimed || r.txn.Steps[c.Step].Phase != Calling) })
}

func (r *run) stored(t *Txn) {
	was := r.txn.State
	t.Rev++
	t.UpdatedAt = r.store.TxnNow(&t.Txn)
	r.txn, r.change = t, nil
	if t.State != was {
		r.report(t)
	}
	for _, h := range r.hooks {
		if h.Saved != nil {
			h.Saved(t, t.log)
		}
	}
	r.hub.announce(t)
}

// reload reads the row again, and reports whether the database was down.
func (r *run) reload(ctx context.Context) (wasDown bool, err error) {
	for failures := 0; ctx.Err() == nil; failures++ {
		t, err := r.read(ctx)
		switch {
		case err == nil:
			r.txn = t
			r.hub.announce(t)
			return failures > 0, nil
		case errors.Is(err, store.ErrFenced):
			r.lease.Lost()
			return false, err
		case errors.Is(err, ErrNotFound):
			return false, err
		}
		r.backOff(ctx, failures+1, err)
	}
	return false, ctx.Err()
}

func (r *run) read(ctx context.Context) (*Txn, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	t, err := Read(ctx, r.store, r.txn.TxnKey)
	if err == nil && r.txn.Seq != 0 && t.Seq != r.txn.Seq {
		err = ErrNotFound // the id has been used again
	}
	if err != nil || r.lease == nil {
		return t, err
	}
	token, err := r.store.LeaseToken(ctx, nil, t.Lane, t.Part)
	if err == nil && (token != r.token || !r.leased()) {
		err = store.ErrFenced
	}
	return t, err
}

func (r *run) backOff(ctx context.Context, failures int, err error) {
	if failures >= 8 && retry.Noteworthy(failures) {
		r.config.Logger.Warn("cannot store a transaction's progress; still trying", "kind", r.txn.Kind, "name", r.txn.Name, "id", r.txn.ID, "error", err)
	}
	retry.Sleep(ctx, storePause(failures))
}

// storePause is the wait after the nth write in a row that the database refused.
func storePause(failures int) time.Duration {
	return retry.Policy{Min: 5 * time.Millisecond, Max: time.Second}.Delay(failures)
}

func (r *run) aroundWrite(ctx context.Context, do func() error) error {
	for _, h := range slices.Backward(r.hooks) {
		if inner := do; h.Write != nil {
			do = func() error { return h.Write(ctx, r.txn, inner) }
		}
	}
	return do()
}
