package executor

import (
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/engine/retry"
)

// Rules are a step's settings.
type Rules struct {
	// Retry's zero fields take the engine's.
	Retry retry.Policy
	// Persist keeps retrying an action that has run out of attempts, and shows it as
	// stuck. Without it the transaction rolls back.
	Persist bool
	// Timeout bounds one call. The default is 30 seconds.
	Timeout time.Duration
	// Wait is how long the step sleeps, or waits for a signal or reply (0 for ever).
	Wait time.Duration
	// Breaker names the circuit breaker of a [Remote] step, or is empty for none.
	Breaker string
	// Limit names the limit of a [Remote] step's calls, or is empty for none.
	Limit string
	// Shares lets a local step share its transaction with another that allows it.
	Shares bool
}

// Call asks for a step's action or undo.
type Call struct {
	Step int
	Undo bool
	// First is a branch's first phase, its Try or its XA work, which the caller
	// makes through [Executor.CallFirst].
	First bool
	// Local calls commit with their record, through [LocalRunner].
	Local bool
	// Signal is set if the call is to receive it.
	Signal *Signal
	// Attempt counts from 1.
	Attempt int
	Timeout time.Duration
	// id is the step's [Txn.stepID].
	id, turn int
	// deadline is when the transaction times out, or 0 if that cannot end the call.
	deadline int64
	// task and actionResult are set for a workflow's step; see [Attempt].
	task         *Task
	actionResult []byte
}

type outcome int

const (
	succeeded  outcome = iota
	refused            // it had no effect, and trying again cannot help
	failed             // it costs an attempt
	spoiled            // it may have had its effect, and trying again cannot help
	outage             // it failed, through no fault of its own
	heldBack           // it was not made
	limited            // it was not made, since its limit had no room
	badSignal          // its signal is of no use
	unrunnable         // no call can be made until an operator retries it
	fatal              // it was not made, since earlier calls ended the process
	misfit             // it was not made, and needs other code
)

// result is how a call ended.
type result struct {
	Call
	outcome outcome
	err     string
	// mayHaveActed marks an unrunnable call that was made all the same.
	mayHaveActed bool
	// after, if not 0, is the wait before the next try.
	after time.Duration
	data  func(current []byte) ([]byte, error)
	// others are results of a TCC or XA transaction that are stored with this one.
	others []*result
}

// input is all that a transition depends on, besides the transaction.
type input struct {
	now   int64
	rules func(step int) Rules
	// flying are the steps with a call under way in this process, by [Txn.stepID].
	flying map[int]bool
	// result is nil if only time has passed, or the row was just read.
	result *result
	// claimed means that this process inserted the row with its first calls already
	// marked as Calling, and has yet to make them.
	claimed bool
	// pausing means that no call may start.
	pausing bool
}

type machine struct {
	*Txn
	input
	calls []Call
	wake  int64
}

// advance is the state machine. It changes t, and returns the calls to make once t
// is stored. wake is when to advance again even if no call has ended, or 0 for
// never. A local call is never listed in input.flying: advance returns it each
// time until it has a result.
func advance(t *Txn, in input) (calls []Call, wake int64) {
	if t.Finished() {
		return nil, 0
	}
	m := machine{Txn: t, input: in}
	if in.result != nil {
		m.apply(in.result)
		for _, other := range in.result.others {
			m.apply(other)
		}
	}
	if t.Halt == "" {
		m.doubtLostCalls()
		m.checkDeadline()
		if !t.Undoing && !t.undecided() {
			m.forward()
		}
		if t.Undoing {
			m.back()
		}
	}
	t.settle()
	if t.Finished() {
		return nil, 0
	}
	if t.Halt == "" && !t.Undoing && !t.noReturn() {
		m.wakeAt(t.Deadline())
	}
	return m.calls, m.wake
}

// settle brings State up to date.
func (t *Txn) settle() {
	state := t.state()
	if state == t.State {
		return
	}
	t.State = state
	switch {
	case state == Stuck:
		t.Note(Entry{Event: Stuck, Detail: t.Trouble()})
	case t.Finished():
		t.Note(Entry{Event: state})
	}
}

// noReturn reports whether the transaction can no longer roll back. That is also
// so while a Pivot step with no compensation may have taken effect, until its
// outcome is known.
func (t *Txn) noReturn() bool {
	return t.Decided || (!t.Undoing && slices.ContainsFunc(t.Steps, func(s Step) bool {
		return s.Pivot && !s.Undo && s.Phase != Failed && (s.Doubt || (s.Type == Remote && s.Phase == Calling))
	}))
}

func (t *Txn) turnBack(reason, by string) {
	if t.Undoing {
		return
	}
	t.Note(Entry{Event: Compensating, Detail: reason, By: by})
	t.Undoing, t.Reason = true, t.log[len(t.log)-1].Detail
}

// doubtLostCalls finds remote calls that the row shows as under way but that this
// process is not making, as after a crash. It marks them as possibly done, and to
// be retried.
func (m *machine) doubtLostCalls() {
	for i := range m.Steps {
		if s := &m.Steps[i]; s.Type == Remote && s.Phase == Calling && !s.Back && !m.inFlight(i) && !m.claimed {
			s.Doubt, s.Phase = true, Retrying
			m.Note(Entry{Event: "outcome unknown", Step: s.Name})
		}
	}
}

func (m *machine) checkDeadline() {
	working := m.undecided() || slices.ContainsFunc(m.Steps, func(s Step) bool { return s.Phase != Done })
	if deadline := m.Deadline(); working && deadline != 0 && m.now >= deadline && !m.noReturn() {
		m.turnBack(fmt.Sprintf("timed out after %s", m.Timeout), "")
	}
}

