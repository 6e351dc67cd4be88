package executor

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// Limits of one transaction.
const (
	MaxData  = 1 << 20
	MaxSteps = 256
	// maxProgress keeps a row within one packet of every database, with room
	// for each step's error.
	maxProgress = 2 << 20
	maxLater    = 8
)

// Errors that the root package exports.
var (
	ErrNotFound = errors.New("no such transaction")
	ErrState    = errors.New("the transaction's state does not allow it")
	ErrInvalid  = errors.New("invalid transaction")
)

// A transaction's states.
const (
	Open         = "open" // a two-phase transaction that is not decided
	Running      = "running"
	Compensating = "compensating"
	Stuck        = "stuck"
	Completed    = "completed"
	Compensated  = "compensated"
)

// Key identifies a transaction.
type Key = store.TxnKey

// Txn is a transaction. The row's State and DueAt follow from Progress.
type Txn struct {
	store.Txn
	Progress
	// log is what the next write appends.
	log []Entry
}

// Progress is where a transaction stands. Its JSON is stored, and so is fixed.
type Progress struct {
	Steps []Step `json:"steps"`
	// Timeout turns it back if it has not passed the point of no return so long
	// after its start. Zero is never.
	Timeout time.Duration `json:"timeout,omitempty"`
	// TwoPhase means that nothing runs until a decision, which then binds
	// operators too.
	TwoPhase bool `json:"two_phase,omitempty"`
	// Decided means that it can only go forward, and Undoing only back.
	Decided bool `json:"decided,omitempty"`
	Undoing bool `json:"undoing,omitempty"`
	// Reason is why it turned back.
	Reason string `json:"reason,omitempty"`
	// Halt is why nothing of it can run until an operator retries it.
	Halt string `json:"halt,omitempty"`
	// Resolved is the state that an operator ended it in.
	Resolved string `json:"resolved,omitempty"`
}

// StepType is how a step is carried out.
type StepType string

// The types of step.
const (
	// Remote is a call whose failure leaves its effect in doubt.
	Remote StepType = "remote"
	// Local is a call that commits together with its record.
	Local StepType = "local"
	// Sleep lets time pass.
	Sleep StepType = "sleep"
	// Await waits for a signal, and then makes a call that receives it.
	Await StepType = "await"
	// Command is Local and then Await, both forward and back.
	Command StepType = "command"
)

// Phase is how far a step's action, or else its undo, has come.
type Phase string

// The phases.
const (
	Pending  Phase = ""
	Calling  Phase = "running"
	Waiting  Phase = "waiting"
	Retrying Phase = "retrying"
	Done     Phase = "done"
	Failed   Phase = "failed"
)

// Step is one step or branch. A kind sets the fields down to Spec.
type Step struct {
	Name string   `json:"name"`
	Type StepType `json:"type"`
	// After are the indexes of the steps that must be done before it.
	After []int `json:"after,omitempty"`
	// Undo says that it has a compensation.
	Undo bool `json:"undo,omitempty"`
	// Pivot makes its success the point of no return.
	Pivot bool            `json:"pivot,omitempty"`
	Spec  json.RawMessage `json:"spec,omitempty"`

	Phase Phase `json:"phase,omitempty"`
	// Back means that Phase is that of its undo. Over means that the way back
	// has passed it.
	Back bool `json:"back,omitempty"`
	Over bool `json:"over,omitempty"`
	// Doubt means that it may have had an effect, though it is not done.
	Doubt bool `json:"doubt,omitempty"`
	Stuck bool `json:"stuck,omitempty"`
	// Sent means that a command is out.
	Sent bool `json:"sent,omitempty"`
	// Turn counts its results, so that none is applied twice.
	Turn int `json:"turn,omitempty"`
	// Attempts are the failures that cost one, and Outages the others.
	Attempts int    `json:"attempts,omitempty"`
	Outages  int    `json:"outages,omitempty"`
	Error    string `json:"error,omitempty"`
	// Due is the earliest time of its next call, and Until the end of its wait.
	Due    int64   `json:"due,omitempty"`
	Until  int64   `json:"until,omitempty"`
	Signal *Signal `json:"signal,omitempty"`
	// Later came while Signal was kept, and count only if it is of no use.
	Later []Signal `json:"later,omitempty"`
}

// Signal is what a step waits for: a signal, or a command's reply.
type Signal struct {
	Payload []byte `json:"payload,omitempty"`
	// Refusal, if not empty, is why a command was refused.
	Refusal string `json:"refusal,omitempty"`
}

