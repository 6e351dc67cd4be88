package executor

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/surety-tx/surety/internal/sqlstore"
)

const (
	// writeBudget is about how much history one write takes. Steps that need no
	// call, such as reading a full mailbox, go on in the next write.
	writeBudget = 1 << 20
	// maxWrite keeps a write within one packet of every database.
	maxWrite = 8 << 20

	cancelledText = "its result is no longer wanted"
)

// flowMachine is the state machine for a workflow. It leaves each step's calls,
// retries and waits to [machine], and adds where steps come from and go to.
type flowMachine struct {
	machine
	run *flowRun
	// written is how many bytes of history this transition has added.
	written int
}

// advanceFlow is [advance] for a workflow. It fails only with [errStale].
func advanceFlow(t *Txn, in input, run *flowRun) (calls []Call, wake int64, err error) {
	if t.Finished() {
		return nil, 0, nil
	}
	m := flowMachine{machine: machine{Txn: t, input: in}, run: run}
	m.Flow.Stamp = randomID()
	replayed := run.beginTransition(t)
	wasFaulty := m.Flow.Faults > 0
	if replayed != nil {
		m.Halt = ""
		m.follow(replayed)
	}
	if in.result != nil {
		m.applyResult(*in.result)
	}
	switch {
	case m.Halt != "":
	case replayed == nil:
		m.wakeAt(m.startsAt())
	default:
		m.proceed()
	}
	if !run.endTransition() {
		return nil, 0, errStale
	}
	switch {
	case m.Halt == "" && wasFaulty:
		m.Flow.Faults = 0
		m.Note(Entry{Event: "resumed"})
	case m.Halt != "" && m.Flow.Faults > 0:
		m.wakeAt(m.now + run.recheckAfter(m.Flow.Faults).Microseconds())
	}
	t.settle()
	if t.Finished() {
		return nil, 0, nil
	}
	return m.calls, m.wake, nil
}

// randomID is not 0, and is exact in every JSON reader.
func randomID() int64 { return 1 + rand.Int64N(1<<53-1) } //nolint:gosec // it is no secret

// startsAt is when a workflow's function may first run.
func (t *Txn) startsAt() int64 { return t.CreatedAt - t.Ahead + t.Flow.Delay.Microseconds() }

func (m *flowMachine) proceed() {
	m.doubtLostCalls()
	m.checkFlowDeadline()
	for m.live() && m.written < writeBudget {
		if !m.endOneStep() && !m.beginUndo() {
			break
		}
	}
	if !m.live() {
		return
	}
	if m.written >= writeBudget || !m.run.hasAllMail(m.Txn) {
		m.wakeAt(m.now)
	}
	m.askForCalls()
	if !m.Undoing && !m.noReturn() {
		m.wakeAt(m.Deadline())
	}
}

// live reports whether the transition has more to do with this program.
func (m *flowMachine) live() bool {
	return m.Halt == "" && !m.Flow.Ended && !m.run.stale && !m.run.afresh
}

func (m *flowMachine) checkFlowDeadline() {
	if deadline := m.Deadline(); m.live() && deadline != 0 && m.now >= deadline && !m.noReturn() {
		m.turnBack(fmt.Sprintf("timed out after %s", m.Timeout-m.Flow.Delay), "")
	}
}

// fault halts the workflow until a replay succeeds.
func (m *flowMachine) fault(err error) {
	if m.Halt == "" {
		m.Halt = sqlstore.Clip(err.Error(), sqlstore.MaxError)
		m.Flow.Faults++
	}
}

// edit gives a step a record of its own to change, since the stored state shares it.
func (m *flowMachine) edit(i int) *Record {
	r := *m.Steps[i].Record
	m.Steps[i].Record = &r
	return &r
}

