package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/txn/branch"
	"github.com/surety-tx/surety/internal/txn/txnstore"
)

// A workflow with a long history stays in memory for a moment when it begins to
// wait. Otherwise one that takes many short waits would be replayed after each.
const (
	lingerSteps  = 32
	lingerTime   = 2 * time.Second
	maxLingering = 256
)

// errStale means that the function in memory has taken another way than the row.
var errStale = fmt.Errorf("%w: the workflow must be replayed", errNotSaved)

// flowRun is what a run keeps of its workflow between transitions.
//
// A transition may be worked out more than once before it is stored, as when a
// signal changes the row first. The function cannot go back, so its moves are
// kept until then, and used again for as long as the same steps end in the same
// way. If they do not, the function is replayed.
type flowRun struct {
	*flowRunner
	// history has been read, and is yet to be replayed. damage stands in for it.
	history *History
	damage  error
	program *Program
	of      hungRun
	// stamp is that of the stored state to which moves are to be applied.
	stamp int64
	// moves are not stored yet. The first is the replay's, or an empty one.
	moves []*move

	// mail holds the unread signals by name. It has all up to lastLetter, and the
	// log has no other up to mailRev.
	mail                map[string][]Entry
	lastLetter, mailRev int64
	// stampedLetter is the newest signal that a row with the stamp is sure to have.
	stampedLetter int64

	// These belong to the transition that was worked out last.
	movesUsed     int
	lettersTaken  map[string]int
	stale, afresh bool

	lingerTimer *time.Timer
}

// hungRun is a workflow whose function hangs. It is not replayed meanwhile, since each
// replay would leave one more goroutine. One that compensates may not get that far.
type hungRun struct {
	seq, createdAt int64
	round          int
	undoing        bool
}

// stillHangs returns the fault of an earlier run of the function that has not come back.
func (f *flowRun) stillHangs() error {
	found, _ := f.hung.Load(f.of)
	if group, ok := found.(*branch.Group); ok && group.StillHangs() {
		return group.Fault()
	}
	f.hung.Delete(f.of)
	return nil
}

// open returns the memory of a workflow that lingers, or else an empty one.
func (f *flowRunner) open(t *Txn) *flowRun {
	f.lingerMu.Lock()
	defer f.lingerMu.Unlock()
	run := f.lingering[t.Seq]
	if run == nil || !run.lingerTimer.Stop() {
		return &flowRun{flowRunner: f}
	}
	delete(f.lingering, t.Seq)
	return run
}

// close lets the function go, now or after it has lingered.
func (f *flowRun) close(t *Txn) {
	f.lingerMu.Lock()
	defer f.lingerMu.Unlock()
	seq := t.Seq
	if f.program == nil || t.Finished() || t.Flow == nil || t.Flow.Begun < lingerSteps || len(f.lingering) >= maxLingering || f.lingering[seq] != nil {
		f.forget()
		return
	}
	f.lingering[seq] = f
	f.lingerTimer = time.AfterFunc(lingerTime, func() {
		f.lingerMu.Lock()
		defer f.lingerMu.Unlock()
		delete(f.lingering, seq)
		f.forget()
	})
}

func (f *flowRun) forget() {
	if f.program != nil {
		f.program.branches.Stop()
		if f.program.branches.Hung() {
			f.hung.Store(f.of, f.program.branches)
		}
	}
	f.program, f.history, f.damage, f.moves, f.mail = nil, nil, nil, nil, nil
}

// needsFunction reports whether the workflow's next transition runs its function.
func (t *Txn) needsFunction(now int64) bool {
	delayed := t.Flow.Delay > 0 && t.Flow.Begun == 0 && now < t.startsAt() && !t.Undoing
	return !t.Finished() && !delayed && (t.Halt == "" || t.Flow.Faults > 0)
}

// load reads what memory lacks for the next transition of t.
func (f *flowRun) load(ctx context.Context, t *Txn) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if f.program != nil && f.stamp == t.Flow.Stamp {
		current, err := f.loadNewMail(ctx, t)
		if err != nil || current {
			return err
		}
	}
	f.forget()
	h := &History{}
	if t.Rev > 0 && (t.Flow.Begun > 0 || t.Flow.Unread > 0) {
		var err error
		h, err = ReadHistory(ctx, f.store, t)
		if errors.Is(err, errDamagedLog) {
			f.damage = err
		} else if err != nil {
			return err
		}
	}
	f.history, f.stamp, f.stampedLetter, f.mail = h, t.Flow.Stamp, 0, map[string][]Entry{}
	f.addMail(h.unread(), t)
	return nil
}

