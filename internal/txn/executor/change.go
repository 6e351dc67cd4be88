package executor

import (
	"fmt"
	"slices"

	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/text/suggest"
	"github.com/surety-tx/surety/internal/txn/branch"
)

// This file has the changes that callers and operators make to a transaction,
// through [Update] or [Executor.Drive]. Each adds an entry to the log if it
// changes anything, and repeating one has no effect.

func (t *Txn) errState(format string, args ...any) error {
	return fmt.Errorf("%w: %s %s", ErrState, describe(t.TxnKey), fmt.Sprintf(format, args...))
}

func describe(key Key) string {
	if key.Name == "" {
		return fmt.Sprintf("%s %q", key.Kind, sqlstore.Clip(key.ID, 80))
	}
	return fmt.Sprintf("%s %s %q", key.Kind, sqlstore.Clip(key.Name, 80), sqlstore.Clip(key.ID, 80))
}

// Index returns the index of the step of that name, or -1.
func (t *Txn) Index(name string) int {
	return slices.IndexFunc(t.Steps, func(s Step) bool { return s.Name == name })
}

// AddBranch records a branch of an open transaction. From then on the branch may
// have taken effect, so an abort undoes it.
func (t *Txn) AddBranch(name string, spec []byte) error {
	switch i := t.Index(name); {
	case !t.undecided():
		return t.errState("is %s and takes no more branches", t.State)
	case i >= 0 && !slices.Equal(t.Steps[i].Spec, spec):
		return fmt.Errorf("%w: %s has another branch named %q: give each its own name", ErrInvalid, describe(t.TxnKey), name)
	case i < 0:
		t.Steps = append(t.Steps, Step{Name: name, Type: Remote, Undo: true, Doubt: true, Spec: spec})
		t.Note(Entry{Event: "registered", Step: name})
	}
	return nil
}

// Commit decides that an open transaction goes forward.
func (t *Txn) Commit() error {
	if t.Undoing {
		return t.errState("was aborted: %s", t.Reason)
	}
	if !t.Decided {
		t.Decided = true
		t.Note(Entry{Event: "committed"})
	}
	return nil
}

// Abort starts the transaction's rollback, unless it is past its point of no
// return.
func (t *Txn) Abort(reason, by string) error {
	switch {
	case t.State == Completed:
		return t.errState("has completed")
	case t.State == Compensated || t.Undoing:
	case t.noReturn():
		return t.errState("is past its point of no return, and can only go forward")
	case t.Halt != "" && t.Steps == nil:
		return t.errState("has no steps that can be read: resolve it")
	default:
		if t.Flow != nil {
			t.Flow.AbortedHung = t.Halt == branch.ErrHung.Error()
		}
		t.Halt = ""
		t.turnBack(reason, by)
	}
	return nil
}

// Complete marks a step as done without its call.
func (t *Txn) Complete(i int) error {
	if t.Undoing {
		return t.errState("was aborted: %s", t.Reason)
	}
	if t.Steps[i].Phase != Done {
		t.Steps[i].Turn++
		(&machine{Txn: t}).succeed(i)
	}
	return nil
}

// Deliver stores a signal for a step or, with undo, a reply for the step's
// compensation. The step takes the first signal that it can use. A signal that the
// step no longer needs is dropped.
func (t *Txn) Deliver(step string, undo bool, signal Signal) error {
	i := t.Index(step)
	if i < 0 || (t.Steps[i].Type != Await && t.Steps[i].Type != Command) {
		var names []string
		for _, s := range t.Steps {
			if s.Type == Await || s.Type == Command {
				names = append(names, s.Name)
			}
		}
		return fmt.Errorf("%w: %s has no step that waits for %q: %s", ErrInvalid, describe(t.TxnKey), sqlstore.Clip(step, 80), suggest.Hint(step, names))
	}
	return t.deliverTo(i, undo, signal)
}

func (t *Txn) deliverTo(i int, undo bool, signal Signal) error {
	step := t.Steps[i].Name
	if len(signal.Payload) > MaxData {
		return fmt.Errorf("%w: signal %q is %d bytes and the limit is %d: send a reference", ErrInvalid, step, len(signal.Payload), MaxData)
	}
	signal.Refusal = sqlstore.Clip(signal.Refusal, sqlstore.MaxError)
	switch s := &t.Steps[i]; {
	case t.Finished() || s.Phase == Done || s.Back != undo || (t.Undoing != undo && t.Flow == nil):
	case s.Signal == nil:
		s.Signal = &signal
		t.Note(Entry{Event: "signalled", Step: step})
	case len(s.Later) < maxLater && !slices.ContainsFunc(s.signals(), signal.equal):
		s.Later = append(slices.Clip(s.Later), signal)
		t.Note(Entry{Event: "signalled again", Step: step})
	}
	return nil
}

// Retry resets the attempts of the steps that are stuck or waiting for a retry,
// and makes them due now.
func (t *Txn) Retry(reason, by string) error {
	if t.Halt != "" && t.Steps == nil {
		return t.errState("has no steps that can be read: resolve it")
	}
	// A row may be stuck for damage that has been repaired since.
	retried := t.State == Stuck
	for i := range t.Steps {
		s := &t.Steps[i]
		if s.Over || (!s.Stuck && s.Phase != Retrying) {
			continue
		}
		if s.Stuck && s.Type == Remote && t.Decided && !t.TwoPhase {
			s.Keys.Renew = true
		}
		retried, s.Stuck, s.Attempts, s.Outages, s.Due = true, false, 0, 0, 0
		if s.Phase != Calling && s.Signal == nil {
			s.Phase, s.Sent = Pending, false
		} else if s.Phase == Failed {
			s.Phase = Retrying
		}
	}
	if !retried || t.Finished() {
		return t.errState("is %s, with nothing to retry", t.State)
	}
	t.Halt = ""
	t.Note(Entry{Event: "retried", Detail: reason, By: by})
	return nil
}

// Resolve ends the transaction in the given state, after an operator has finished
// or undone its work by hand.
func (t *Txn) Resolve(state, reason, by string) error {
	switch {
	case t.Finished():
		return t.errState("is already %s", t.State)
	case t.undecided():
		return t.errState("is not decided: abort it")
	case t.TwoPhase && t.Undoing != (state == Compensated):
		return t.errState("was decided the other way, and a decision is never reversed")
	}
	t.Resolved = state
	t.Note(Entry{Event: "resolved", Detail: reason, By: by})
	return nil
}

func (t *Txn) checkLimits() error {
	switch {
	case len(t.Data) > MaxData:
		return fmt.Errorf("its state is %d bytes and the limit is %d: keep a reference in the state, and the data elsewhere", len(t.Data), MaxData)
	case len(t.Steps) > MaxSteps:
		return fmt.Errorf("it has %d steps and the limit is %d: split it", len(t.Steps), MaxSteps)
	}
	size := 0
	for _, s := range t.Steps {
		if err := sqlstore.CheckText("a step's name", s.Name, sqlstore.MaxName); err != nil {
			return err
		}
		size += len(s.Spec)
		if s.Signal != nil {
			size += len(s.Signal.Payload)
		}
		for _, later := range s.Later {
			size += len(later.Payload)
		}
	}
	if size > maxProgress {
		return fmt.Errorf("its branches and waiting signals come to %d bytes and the limit is %d: send references", size, maxProgress)
	}
	return checkOrder(t.Steps)
}