func (m *flowMachine) applyResult(res result) {
	res.Step = slices.IndexFunc(m.Steps, func(s Step) bool { return s.Record.Serial == res.id && s.wants(&res) })
	if res.Step < 0 {
		return
	}
	s := &m.Steps[res.Step]
	if res.outcome == outage && res.after > 0 && s.Record.Type == Poll { // not yet
		s.Turn, s.Attempts, s.Outages, s.Error, s.Stuck = s.Turn+1, 0, 0, "", false
		m.retryAfter(res.Step, res.after)
		return
	}
	if res.data != nil && !s.Back {
		m.edit(res.Step).Result, _ = res.data(nil) // see [resultChange]
	}
	res.data = nil
	m.apply(&res)
	if res.outcome == refused {
		m.blame(res.Step, CauseRefused)
	}
	if res.outcome == unrunnable {
		m.Flow.Faults = 0 // it waits for an operator
	}
}

// blame notes why a step's action has failed, if it has.
func (m *flowMachine) blame(i int, cause Cause) {
	if s := &m.Steps[i]; s.Phase == Failed && !s.Back && s.Record.Cause == "" {
		r := m.edit(i)
		r.Cause, r.Error = cause, s.Error
	}
}

func (m *flowMachine) fail(i int, cause Cause, reason string) {
	s := &m.Steps[i]
	s.Phase, s.Error, s.Stuck = Failed, reason, false
	m.blame(i, cause)
}

// endOneStep takes one step that has ended out of the row, and reports whether
// there was one. Steps end one at a time, since each may cancel others.
func (m *flowMachine) endOneStep() bool {
	for i := range m.Steps {
		if m.hasEnded(i) {
			m.end(i)
			return true
		}
	}
	// A signal goes before a timer, since it may have come while no engine looked.
	for i := range m.Steps {
		if m.Steps[i].Record.Type != Await {
			continue
		}
		if m.endWait(i); m.Steps[i].Phase == Done {
			m.end(i)
			return true
		}
	}
	for _, i := range m.byDeadline() {
		if m.inFlight(i) || m.yieldsToReply(&m.Steps[i]) {
			continue
		}
		m.endWait(i)
		if s := &m.Steps[i]; s.Record.Type == Await && s.Phase == Waiting && s.Until != 0 && m.now >= s.Until && m.run.hasAllMail(m.Txn) {
			m.timeOut(i)
		}
		if m.hasEnded(i) {
			m.end(i)
			return true
		}
	}
	return false
}

// byDeadline lists the steps so that, of several overdue timers, the earliest ends first.
func (m *flowMachine) byDeadline() []int {
	order := make([]int, len(m.Steps))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(m.Steps[a].Until, m.Steps[b].Until) })
	return order
}

// yieldsToReply reports whether a timer lasts until a reply that has come is read,
// which takes a call. It does not wait for a second try at that.
func (m *flowMachine) yieldsToReply(s *Step) bool {
	return (s.Record.Type == Sleep || s.Record.Type == Await) && s.Phase == Waiting && !s.Cancel && !m.Undoing && slices.ContainsFunc(m.Steps, func(other Step) bool {
		unread := other.Signal != nil && other.Phase != Done && other.Phase != Failed && other.Record.Began <= s.Until
		return unread && !other.Back && !other.Cancel && !other.Stuck && other.Error == ""
	})
}

// hasEnded reports whether a step has nothing left to do. One that failed and may
// have had its effect is first compensated, so that the function can take an
// error to mean that the step did nothing.
func (m *flowMachine) hasEnded(i int) bool {
	s := &m.Steps[i]
	if s.Phase != Failed || s.Back {
		return s.Phase == Done
	}
	m.blame(i, CauseFailed)
	if !s.Doubt || !s.Undo {
		return true
	}
	m.beginCompensation(s)
	return false
}

// endWait ends a step that needs no call to end: it is unwanted, its time has
// come, or its signal has.
func (m *flowMachine) endWait(i int) {
	s := &m.Steps[i]
	typ := s.Record.Type
	onlyWaits := typ == Sleep || typ == Await || typ == Poll
	refusal := s.Phase == Waiting && s.Signal != nil && s.Signal.Refusal != ""
	switch {
	case s.Back:
		m.wait(i)
	case refusal && typ == Child:
		s.Doubt = false // it has compensated itself
		m.fail(i, CauseRefused, s.Signal.Refusal)
	case refusal:
		m.wait(i)
		m.blame(i, CauseRefused)
	case m.Undoing || (s.Cancel && (!m.Decided || onlyWaits)):
		m.fail(i, CauseCancelled, cancelledText)
	case typ == Await:
		m.readMail(i)
	case typ == Poll && s.Phase == Retrying && s.Until != 0 && m.now >= s.Until:
		m.timeOut(i)
	case typ != Poll:
		m.wait(i)
		m.blame(i, CauseTimeout)
	}
}

