package relay

import (
	"slices"
	"strconv"
	"time"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// maxRetryAfter caps a throttling destination's wish.
const maxRetryAfter = 24 * time.Hour

// record takes a batch's outcomes. Confirms count first, so that a failure is
// judged in their light.
func (w *window) record(now time.Time, b batch, outcomes []transport.Outcome) {
	rt := b.route
	for i, it := range b.items {
		if outcomes[i].Status == transport.Confirmed {
			if rt.breaker.Open() {
				rt.newestFirst = b.newestFirst
			}
			rt.breaker.Record(now, retry.Call{Outcome: outcomes[i], Start: b.start})
			rt.lastError = ""
			w.confirm(it)
		}
	}
	for i, it := range b.items {
		if outcomes[i].Status != transport.Confirmed {
			w.fail(now, it, b.start, outcomes[i])
		}
	}
}

// confirm lets the line go on before the row is settled: a crash between the
// two repeats the send, and loses nothing.
func (w *window) confirm(it *item) {
	l := it.line
	it.route.land(it)
	if it.Parked {
		w.write(it, store.Change{Op: store.Deliver})
		w.unref(it)
	} else {
		w.leaveLine(it)
		w.delivered = append(w.delivered, it)
	}
	l.offer()
}

func (w *window) fail(now time.Time, it *item, start time.Time, outcome transport.Outcome) {
	rt := it.route
	outcome.RetryAfter = min(outcome.RetryAfter, maxRetryAfter)
	call := retry.Call{Key: it.Key, Outcome: outcome, Start: start}
	if call.Key == "" {
		call.Key = "\x00" + strconv.FormatInt(it.Seq, 10)
	}
	if it.Failed {
		call.LastFailure = it.readAt.Add(-it.FailedAgo)
	}
	costs := rt.breaker.Record(now, call)

	change := store.Change{Op: store.Fail, State: store.Retry, Attempts: it.Attempts, Error: reason(outcome), Record: costs || !it.Failed}
	rt.lastError = change.Error
	if costs {
		change.Attempts++
	}
	if outcome.Status == transport.Invalid || (costs && change.Attempts >= rt.Retry.MaxAttempts) {
		change.State, change.Ungate = store.Dead, rt.Skip
	} else {
		change.Wait = max(rt.Retry.Delay(change.Attempts), outcome.RetryAfter)
	}
	w.spill(it.line)
	w.write(it, change)
	rt.land(it)
	w.unref(it)
}

func reason(outcome transport.Outcome) string {
	if outcome.Err == nil {
		return "the transport gave the outcome " + outcome.Status.String() + " and no reason"
	}
	return outcome.Err.Error()
}

// vanished takes back a row that was cancelled before it was sent.
func (w *window) vanished(it *item) {
	l := it.line
	it.route.land(it)
	w.unref(it)
	l.offer()
}

// unsent puts a batch back, at no cost: the failure was ours.
func (w *window) unsent(now time.Time, b batch) {
	b.route.restUntil = now.Add(patience / 2)
	for _, it := range b.items {
		l := it.line
		b.route.land(it)
		l.waiting = slices.Insert(l.waiting, 0, it)
		l.offer()
	}
}
