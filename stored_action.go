package surety

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// MessageAction is an operator's request for the messages that its filter
// selects. Those whose state does not allow it are passed over; but if the
// filter has a Handle or an ID and nothing could be done, the error says why
// ([ErrMessageNotFound], [ErrMessageState]).
type MessageAction struct {
	Filter MessageFilter
	// All must be set to act with an empty filter, which a variable that was
	// never set would otherwise give.
	All bool
	// By and Reason go into the history.
	By, Reason string
	// DryRun changes nothing, and counts what would be changed.
	DryRun bool
}

// ActionResult is what an operator's action did, also if it then failed. The
// fields after Changed are for messages.
type ActionResult struct {
	Changed int `json:"changed"`
	// Uncertain counts the cancelled messages that were already due, and so may
	// still arrive.
	Uncertain int `json:"uncertain,omitempty"`
	// OldestSeconds is the age of the oldest message. A receiver knows a repeat
	// only for as long as its inbox retains the first.
	OldestSeconds float64 `json:"oldest_seconds,omitempty"`
	// Warning is for people to read, if a retry or replay is older than [Retention.Inbox].
	Warning string `json:"warning,omitempty"`
}

// RetryMessages gives dead letters new attempts, each key's in order.
func (s *Store) RetryMessages(ctx context.Context, a MessageAction) (ActionResult, error) {
	return s.act(ctx, a, operation{states: []store.State{store.Dead}, repeats: true, apply: s.inner().RetryDead, rule: "only a dead letter can be retried"})
}

// DiscardMessages gives up on dead letters, which lets their keys go on. The
// history keeps them.
func (s *Store) DiscardMessages(ctx context.Context, a MessageAction) (ActionResult, error) {
	return s.act(ctx, a, operation{states: []store.State{store.Dead}, apply: s.inner().DiscardDead, rule: "only a dead letter can be discarded"})
}

// CancelMessages withdraws messages that have not gone yet: outbound ones,
// unless the filter has a Subscriber or a Handle. The history keeps them.
func (s *Store) CancelMessages(ctx context.Context, a MessageAction) (ActionResult, error) {
	return s.act(ctx, a, operation{
		states: waitingStates, outbound: a.Filter.Subscriber == "" && a.Filter.Handle == "", withdraws: true,
		apply: s.inner().Cancel, rule: "only an outbound message that has not gone yet can be cancelled",
	})
}

// ReplayMessages sends delivered messages again, once each, with their IDs and
// in their first order. It also takes discarded and cancelled ones if the filter
// has that State, a Handle or an ID.
func (s *Store) ReplayMessages(ctx context.Context, a MessageAction) (ActionResult, error) {
	states := []store.State{store.Delivered}
	if a.Filter.State != "" || a.Filter.names() {
		states = append(states, store.Discarded, store.Cancelled)
	}
	return s.act(ctx, a, operation{
		states: states, outbound: true, repeats: true, apply: s.inner().Replay,
		rule: "only an outbound message that was delivered, discarded or cancelled can be replayed",
	})
}

func (f MessageFilter) names() bool { return f.Handle != "" || f.ID != "" }

type operation struct {
	states                       []store.State
	outbound, withdraws, repeats bool
	// apply checks each row's state again, under its lock.
	apply func(context.Context, []int64, store.Note) (store.Effect, error)
	rule  string
}

// actionBatch bounds one transaction of an action.
const actionBatch = 500

var errEmptyFilter = fmt.Errorf("%w: it is empty, and so selects everything: fill it in, or set All", ErrInvalidFilter)

