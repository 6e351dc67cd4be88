package surety

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/suggest"
)

// MessageFilter selects stored messages. A zero field selects all, and text
// must match exactly.
type MessageFilter struct {
	Handle                 string
	ID, Key, CorrelationID string
	// Search matches the ID, the key or the correlation id.
	Search                   string
	Topic, Route, Subscriber string
	State                    MessageState
	// Cause is that of a [DeadCause].
	Cause string
	// Since and Until bound the time of enqueueing; Until is left out.
	Since, Until time.Time

	// Page is the Next of the previous page.
	Page string
	// Limit is at most 1,000 for a list, where it defaults to 100. An action has
	// no limit by default.
	Limit int
	// Quick bounds a list's time whatever the backlog: where no index helps, it
	// examines 20,000 rows for a page, which may then be Partial.
	Quick bool
}

// MessagePage is a part of a list.
type MessagePage struct {
	Messages []StoredMessage `json:"messages"`
	// Next continues the list, and is empty at its end.
	Next string `json:"next,omitempty"`
	// Partial says that a quick search stopped before the page was full.
	Partial bool `json:"partial,omitempty"`
}

const (
	defaultPage = 100
	maxPage     = 1000
	quickWindow = 20_000
)

// Messages lists messages, newest first: by the time of enqueueing, or of
// reaching a final state.
func (s *Store) Messages(ctx context.Context, filter MessageFilter) (MessagePage, error) {
	if filter.Limit > maxPage {
		return MessagePage{}, fmt.Errorf("%w: a limit of %d is out of range: list 1 to %d messages at a time", ErrInvalidFilter, filter.Limit, maxPage)
	}
	w, err := s.walk(filter)
	if err != nil {
		return MessagePage{}, err
	}
	page, limit := MessagePage{Messages: []StoredMessage{}}, cmp.Or(filter.Limit, defaultPage)
	if err := w.run(ctx, limit, func(m *store.Listed) { page.Messages = append(page.Messages, publicMessage(m)) }); err != nil {
		return MessagePage{}, err
	}
	if !w.done() {
		page.Next, page.Partial = fmt.Sprintf(pageFormat, w.at[0], w.at[1], w.at[2]), len(page.Messages) < limit
	}
	return page, nil
}

func (s *Store) firstMessage(ctx context.Context, filter MessageFilter) (first store.Listed, found bool, err error) {
	w, err := s.walk(filter)
	if err == nil {
		err = w.run(ctx, 1, func(m *store.Listed) { first, found = *m, true })
	}
	return first, found, err
}

var (
	pendingStates = []store.State{store.Queued, store.Retry, store.Blocked, store.Unrouted}
	waitingStates = slices.Concat(pendingStates, []store.State{store.Delayed, store.Dead})
	finalStates   = []store.State{store.Delivered, store.Handled, store.Discarded, store.Cancelled}
)

func (state MessageState) stored() ([]store.State, error) {
	all := slices.Concat(waitingStates, finalStates)
	switch state {
	case "":
		return all, nil
	case MessagePending:
		return slices.Clone(pendingStates), nil
	default:
	}
	names := make([]string, len(all))
	for i, stored := range all {
		if names[i] = string(publicState(stored)); names[i] == string(state) {
			return []store.State{stored}, nil
		}
	}
	return nil, fmt.Errorf("%w: %q is not a message's state: %s", ErrInvalidFilter, store.Clip(string(state), 60), suggest.Hint(string(state), names))
}

// messageWalk goes through the shelves together, newest first.
type messageWalk struct {
	store  *store.Store
	filter store.MessageFilter
	cause  string
	// at is the number below which each shelf goes on: 0 at first, then exhausted.
	at [store.Shelves]int64
}

const (
	exhausted  = -1
	pageFormat = "%d.%d.%d"
)

