package executor

import (
	"cmp"
	"time"

	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// outageDoublings bounds the wait between tries during an outage, so that its
// end is noticed soon.
const outageDoublings = 6

// apply updates a step with the result of its call, unless that result has been
// applied before or no longer counts.
func (m *machine) apply(r *result) {
	i, s := r.Step, &m.Steps[r.Step]
	if !s.wants(r) {
		return
	}
	s.Turn++
	outcome, reason := r.outcome, r.err
	if outcome == succeeded && r.data != nil {
		if data, err := r.data(m.Data); err != nil {
			outcome, reason = spoiled, err.Error()
		} else {
			m.Data = data
		}
	}
	reason = sqlstore.Clip(reason, sqlstore.MaxError)
	unknown := s.Type == Remote && (outcome == failed || outcome == spoiled || outcome == outage || outcome == fatal)
	if !s.Back && (unknown || r.mayHaveActed) {
		s.Doubt = true
	}
	switch outcome {
	case succeeded:
		if s.Type == Command && r.Local {
			s.Sent, s.Doubt, s.Stuck, s.Error = true, true, false, ""
			m.beginWait(i, "sent")
		} else {
			m.succeed(i)
		}
	case refused:
		m.refuse(i, reason)
	case failed, spoiled:
		s.Attempts, s.Error = s.Attempts+1, reason
		m.retryAfter(i, cmp.Or(r.after, m.rules(i).Retry.Delay(s.Attempts)))
		if !s.Stuck || retry.Noteworthy(s.Attempts) {
			m.Note(Entry{Event: "failed", Step: s.Name, Detail: reason})
		}
		switch rules := m.rules(i); {
		case outcome == failed && s.Attempts < rules.Retry.MaxAttempts:
		case outcome == failed && rules.Persist:
			s.Stuck = true
		default:
			m.giveUp(i)
		}
	case fatal:
		s.Attempts, s.Error, s.Fatal, s.Phase = s.Attempts+1, reason, true, Retrying
		m.Note(Entry{Event: "failed", Step: s.Name, Detail: reason})
		if m.rules(i).Persist {
			s.Stuck = true
		} else {
			m.giveUp(i)
		}
	case outage, heldBack:
		s.Outages, s.Error = s.Outages+1, reason
		m.retryAfter(i, cmp.Or(r.after, m.rules(i).Retry.Delay(min(s.Outages, outageDoublings))))
		if retry.Noteworthy(s.Outages) {
			m.Note(Entry{Event: "unavailable", Step: s.Name, Detail: reason})
		}
	case limited:
		s.Phase, s.Limit = Pending, m.rules(i).Limit
	case misfit:
		s.Outages, s.Error, s.Stuck = s.Outages+1, reason, true
		m.retryAfter(i, m.rules(i).Retry.Delay(min(s.Outages, outageDoublings)))
	case badSignal:
		s.Phase, s.Signal, s.Error = Waiting, nil, reason
		s.Stuck = s.Until == 0 && m.rules(i).Wait > 0 // its time had run out before
		m.Note(Entry{Event: "signal rejected", Step: s.Name, Detail: reason})
	case unrunnable:
		s.Phase, m.Halt = Retrying, reason
	}
}

func (m *machine) succeed(i int) {
	s := &m.Steps[i]
	m.noteHeard(s)
	s.Phase, s.Over, s.Later = Done, s.Back, nil
	s.Doubt, s.Stuck, s.Sent, s.Signal, s.Error, s.Due, s.Until = false, false, false, nil, "", 0, 0
	if m.Flow == nil { // a workflow notes it with the step's record
		m.Note(Entry{Event: s.Status(), Step: s.Name})
	}
	if s.Pivot && !m.Undoing {
		m.Decided = true
		m.Note(Entry{Event: "point of no return", Step: s.Name})
	}
}

// refuse records that a step was refused. It leaves Doubt set, because an earlier
// call may still reach the service and succeed.
func (m *machine) refuse(i int, reason string) {
	s := &m.Steps[i]
	s.Attempts, s.Error = s.Attempts+1, reason
	if !s.Stuck || retry.Noteworthy(s.Attempts) {
		m.Note(Entry{Event: "refused", Step: s.Name, Detail: reason})
	}
	if s.renewKey() {
		m.Note(Entry{Event: "new key", Step: s.Name})
		m.retryAfter(i, 0)
		return
	}
	if s.Back || m.Decided {
		m.retryAfter(i, m.rules(i).Retry.Delay(s.Attempts))
	} else {
		s.Phase = Failed
	}
	m.giveUp(i)
}

func (m *machine) retryAfter(i int, wait time.Duration) {
	m.Steps[i].Phase, m.Steps[i].Due = Retrying, m.now+wait.Microseconds()
}

// giveUp handles a step that was refused, timed out or has run out of attempts.
// The transaction rolls back if it still can. Otherwise the step is stuck: a
// saga's compensation then waits for an operator, while any other step goes on
// being retried, or goes on waiting for its signal or reply.
func (m *machine) giveUp(i int) {
	switch s := &m.Steps[i]; {
	case !s.Back && !m.noReturn():
		s.Phase, s.Due, s.Stuck = Failed, 0, false
		if m.Flow == nil { // a workflow's function decides
			m.turnBack(s.trouble(), "")
		}
	case s.Back && !m.TwoPhase && s.Phase != Waiting:
		s.Stuck, s.Phase, s.Due = true, Failed, 0
	default:
		s.Stuck = true
	}
}