// loadNewMail reports false if the new signals do not follow on from those in memory.
func (f *flowRun) loadNewMail(ctx context.Context, t *Txn) (current bool, err error) {
	if f.hasAllMail(t) {
		return true, nil
	}
	h, err := readHistory(ctx, f.store, nil, t, f.mailRev+1)
	if err != nil && !errors.Is(err, errDamagedLog) {
		return false, err
	}
	if err != nil || len(h.letters) == 0 || h.letters[0].Letter.After != f.lastLetter {
		return false, nil
	}
	f.addMail(h.letters, t)
	return true, nil
}

func (f *flowRun) addMail(letters []Entry, t *Txn) {
	for _, e := range letters {
		f.mail[e.Step] = append(f.mail[e.Step], e)
	}
	f.lastLetter, f.mailRev = t.Flow.LastLetter, t.Rev
}

func (f *flowRun) hasAllMail(t *Txn) bool { return f.lastLetter == t.Flow.LastLetter }

// hasUnstampedMail reports whether a failover could lose a signal that is in memory, and
// leave the stamp as it is.
func (f *flowRun) hasUnstampedMail(t *Txn) bool {
	return t.Flow.Unread > 0 && f.lastLetter != f.stampedLetter
}

// takeLetter returns the oldest unread signal of a name, or nil.
func (f *flowRun) takeLetter(name string) *Letter {
	taken := f.lettersTaken[name]
	if taken == len(f.mail[name]) {
		return nil
	}
	if f.lettersTaken == nil {
		f.lettersTaken = map[string]int{}
	}
	f.lettersTaken[name]++
	return f.mail[name][taken].Letter
}

func (f *flowRun) unreadMail() (letters []Entry) {
	for _, name := range slices.Sorted(maps.Keys(f.mail)) {
		letters = append(letters, f.mail[name][f.lettersTaken[name]:]...)
	}
	return letters
}

// beginTransition returns the first move, which is nil if the function is not to run.
func (f *flowRun) beginTransition(t *Txn) *move {
	f.movesUsed, f.lettersTaken, f.stale, f.afresh = 1, nil, false, false
	switch {
	case !t.needsFunction(t.UpdatedAt):
		f.forget()
		return nil
	case f.damage != nil:
		return &move{fault: f.damage}
	case f.history != nil:
		f.of = hungRun{t.Seq, t.CreatedAt, t.Flow.Round, t.Undoing}
		if fault := f.stillHangs(); fault != nil {
			return &move{fault: fault}
		}
		row := t.Txn
		f.program = &Program{store: f.store, dry: t.Undoing, now: func() int64 { return txnstore.TxnNow(f.store, &row) }}
		f.moves = []*move{replay(f.fn, t, f.history, f.program)}
		f.history = nil
	case f.program == nil:
		f.stale = true
		return nil
	}
	return f.moves[0]
}

// advance returns what the function does when a step has ended.
func (f *flowRun) advance(r Record) *move {
	if f.movesUsed == len(f.moves) {
		f.moves = append(f.moves, f.program.advance(r))
	}
	mv := f.moves[f.movesUsed]
	f.movesUsed++
	was := mv.cause
	if was.Serial != r.Serial || was.Cause != r.Cause || was.Error != r.Error || was.Late != r.Late || !bytes.Equal(was.Result, r.Result) {
		f.stale = true
		return &move{}
	}
	return mv
}

// endTransition reports whether the function stands where the transition leaves the row.
func (f *flowRun) endTransition() bool { return !f.stale && f.movesUsed >= len(f.moves) }

// taskOf returns nil if the function has not come as far as the step.
func (f *flowRun) taskOf(s *Step) *Task {
	if f.program == nil || f.program.branches.Hung() || s.Record.Number > len(f.program.begun) {
		return nil
	}
	task := f.program.begun[s.Record.Number-1].task
	if task == nil {
		// The step has ended in a move that this transition has yet to use.
		return &Task{Fits: func([]byte) error { return nil }}
	}
	return task
}

// stored makes the last transition final.
func (f *flowRun) stored(t *Txn) {
	if f.program == nil || t.Halt != "" || f.afresh {
		f.forget()
		return
	}
	f.stamp, f.stampedLetter, f.moves = t.Flow.Stamp, t.Flow.LastLetter, append(f.moves[:0], &move{})
	for name, taken := range f.lettersTaken {
		f.mail[name] = f.mail[name][taken:]
	}
	f.lettersTaken = nil
	if f.hasAllMail(t) {
		f.mailRev = t.Rev
	}
}