func (s *Store) walk(f MessageFilter) (w *messageWalk, err error) {
	// A received message's attributes are stored as labels.
	w = &messageWalk{store: s.inner(), cause: f.Cause, filter: store.MessageFilter{
		ID: store.Label(f.ID, store.MaxName), Key: store.Gate(f.Key), CorrelationID: store.Label(f.CorrelationID, store.MaxName), Topic: f.Topic, Route: f.Route,
	}}
	if f.Search != "" {
		w.filter.Any = searchTerms(f.Search)
	}
	switch {
	case f.Limit < 0:
		return nil, fmt.Errorf("%w: the limit is %d: use a positive one", ErrInvalidFilter, f.Limit)
	case f.Route != "" && f.Subscriber != "":
		return nil, fmt.Errorf("%w: a message has a route or a subscriber, never both: give one", ErrInvalidFilter)
	case f.Route != "":
		w.filter.Lane = store.Outbox
	case f.Subscriber != "":
		w.filter.Lane = store.InboxLane(f.Subscriber)
	}
	if !f.Since.IsZero() {
		w.filter.Since = f.Since.UnixMicro()
	}
	if !f.Until.IsZero() {
		w.filter.Until = max(f.Until.UnixMicro(), 1)
	}
	if f.Page != "" {
		if _, err := fmt.Sscanf(f.Page, pageFormat, &w.at[0], &w.at[1], &w.at[2]); err != nil {
			return nil, fmt.Errorf("%w: %q is not a page: use the Next of the one before", ErrInvalidFilter, store.Clip(f.Page, 60))
		}
	}
	// A waiting message's handle is looked for among the newest of the history too.
	if f.Quick || f.Handle != "" {
		w.filter.Window = quickWindow
	}
	if f.Handle != "" {
		if w.filter.Seq, w.filter.Pos, err = parseHandle(f.Handle); err != nil {
			return nil, err
		}
	}
	if w.filter.Pos != 0 {
		w.at[store.OutboundShelf], w.at[store.ReceivedShelf] = exhausted, exhausted
	}
	if f.Cause != "" {
		f.State = cmp.Or(f.State, MessageDead)
	}
	w.filter.States, err = f.State.stored()
	return w, err
}

func searchTerms(text string) []string {
	return slices.Compact([]string{store.Label(text, store.MaxName), store.Gate(text)})
}

func (w *messageWalk) done() bool { return slices.Max(w.at[:]) < 0 }

// run visits up to limit messages.
func (w *messageWalk) run(ctx context.Context, limit int, visit func(*store.Listed)) error {
	for examined := 0; limit > 0 && !w.done(); {
		batch := min(limit, maxPage)
		if w.cause != "" {
			batch = maxPage
		}
		cut, err := w.step(ctx, batch, func(m *store.Listed) bool {
			if examined++; w.cause == "" || causeOf(m.Error) == w.cause {
				visit(m)
				limit--
			}
			return limit > 0
		})
		if err != nil {
			return err
		}
		if w.filter.Seq != 0 {
			w.at = [store.Shelves]int64{exhausted, exhausted, exhausted}
		}
		if cut || w.filter.Window != 0 && examined >= w.filter.Window {
			break
		}
	}
	return nil
}

// step reads each shelf once and visits up to batch rows, while visit says to go
// on. cut means that a shelf's window ended first.
func (w *messageWalk) step(ctx context.Context, batch int, visit func(*store.Listed) bool) (cut bool, err error) {
	var rows [store.Shelves][]store.Listed
	var floors [store.Shelves]int64
	for shelf := range store.Shelves {
		if w.at[shelf] < 0 {
			continue
		}
		// One more than can be visited tells whether the shelf goes on.
		if rows[shelf], floors[shelf], err = w.store.ListMessages(ctx, shelf, w.filter, w.at[shelf], batch+1); err != nil {
			return false, err
		}
	}
	latest := func(shelf store.Shelf) int64 {
		if shelf == store.HistoryShelf {
			return rows[shelf][0].UpdatedAt
		}
		return rows[shelf][0].EnqueuedAt
	}
	for more := true; more && batch > 0; batch-- {
		newest := store.Shelves
		for shelf := range store.Shelves {
			if len(rows[shelf]) > 0 && (newest == store.Shelves || latest(shelf) > latest(newest)) {
				newest = shelf
			}
		}
		if newest == store.Shelves {
			break
		}
		m := &rows[newest][0]
		rows[newest], w.at[newest], more = rows[newest][1:], m.Number(), visit(m)
	}
	for shelf := range store.Shelves {
		if len(rows[shelf]) == 0 {
			w.at[shelf], cut = cmp.Or(floors[shelf], exhausted), cut || floors[shelf] != 0
		}
	}
	return cut, nil
}