func (m *flowMachine) timeOut(i int) {
	m.fail(i, CauseTimeout, fmt.Sprintf("no answer came within %s", m.rules(i).Wait))
}

func (m *flowMachine) readMail(i int) {
	s := &m.Steps[i]
	for letter := m.run.takeLetter(s.Name); letter != nil; letter = m.run.takeLetter(s.Name) {
		m.Flow.Unread--
		m.Flow.UnreadBytes -= len(letter.Payload)
		// The sender of a checked signal was told that it counts. If it no longer
		// decodes, the workflow is stuck until the type is restored.
		if err := m.run.taskOf(s).Fits(letter.Payload); err != nil && !letter.Checked {
			m.Note(Entry{Event: eventRejected, Step: s.Name, Detail: err.Error(), Letter: &Letter{ID: letter.ID}})
			continue
		}
		r := m.edit(i)
		r.Result, r.Letter, r.Checked = letter.Payload, letter.ID, letter.Checked
		m.succeed(i)
		return
	}
	if s.Phase == Pending {
		m.beginWait(i, "waiting")
	}
}

// end moves a step from the row to the log, and gives the function its outcome.
func (m *flowMachine) end(i int) {
	s := m.Steps[i]
	m.Steps = slices.Delete(m.Steps, i, i+1)
	r := *s.Record
	r.Undone, r.Doubt, r.Late = s.Back, s.Doubt, m.Undoing
	event := s.Status()
	if s.Phase == Failed {
		event = "gave up"
	}
	m.record(event, r)
	if !r.Undone || r.Cause != "" {
		m.follow(m.run.advance(r))
	}
}

func (m *flowMachine) record(event string, r Record) {
	m.moved = true
	m.written += r.size()
	m.Flow.Size += r.size()
	m.Note(Entry{Event: event, Step: r.Name, Detail: r.Error, Record: &r})
}

// follow makes the row agree with what the function did.
func (m *flowMachine) follow(mv *move) {
	if err := cmp.Or(mv.fault, m.checkMove(mv)); err != nil {
		m.fault(err)
		return
	}
	if mv.status != nil {
		m.Flow.Status = mv.status
	}
	for i := range m.Steps {
		if task := m.run.taskOf(&m.Steps[i]); task != nil && task.Undo {
			m.Steps[i].Undo = true // a deploy may have added it
		}
	}
	if m.Undoing {
		return
	}
	for _, b := range mv.began {
		m.beginStep(b)
	}
	for i := range m.Steps {
		s := &m.Steps[i]
		s.Cancel = s.Cancel || slices.Contains(mv.cancelled, s.Record.Number)
	}
	if mv.returned {
		m.finish(mv)
	}
}

func (m *flowMachine) checkMove(mv *move) error {
	if m.Undoing || len(mv.began) == 0 {
		return nil
	}
	underWay, size := len(m.Steps), m.written
	for _, b := range mv.began {
		size += b.size()
		if !b.Type.instant() {
			underWay++
		}
	}
	switch {
	case underWay > MaxSteps:
		return fmt.Errorf("the workflow would have %d steps under way at once and the limit is %d: lower the bounds of its nested branches", underWay, MaxSteps)
	case size > maxWrite:
		return fmt.Errorf("the workflow recorded %d bytes between two steps and the limit is %d: make the values in a step", size, maxWrite)
	case m.Flow.Size > MaxFlowHistory:
		return fmt.Errorf("the workflow's history has passed the limit of %d bytes: return references from its steps, or let it start afresh sooner", MaxFlowHistory)
	}
	return nil
}

