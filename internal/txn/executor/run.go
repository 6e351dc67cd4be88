package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/surety-tx/surety/internal/engine/crash"
	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/txn/txnstore"
)

const (
	defaultTimeout = 30 * time.Second
	// signalPoll is how often a run looks for a signal that one step waits for
	// while another's call goes on.
	signalPoll = 250 * time.Millisecond
	gatherTime = 50 * time.Millisecond
)

var errNotSaved = errors.New("the transaction has changed, or is locked")

// run does the I/O for the state machine of one transaction: it stores each
// transition and makes its calls. It ends when no call is left to make or wait
// for.
type run struct {
	*Executor
	runner Runner
	// lane, lease and crashes are nil in [Executor.Drive]. change is Drive's change,
	// and becomes nil once it has been stored.
	lane    *lane
	lease   *lease.Lease
	crashes *crash.Watch
	token   int64
	change  func(*Txn) error

	// claimed is as in [input], until the first transition.
	claimed bool
	// unseen means that the row was handed over, and has not been found in the table yet.
	unseen bool
	// apart means that its local calls take no short cuts, since one has failed.
	apart bool
	// fromLimit is true from its start out of a limit's line until it has a permit.
	// limitPlaces counts its calls that wait for one.
	fromLimit   atomic.Bool
	limitPlaces atomic.Int32

	hooks []Hooks
	// txn is the row as stored. It is replaced, never changed, so calls can read it.
	txn    *Txn
	flying map[int]bool
	// flow is nil unless the lane is a workflow's.
	flow *flowRun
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
	if runner, ok := r.runner.(*flowRunner); ok {
		r.flow = runner.open(r.txn)
		defer func() { r.flow.close(r.txn) }()
	}
	results := make(chan *result)
	// afterLocal is true if a local call has been made since the last news.
	afterLocal := false
	next, err := r.step(ctx, nil)
	for r.claimed = false; err == nil; {
		if !r.leased() {
			return sqlstore.ErrFenced
		}
		if len(next.calls) == 1 && !next.calls[0].Local && len(r.flying) == 0 && r.alarm(next.wake) == nil {
			next, err = r.step(ctx, r.callRemote(ctx, r.txn, next.calls[0])) // with nothing else to wait for
			continue
		}
		for _, call := range next.calls {
			if t := r.txn; !call.Local {
				r.flying[call.id] = true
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
			// A workflow can make local calls without end, so they take turns with
			// what its other branches wait for.
			if res, found := r.flowNews(results, afterLocal); found {
				next, err = r.step(ctx, res)
				afterLocal = false
				continue
			}
			next, err = r.stepLocal(ctx, next.calls[i])
			afterLocal = true
			continue
		}
		if r.txn.Finished() && r.txn.DueAt != 0 { // a child has yet to tell its parent
			next, err = r.step(ctx, nil)
			continue
		}
		if len(r.flying) == 0 || r.txn.Finished() || (r.isFlow() && r.txn.Halt != "") {
			r.trimHistory(ctx)
			return nil
		}
		select {
		case res := <-results:
			delete(r.flying, res.id)
			r.gather(res, results)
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

// gather adds the other branches' results that come soon, to store them in one write.
func (r *run) gather(first *result, results <-chan *result) {
	if !r.txn.TwoPhase || len(r.flying) == 0 {
		return
	}
	for late := time.After(gatherTime); len(r.flying) > 0; {
		select {
		case res := <-results:
			delete(r.flying, res.id)
			first.others = append(first.others, res)
		case <-late:
			return
		}
	}
}

func (r *run) alarm(wake int64) <-chan time.Time {
	wait := time.Hour
	if wake != 0 {
		wait = time.Duration(min(wake-txnstore.TxnNow(r.store, &r.txn.Txn), wait.Microseconds())) * time.Microsecond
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
	if t.Flow != nil && r.flow != nil {
		return r.withDefaults(r.flow.rulesOf(r.flow.taskOf(&t.Steps[step])))
	}
	return r.withDefaults(r.runner.Rules(t, step))
}

// callRules is like rules, and is safe in a call's own goroutine.
func (r *run) callRules(t *Txn, call Call) Rules {
	if call.task != nil {
		return r.withDefaults(r.flow.rulesOf(call.task))
	}
	return r.withDefaults(r.runner.Rules(t, call.Step))
}

func (r *run) withDefaults(rules Rules) Rules {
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
			t.Halt = sqlstore.Clip(err.Error(), sqlstore.MaxError)
		}
	}
	now := txnstore.TxnNow(r.store, &t.Txn)
	t.touch(now)
	in := input{now: now, rules: func(i int) Rules { return r.rules(t, i) }, flying: r.flying, result: res, claimed: r.claimed, pausing: r.pausing()}
	calls, wake, err := r.advance(t, in)
	if err != nil {
		return transition{}, err
	}
	busy := len(calls)+len(r.flying) > 0
	held := t.heldBy != "" && !t.Finished() && t.Halt == ""
	if retryAt := now + limitRetry.Microseconds(); held && busy && (wake == 0 || wake > retryAt) {
		wake = retryAt
	}
	switch {
	case held && !busy:
		// With nothing else to wake up for, it keeps its place among the other rows.
		t.Line, t.DueAt = t.LimitLine(t.heldBy, wake != 0), cmp.Or(wake, min(cmp.Or(t.DueAt, now), now))
		return transition{t, calls, wake}, nil
	case t.Finished() && t.owesParent() && !from.Finished():
		t.DueAt = dueAtOnce
	case t.Finished() || !busy:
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
	t.takePlaceByDueTime()
	return transition{t, calls, wake}, nil
}

func (r *run) advance(t *Txn, in input) (calls []Call, wake int64, err error) {
	if r.isFlow() {
		return advanceFlow(t, in, r.flow)
	}
	calls, wake = advance(t, in)
	return calls, wake, nil
}

// step makes a transition and stores it, however long that takes.
func (r *run) step(ctx context.Context, res *result) (transition, error) {
	for failures := 0; ; {
		if err := ctx.Err(); err != nil {
			return transition{}, err // and res may only say that its call was cut short
		}
		next, err := r.planNext(ctx, res)
		if err != nil || !r.mustStore(next, res) {
			return next, err
		}
		err = r.aroundWrite(ctx, func() error {
			w, err := next.txn.write(r.txn, r.token)
			if err != nil {
				return err
			}
			if !r.leased() {
				return sqlstore.ErrFenced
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

// mustStore reports whether a transition has to be written before its calls are
// made. A remote call needs no write if the row was inserted with it. A local call
// needs none either, since a crash rolls it back. But it is saved on top of any row with
// its workflow's stamp, so that must cover the signals that the function may read next.
func (r *run) mustStore(next transition, res *result) bool {
	if r.txn.Finished() {
		return r.txn.DueAt != 0
	}
	if len(next.calls) > 0 && r.isFlow() && r.flow.hasUnstampedMail(next.txn) {
		return true
	}
	return res != nil || r.unseen || next.txn.moved || len(next.txn.log) > 0 || next.txn.DueAt != r.txn.DueAt || next.txn.State != r.txn.State ||
		next.txn.Line != r.txn.Line ||
		slices.ContainsFunc(next.calls, func(c Call) bool { return !c.Local && (!r.claimed || r.txn.Steps[c.Step].Phase != Calling) })
}

func (r *run) stored(t *Txn) {
	was := r.txn.State
	t.Rev++
	r.txn, r.change, r.unseen = t, nil, false
	if r.isFlow() {
		r.flow.stored(t)
	}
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
			r.txn, r.unseen = t, false
			r.hub.announce(t)
			return failures > 0, nil
		case errors.Is(err, sqlstore.ErrFenced):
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
	if err == nil && r.txn.Seq != 0 && !t.follows(r.txn) {
		err = fmt.Errorf("%w: %s is not as this process left it: its id was used again, or the database lost its last commits", ErrNotFound, describe(t.TxnKey))
	}
	if err != nil || r.lease == nil {
		return t, err
	}
	token, err := txnstore.LeaseToken(ctx, r.store, nil, t.Lane, t.Part)
	if err == nil && (token != r.token || !r.leased()) {
		err = sqlstore.ErrFenced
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
