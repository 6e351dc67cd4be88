package surety

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/surety-tx/surety/internal/store"
)

// Errors of an operator's requests, to match with [errors.Is].
var (
	// ErrMessageNotFound means that no such message is stored.
	ErrMessageNotFound = errors.New("no such message")
	// ErrMessageState means that a message's state does not allow what was asked.
	ErrMessageState = errors.New("the message's state does not allow that")
	// ErrInvalidFilter means that a filter, handle or page is malformed.
	ErrInvalidFilter = errors.New("invalid filter")
)

// MessageState is where a stored message stands.
type MessageState string

// The states. The last four are final, and are kept in the history.
const (
	// MessagePending is due and waits for its turn. As a filter, and in
	// [Backlog], it takes in the next three as well.
	MessagePending MessageState = "pending"
	// MessageRetrying has failed, and waits for its next attempt.
	MessageRetrying MessageState = "retrying"
	// MessageBlocked waits behind its key's dead letter.
	MessageBlocked MessageState = "blocked"
	// MessageUnrouted waits for an engine that has a route for its topic.
	MessageUnrouted MessageState = "unrouted"
	// MessageDelayed is not due yet.
	MessageDelayed MessageState = "delayed"
	// MessageDead waits for an operator.
	MessageDead      MessageState = "dead"
	MessageDelivered MessageState = "delivered"
	// MessageHandled was received, had to wait, and has now been handled. One
	// that is handled at once is never stored.
	MessageHandled   MessageState = "handled"
	MessageDiscarded MessageState = "discarded"
	MessageCancelled MessageState = "cancelled"
)

// StoredMessage is a message as an operator sees it.
type StoredMessage struct {
	// Handle tells it from others with its ID.
	Handle string       `json:"handle"`
	ID     string       `json:"id"`
	State  MessageState `json:"state"`
	Topic  string       `json:"topic"`
	Key    string       `json:"key,omitempty"`
	Type   string       `json:"type,omitempty"`
	// Source is empty for this installation's own.
	Source        string `json:"source,omitempty"`
	CorrelationID string `json:"correlation_id,omitempty"`
	// Subscriber is set if the message was received. Otherwise Route is, once a
	// relay has tried the message or set it aside.
	Subscriber string `json:"subscriber,omitempty"`
	Route      string `json:"route,omitempty"`
	Attempts   int    `json:"attempts"`
	// Error is its last failure.
	Error      string    `json:"error,omitempty"`
	EnqueuedAt time.Time `json:"enqueued_at"`
	// UpdatedAt is when it last failed or reached its final state, or zero.
	UpdatedAt time.Time `json:"updated_at,omitzero"`
	// DueAt is when a delayed or retrying message goes, or zero.
	DueAt time.Time `json:"due_at,omitzero"`
	// Size is the bytes of the payload that the database holds.
	Size int `json:"size"`

	// The rest is filled in by [Store.Message] only. The payload is in Payload if
	// it is UTF-8, in PayloadBytes if not, or in a bucket at PayloadURL.
	ContentType  string            `json:"content_type,omitempty"`
	Headers      map[string]string `json:"headers,omitempty"`
	Payload      string            `json:"payload,omitempty"`
	PayloadBytes []byte            `json:"payload_bytes,omitempty"`
	PayloadURL   string            `json:"payload_url,omitempty"`
	// Log is its attempts and operators' actions, oldest first.
	Log []TimelineEvent `json:"log,omitempty"`
}

// A handle is a letter for the table and the row's number there.
const (
	waitingHandle = "m"
	historyHandle = "h"
)

func handleOf(m *store.Listed) string {
	if m.Pos != 0 {
		return historyHandle + strconv.FormatInt(m.Pos, 10)
	}
	return waitingHandle + strconv.FormatInt(m.Seq, 10)
}

func parseHandle(handle string) (seq, pos int64, err error) {
	n, err := strconv.ParseInt(handle[1:], 10, 64)
	switch {
	case err == nil && n > 0 && handle[:1] == waitingHandle:
		return n, 0, nil
	case err == nil && n > 0 && handle[:1] == historyHandle:
		return 0, n, nil
	}
	return 0, 0, fmt.Errorf("%w: %q is not a message's handle, such as m12 or h34: take one from a list", ErrInvalidFilter, store.Clip(handle, 60))
}

func timeOrZero(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return store.Time(micros)
}

func publicState(state store.State) MessageState {
	switch state {
	case store.Queued:
		return MessagePending
	case store.Retry:
		return MessageRetrying
	default:
		return MessageState(state)
	}
}

func publicMessage(m *store.Listed) StoredMessage {
	public := StoredMessage{
		Handle: handleOf(m), ID: m.ID, State: publicState(m.State), Topic: m.Topic, Key: m.Key, Type: m.Type, Source: m.Source,
		CorrelationID: m.CorrelationID, Subscriber: store.Subscriber(m.Lane), Attempts: m.Attempts, Error: m.Error,
		EnqueuedAt: store.Time(m.EnqueuedAt), UpdatedAt: timeOrZero(m.UpdatedAt), Size: m.Size,
	}
	if m.Lane == store.Outbox {
		public.Route = m.Route
	}
	if m.State == store.Delayed || m.State == store.Retry {
		public.DueAt = timeOrZero(m.DueAt)
	}
	return public
}

// Message returns the message with a handle, with its payload and its log. A
// waiting message's handle still finds it for a while after it has gone.
func (s *Store) Message(ctx context.Context, handle string) (StoredMessage, error) {
	// The message may move on between finding it and reading its body.
	for try := 0; try < 2 && handle != ""; try++ {
		m, found, err := s.firstMessage(ctx, MessageFilter{Handle: handle})
		if err != nil {
			return StoredMessage{}, err
		}
		if !found {
			break
		}
		body, found, err := s.inner().LoadListed(ctx, &m)
		if err != nil {
			return StoredMessage{}, err
		}
		if found {
			return s.describe(ctx, &m, body)
		}
	}
	return StoredMessage{}, fmt.Errorf("%w: none has the handle %q; look for it by its ID", ErrMessageNotFound, handle)
}

func (s *Store) describe(ctx context.Context, m *store.Listed, body store.Body) (StoredMessage, error) {
	public := publicMessage(m)
	// What cannot be sent is still worth seeing, and its Error says what is wrong.
	sent, _ := store.Wire(&store.Row{Message: m.Message}, body, "")
	public.ContentType, public.Headers = sent.ContentType, sent.Headers
	if sent.Blob != nil {
		public.PayloadURL = sent.Blob.URL
	}
	if utf8.Valid(body.Payload) {
		public.Payload = string(body.Payload)
	} else {
		public.PayloadBytes = body.Payload
	}
	events, err := s.inner().Events(ctx, store.MessageFilter{ID: m.ID, Lane: m.Lane, Since: m.EnqueuedAt, Until: m.EnqueuedAt + 1}, maxTimeline)
	for _, e := range slices.Backward(events) {
		// A delayed or replayed message has had other numbers.
		if e.Seq == m.Seq || m.Lane == store.Outbox && e.Topic == m.Topic && e.Key == m.Key {
			public.Log = append(public.Log, historyEvent(&e))
		}
	}
	return public, err
}
