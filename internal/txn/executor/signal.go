package executor

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/surety-tx/surety/internal/text/jsonfit"
)

// Signal is like [Txn.Deliver], but returns [ErrState] if the step will never read
// the signal. Repeating the signal that the step takes does nothing. usable
// reports whether the step is sure to accept a signal that is stored for it.
func (t *Txn) Signal(step string, signal Signal, now int64, usable func(Signal) bool) error {
	i := t.Index(step)
	if i < 0 || (t.Steps[i].Type != Await && t.Steps[i].Type != Command) {
		return t.Deliver(step, false, signal) // which names the mistake
	}
	s := &t.Steps[i]
	kept := s.signals()
	digest := signal.digest()
	isRepeat := func(k Signal) bool { return k.digest() == digest }
	unread := func(format string, args ...any) error {
		return t.errState("will not read signal %q: %s", step, fmt.Sprintf(format, args...))
	}
	switch {
	case t.Undoing: // without the reason, since a message's error is not encrypted
		return unread("it is %s", t.State)
	case s.Heard == digest && t.State != Compensated:
		return nil
	case t.Finished():
		return unread("it is %s", t.State)
	case s.Phase == Done:
		return unread("the step has taken another signal")
	case t.Deadline() != 0 && now >= t.Deadline() && !t.noReturn():
		return unread("it has timed out after %s", t.Timeout)
	case s.Type == Await && s.Stuck && s.Signal != nil && (s.Attempts > 0 || s.Signal.OtherVersion) && s.Phase != Waiting && s.Signal.digest() != digest:
		// The step would refuse its stored signal for ever: it is past the point of no return,
		// or the signal is of another version and does not fit. Replace it with the new one.
		t.Note(Entry{Event: signalDropped, Step: step, Detail: "the step refused it, and another has come"})
		t.noteDropped(s, slices.DeleteFunc(slices.Clone(s.Later), isRepeat), "another has come")
		s.Signal, s.Later, s.Phase, s.Turn, s.Due = nil, nil, Waiting, s.Turn+1, 0
	case slices.ContainsFunc(kept, isRepeat):
		return nil
	case slices.ContainsFunc(kept, usable):
		return unread("the step has another signal, and only the first counts")
	case len(s.Later) >= maxLater:
		return unread("%d other signals wait for the step", len(kept))
	}
	return t.Deliver(step, false, signal)
}

// Decode lets the payload of another program or version have more fields than into.
// One that was sent as that type must still fit whole, or a renamed field would read
// as zero. With no payload, into is left as it is.
func (s Signal) Decode(into any) error {
	switch {
	case len(s.Payload) == 0:
		return nil
	case s.Checked && !s.OtherVersion:
		return DecodeState(s.Payload, into)
	}
	return DecodePayload(s.Payload, into)
}

const signalDropped = "signal dropped"

// signals are those that the step keeps, in the order in which it tries them.
func (s *Step) signals() []Signal {
	if s.Signal == nil {
		return s.Later
	}
	return append([]Signal{*s.Signal}, s.Later...)
}

// noteHeard remembers the digest of the signal that a step has read, and logs its
// other signals as dropped.
func (t *Txn) noteHeard(s *Step) {
	if s.Signal != nil && !s.Back {
		s.Heard = s.Signal.digest()
	}
	t.noteDropped(s, s.Later, "the step took an earlier one")
}

// noteDropped logs signals that no step will read. Their senders have already been
// told that they were accepted.
func (t *Txn) noteDropped(s *Step, signals []Signal, why string) {
	if s.Type == Await {
		for range signals {
			t.Note(Entry{Event: signalDropped, Step: s.Name, Detail: why})
		}
	}
}

func (s Signal) equal(other Signal) bool {
	return s.Refusal == other.Refusal && slices.Equal(s.Payload, other.Payload)
}

// digest is the same for payloads that differ only in spaces or the order of their fields.
func (s Signal) digest() string {
	payload := s.Payload
	var tree any
	if jsonfit.Decode(payload, &tree) == nil {
		payload, _ = json.Marshal(tree) // what was decoded always encodes
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s", s.Refusal, payload))
	return hex.EncodeToString(sum[:16])
}