func (s *Store) act(ctx context.Context, a MessageAction, op operation) (ActionResult, error) {
	if !a.All && a.Filter == (MessageFilter{Page: a.Filter.Page, Limit: a.Filter.Limit, Quick: a.Filter.Quick}) {
		return ActionResult{}, errEmptyFilter
	}
	chosen, err := s.choose(ctx, a.Filter, op)
	if err != nil {
		return ActionResult{}, err
	}
	result := ActionResult{OldestSeconds: chosen.oldest.Seconds()}
	if op.repeats {
		if result.Warning, err = s.warnOfRepeat(ctx, chosen.oldest); err != nil {
			return ActionResult{}, err
		}
	}
	if a.DryRun {
		result.Changed, result.Uncertain, chosen.numbers = len(chosen.numbers), chosen.uncertain, nil
	}
	for batch := range slices.Chunk(chosen.numbers, actionBatch) {
		effect, err := op.apply(ctx, batch, store.Note{By: a.By, Reason: a.Reason})
		if err != nil {
			return result, err
		}
		result.Changed, result.Uncertain = result.Changed+effect.Changed, result.Uncertain+effect.Uncertain
		for lane := range chosen.lanes {
			s.inner().Wake(store.ParkedNews(lane))
			s.inner().Wake(lane)
		}
	}
	if result.Changed > 0 || !a.Filter.names() {
		return result, nil
	}
	return ActionResult{}, s.refusal(ctx, a.Filter, op)
}

// choice is the rows that an action is for, fixed before it changes any, so that
// it never meets its own results.
type choice struct {
	// numbers is in the order of enqueueing.
	numbers   []int64
	lanes     map[string]bool
	uncertain int
	oldest    time.Duration
}

func (s *Store) choose(ctx context.Context, filter MessageFilter, op operation) (choice, error) {
	filter.Quick = false
	chosen := choice{lanes: map[string]bool{}}
	w, err := s.walk(filter)
	if err != nil {
		return chosen, err
	}
	w.filter.States = slices.DeleteFunc(w.filter.States, func(state store.State) bool { return !slices.Contains(op.states, state) })
	if op.outbound && filter.Subscriber != "" {
		return chosen, fmt.Errorf("%w: %s: give no subscriber", ErrInvalidFilter, op.rule)
	}
	if op.outbound {
		w.filter.Lane = store.Outbox
	}
	now, err := s.inner().Now(ctx)
	if err != nil {
		return chosen, err
	}
	type row struct{ seq, number int64 }
	var rows []row
	copies := map[[16]byte]int{}
	take := func(m *store.Listed) {
		if m.Pos != 0 {
			// Each replay has left one more copy in the history. The oldest stands for all.
			sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q%d", m.Source, m.ID, m.Topic, m.Key, m.EnqueuedAt))
			if i, seen := copies[[16]byte(sum[:])]; seen {
				rows[i] = row{m.Seq, m.Pos}
				return
			}
			copies[[16]byte(sum[:])] = len(rows)
		}
		if op.withdraws && m.State != store.Delayed {
			chosen.uncertain++
		}
		rows, chosen.lanes[m.Lane] = append(rows, row{m.Seq, m.Number()}), true
		chosen.oldest = max(chosen.oldest, now.Sub(store.Time(m.EnqueuedAt)))
	}
	// The limit is on messages, and a copy is not one more.
	for limit := cmp.Or(filter.Limit, math.MaxInt); err == nil && len(rows) < limit && !w.done(); {
		err = w.run(ctx, limit-len(rows), take)
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.seq, b.seq) })
	for _, r := range rows {
		chosen.numbers = append(chosen.numbers, r.number)
	}
	return chosen, err
}

func (s *Store) refusal(ctx context.Context, filter MessageFilter, op operation) error {
	filter.State, filter.Quick = "", false
	m, found, err := s.firstMessage(ctx, filter)
	switch {
	case err != nil:
		return err
	case !found:
		return fmt.Errorf("%w: nothing stored matches %q", ErrMessageNotFound, store.Clip(cmp.Or(filter.Handle, filter.ID), store.MaxName))
	case m.Lane != store.Outbox:
		return fmt.Errorf("%w: %q was received by %q and is %s, and %s", ErrMessageState, m.ID, store.Subscriber(m.Lane), publicState(m.State), op.rule)
	}
	return fmt.Errorf("%w: %q is %s, and %s", ErrMessageState, m.ID, publicState(m.State), op.rule)
}