func (m *flowMachine) beginStep(b begun) {
	m.moved = true
	m.Flow.Begun = b.Number
	m.Flow.Serial++
	r := b.Record
	r.Serial, r.Began = m.Flow.Serial, m.now
	if r.Type.instant() {
		m.record("recorded", r)
		return
	}
	r.Place = strconv.Itoa(m.Flow.Round) + ":" + r.Place
	s := Step{Name: r.Name, Type: r.Type.carriedOutAs(), Undo: r.Undo, Pivot: r.Pivot, Record: &r}
	if r.Child != nil && r.Child.ID == "" {
		r.Child = &Relative{Name: r.Child.Name, ID: m.childID(&s)}
	}
	if wait := b.task.Rules.Wait; r.Type == Poll && wait > 0 {
		s.Until = m.now + wait.Microseconds()
	}
	m.Steps = append(m.Steps, s)
}

// finish acts on the function's return.
func (m *flowMachine) finish(mv *move) {
	m.moved = true
	switch {
	case mv.err == nil:
		m.Flow.Output = mv.output
		m.endFlow()
	case errors.Is(mv.err, ErrAfresh):
		m.startAfresh(mv.output)
	case m.Decided:
		m.fault(failedPastNoReturn(mv.err))
	default:
		m.turnBack(mv.err.Error(), "")
	}
}

func failedPastNoReturn(err error) error {
	return fmt.Errorf("the function failed past its point of no return (%w): deploy code that handles this, and the run goes on", err)
}

func (m *flowMachine) endFlow() {
	m.Flow.Ended = true
	if m.Flow.Unread > 0 {
		m.Note(Entry{Event: signalDropped, Detail: fmt.Sprintf("the workflow ended with %d signals unread", m.Flow.Unread)})
	}
}

// startAfresh begins a new history with this write, and copies the unread signals into it.
func (m *flowMachine) startAfresh(input []byte) {
	m.run.afresh = true
	m.wakeAt(m.now)
	if !m.run.hasAllMail(m.Txn) {
		return // the last step is stored all the same, and a replay then comes here again
	}
	m.Note(Entry{Event: eventAfresh})
	for _, e := range m.run.unreadMail() {
		m.Note(e)
	}
	m.Data, m.Decided = input, false
	m.Timeout = max(0, m.Timeout-m.Flow.Delay)
	m.Ahead = m.CreatedAt - m.now // the timeout counts from now
	m.Flow.Since, m.Flow.Begun, m.Flow.Size, m.Flow.Delay = m.Rev+1, 0, 0, 0
	m.Flow.Round++
}

// beginUndo puts the next compensation into the row once the row is empty, and
// reports whether it did.
func (m *flowMachine) beginUndo() bool {
	if !m.Undoing || len(m.Steps) > 0 {
		return false
	}
	b := m.run.program.undoableBelow(cmp.Or(m.Flow.UndoneFrom, m.Flow.Begun+1))
	if b == nil {
		m.endFlow()
		return false
	}
	r := b.Record
	r.Result, r.Late = nil, false
	m.moved, m.Flow.UndoneFrom = true, r.Number
	m.Steps = append(m.Steps, Step{Name: r.Name, Type: r.Type.carriedOutAs(), Undo: true, Back: true, Record: &r})
	m.Note(Entry{Event: Compensating, Step: r.Name})
	return true
}

func (m *flowMachine) askForCalls() {
	for i := range m.Steps {
		s := &m.Steps[i]
		// Only a write that is full leaves a step here that needs no call.
		needsNoCall := s.Phase == Done || (s.Phase == Pending && (s.Type == Sleep || s.Type == Await)) ||
			(!s.Back && (m.Undoing || (s.Cancel && !m.Decided)))
		if m.inFlight(i) || needsNoCall {
			continue
		}
		if s.Record.Type == Poll && s.Due > m.now {
			m.wakeAt(s.Until)
		}
		m.call(i)
	}
	for i := range m.calls {
		c := &m.calls[i]
		b := m.run.program.begun[m.Steps[c.Step].Record.Number-1]
		c.task, c.actionResult = b.task, b.Result
	}
}