// forward advances the steps whose predecessors are done. It handles waits before
// it starts calls, so that no call starts if a wait's timeout begins the rollback.
func (m *machine) forward() {
	ready := func(i int) bool {
		s := &m.Steps[i]
		return !m.Undoing && s.Phase != Done && !m.inFlight(i) &&
			!slices.ContainsFunc(s.After, func(j int) bool { return m.Steps[j].Phase != Done })
	}
	for moved := true; moved; {
		moved = false
		for i := range m.Steps {
			moved = (ready(i) && m.wait(i)) || moved
		}
	}
	for i := range m.Steps {
		if ready(i) {
			m.call(i)
		}
	}
}

// back advances the rollback. It compensates a step only once every step that
// depends on it has been compensated or skipped.
func (m *machine) back() {
	for moved := true; moved; {
		moved = false
		held := make([]bool, len(m.Steps))
		for i := range m.Steps {
			for _, j := range m.Steps[i].After {
				held[j] = held[j] || !m.Steps[i].Over
			}
		}
		for i := range m.Steps {
			s := &m.Steps[i]
			switch {
			case s.Over || m.inFlight(i) || held[i]:
			case s.Back:
				moved = m.wait(i) || moved
			case s.Undo && (s.Phase == Done || s.Doubt):
				m.beginCompensation(s)
			default:
				if s.Phase != Done && s.Phase != Pending {
					s.Phase = Failed
				}
				m.noteDropped(s, s.signals(), "the saga turned back")
				s.Over, s.Stuck, s.Signal, s.Later, moved = true, false, nil, nil, true
			}
		}
	}
	for i := range m.Steps {
		if s := &m.Steps[i]; s.Back && !s.Over && !m.inFlight(i) {
			m.call(i)
		}
	}
}

// beginCompensation turns a step round. A local compensation may rely on its action's
// writes, so if those are in doubt it waits for an operator.
func (m *machine) beginCompensation(s *Step) {
	inDoubt := s.Type == Local && s.Doubt
	*s = Step{Name: s.Name, Type: s.Type, After: s.After, Undo: true, Pivot: s.Pivot, Spec: s.Spec, Record: s.Record, Turn: s.Turn + 1, Back: true}
	m.Note(Entry{Event: Compensating, Step: s.Name})
	if inDoubt {
		s.Phase, s.Stuck = Failed, true
		s.Error = "the step ended its own transaction, so its writes may have been kept: if they were, retry to compensate them; if not, undo the earlier steps by hand and resolve it"
	}
}

// wait begins or ends a step's wait, and reports whether the step is done.
func (m *machine) wait(i int) (done bool) {
	s := &m.Steps[i]
	if s.Phase == Pending && (s.Type == Sleep || s.Type == Await) {
		m.beginWait(i, "waiting")
	}
	if s.Phase == Waiting && s.Signal == nil && len(s.Later) > 0 {
		s.Signal, s.Later = &s.Later[0], s.Later[1:]
	}
	switch {
	case s.Phase != Waiting:
	case s.Signal != nil && s.Signal.Refusal != "":
		reason := s.Signal.Refusal
		s.Signal, s.Sent, s.Doubt = nil, false, false
		m.refuse(i, reason)
		if s.Type == Await && s.Phase == Retrying {
			s.Phase, s.Due, s.Until = Waiting, 0, 0 // only another signal can be its next try
			return m.wait(i)
		}
	case s.Signal != nil:
		s.Phase, s.Stuck = Retrying, false
	case s.Type == Sleep && m.now >= s.Until:
		m.succeed(i)
		return true
	case s.Until != 0 && m.now >= s.Until:
		s.Until, s.Error = 0, fmt.Sprintf("no answer came within %s", m.rules(i).Wait)
		m.Note(Entry{Event: "timed out", Step: s.Name, Detail: s.Error})
		m.giveUp(i)
	}
	return false
}

func (m *machine) beginWait(i int, event string) {
	s := &m.Steps[i]
	s.Phase, s.Until = Waiting, 0
	if wait := m.rules(i).Wait; wait > 0 {
		s.Until = m.now + wait.Microseconds()
	}
	m.Note(Entry{Event: event, Step: s.Name})
}

// call asks for the step's call, if it has one due.
func (m *machine) call(i int) {
	s := &m.Steps[i]
	switch {
	case s.Phase == Waiting:
		m.wakeAt(s.Until)
	case s.Phase == Failed, s.Fatal && s.Stuck:
	case s.Due > m.now:
		m.wakeAt(s.Due)
	case m.pausing:
		m.wakeAt(m.now)
	case s.Limit != "" && m.result != nil && m.result.outcome == limited:
		m.heldBy = s.Limit
	default:
		s.Phase, s.Due, s.Fatal, s.Limit = Calling, 0, false, ""
		c := Call{Step: i, Undo: s.Back, Attempt: s.Attempts + 1, Timeout: m.rules(i).Timeout, id: m.stepID(i), turn: s.Turn}
		if s.Type == Await || s.Sent {
			c.Signal = s.Signal
		} else {
			c.Local = s.Type != Remote
		}
		if deadline := m.Deadline(); deadline != 0 && !s.Back && !m.noReturn() {
			c.deadline = deadline
			c.Timeout = min(c.Timeout, max(time.Duration(deadline-m.now)*time.Microsecond, time.Millisecond))
		}
		m.calls = append(m.calls, c)
	}
}

func (m *machine) inFlight(i int) bool { return m.flying[m.stepID(i)] }

func (m *machine) wakeAt(at int64) {
	if at != 0 && (m.wake == 0 || at < m.wake) {
		m.wake = at
	}
}