// Entry is a line of the log.
type Entry struct {
	At     int64  `json:"-"`
	Event  string `json:"event"`
	Step   string `json:"step,omitempty"`
	Detail string `json:"detail,omitempty"`
	By     string `json:"by,omitempty"`
}

// Note adds an entry to the log with the transaction's next write.
func (t *Txn) Note(e Entry) {
	e.Detail, e.By = store.Clip(e.Detail, store.MaxError), store.Clip(e.By, store.MaxName)
	t.log = append(t.log, e)
}

// Finished reports whether the transaction has ended.
func (t *Txn) Finished() bool { return t.State == Completed || t.State == Compensated }

// Trouble says why the transaction is stuck, or else why it turned back, or
// else what it is retrying.
func (t *Txn) Trouble() string {
	stuck := slices.IndexFunc(t.Steps, func(s Step) bool { return s.Stuck })
	retrying := slices.IndexFunc(t.Steps, func(s Step) bool { return s.Error != "" })
	switch {
	case t.Finished():
		return t.Reason
	case t.Halt != "":
		return t.Halt
	case stuck >= 0:
		return t.Steps[stuck].trouble()
	case t.Reason == "" && retrying >= 0:
		return t.Steps[retrying].trouble()
	}
	return t.Reason
}

func (s *Step) trouble() string {
	if s.Back {
		return fmt.Sprintf("compensating step %q: %s", s.Name, s.Error)
	}
	return fmt.Sprintf("step %q: %s", s.Name, s.Error)
}

// Status is the step's state in a word, for people.
func (s *Step) Status() string {
	switch {
	case s.Stuck:
		return Stuck
	case s.Back && s.Phase == Done:
		return Compensated
	case s.Back:
		return Compensating
	case s.Phase == Pending:
		return "pending"
	}
	return string(s.Phase)
}

func (t *Txn) state() string {
	every := func(is func(Step) bool) bool {
		return !slices.ContainsFunc(t.Steps, func(s Step) bool { return !is(s) })
	}
	switch {
	case t.Resolved != "":
		return t.Resolved
	case t.Halt != "" || !every(func(s Step) bool { return !s.Stuck }):
		return Stuck
	case t.Undoing && every(func(s Step) bool { return s.Over }):
		return Compensated
	case t.Undoing:
		return Compensating
	case t.undecided():
		return Open
	case every(func(s Step) bool { return s.Phase == Done }):
		return Completed
	}
	return Running
}

func (t *Txn) undecided() bool { return t.TwoPhase && !t.Decided && !t.Undoing }

// Deadline is when the transaction times out, or 0.
func (t *Txn) Deadline() int64 {
	if t.Timeout <= 0 {
		return 0
	}
	return t.CreatedAt + t.Timeout.Microseconds()
}

// Decode reads a row. One that is damaged has no steps and is halted, so that
// it can be shown and resolved, and troubles no other.
func Decode(row store.Txn) *Txn {
	t := &Txn{Txn: row}
	err := json.Unmarshal(row.Progress, &t.Progress)
	if err == nil {
		err = checkOrder(t.Steps)
	}
	if err != nil {
		t.Progress = Progress{Halt: damaged + ": " + err.Error()}
	}
	return t
}

const damaged = "the record of its steps is damaged, so restore the row or resolve it"

func (t *Txn) clone() *Txn {
	c := *t
	c.Steps, c.log = slices.Clone(t.Steps), nil
	return &c
}

// write encodes the change from before to t.
func (t *Txn) write(before *Txn, token int64) (w store.TxnWrite, err error) {
	w = store.TxnWrite{Txn: &t.Txn, Token: token}
	if !slices.Equal(t.Data, before.Data) {
		w.NewData = t.Data
	}
	if len(t.log) > 0 {
		if w.Log, err = json.Marshal(t.log); err != nil {
			return w, err
		}
	}
	// A halted row with no steps may be a damaged one: keep what it held.
	if t.Halt == "" || t.Steps != nil || t.Resolved != "" {
		t.Txn.Progress, err = json.Marshal(&t.Progress)
	}
	return w, err
}

// checkOrder refuses an order in which some step could never start.
func checkOrder(steps []Step) error {
	ready := make([]bool, len(steps))
	for found := true; found; {
		found = false
		for i, s := range steps {
			if !ready[i] && !slices.ContainsFunc(s.After, func(j int) bool { return j < 0 || j >= len(steps) || !ready[j] }) {
				ready[i], found = true, true
			}
		}
	}
	if i := slices.Index(ready, false); i >= 0 {
		return fmt.Errorf("step %q waits for itself or for a step that does not exist: correct the order", steps[i].Name)
	}
	return nil
}
