package executor

import (
	"fmt"
	"slices"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/suggest"
)

// These are the changes that others than the lease holder make, through
// [Update] or [Executor.Drive]. Each that does something notes it in the log,
// and repeating one does nothing.

func (t *Txn) errState(format string, args ...any) error {
	return fmt.Errorf("%w: %s %s", ErrState, describe(t.TxnKey), fmt.Sprintf(format, args...))
}

func describe(key Key) string {
	if key.Name == "" {
		return fmt.Sprintf("%s %q", key.Kind, store.Clip(key.ID, 80))
	}
	return fmt.Sprintf("%s %s %q", key.Kind, store.Clip(key.Name, 80), store.Clip(key.ID, 80))
}

// Index returns the index of the step of that name, or -1.
func (t *Txn) Index(name string) int {
	return slices.IndexFunc(t.Steps, func(s Step) bool { return s.Name == name })
}

// AddBranch records a branch of an open transaction. It is in doubt from now
// on, so an abort undoes it.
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

// Abort turns the transaction back, unless it is past its point of no return.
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

// Deliver keeps a signal for its step, or with undo a reply for the step's
// compensation. The first usable one counts; one that is no longer wanted is dropped.
func (t *Txn) Deliver(step string, undo bool, signal Signal) error {
	i := t.Index(step)
	if i < 0 || (t.Steps[i].Type != Await && t.Steps[i].Type != Command) {
		var names []string
		for _, s := range t.Steps {
			if s.Type == Await || s.Type == Command {
				names = append(names, s.Name)
			}
		}
		return fmt.Errorf("%w: %s has no step that waits for %q: %s", ErrInvalid, describe(t.TxnKey), store.Clip(step, 80), suggest.Hint(step, names))
	}
	if len(signal.Payload) > MaxData {
		return fmt.Errorf("%w: signal %q is %d bytes and the limit is %d: send a reference", ErrInvalid, step, len(signal.Payload), MaxData)
	}
	signal.Refusal = store.Clip(signal.Refusal, store.MaxError)
	same := func(kept Signal) bool {
		return kept.Refusal == signal.Refusal && slices.Equal(kept.Payload, signal.Payload)
	}
	switch s := &t.Steps[i]; {
	case t.Finished() || s.Phase == Done || s.Back != undo || t.Undoing != undo:
	case s.Signal == nil:
		s.Signal = &signal
		t.Note(Entry{Event: "signalled", Step: step})
	case len(s.Later) < maxLater && !same(*s.Signal) && !slices.ContainsFunc(s.Later, same):
		s.Later = append(slices.Clip(s.Later), signal)
		t.Note(Entry{Event: "signalled again", Step: step})
	}
	return nil
}

// Retry gives the steps that are stuck or wait to be tried again new attempts, now.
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

// Resolve ends the transaction on an operator's word that its work, or the
// undoing of it, was done by hand.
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
		if err := store.CheckText("a step's name", s.Name, store.MaxName); err != nil {
			return err
		}
		if size += len(s.Spec); s.Signal != nil {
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
