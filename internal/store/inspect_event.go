package store

import (
	"context"
	"encoding/json"
)

// Event is a row of the history, without its body.
type Event struct {
	Listed
	Note
}

// Events returns up to limit of the history's events that a filter with an id,
// a key or a correlation id selects, newest first. The event is the State.
func (s *Store) Events(ctx context.Context, f MessageFilter, limit int) (events []Event, err error) {
	if !f.isText() || !f.indexed() {
		return nil, s.invalid
	}
	where := f.routed()
	err = s.report(ctx, `SELECT pos, seq, event, lane, route, COALESCE(detail, ''), attempts, at, id, topic, COALESCE(ordering_key, ''), `+described+`
		FROM {history} WHERE `+where.String()+` ORDER BY pos + 0 DESC LIMIT ?`, append(append([]any{Replan{}}, where.args...), limit), func(rows Rows) error {
		var e Event
		var event string
		err := rows.Scan(&e.Pos, &e.Seq, &event, &e.Lane, &e.Route, &e.Error, &e.Attempts, &e.UpdatedAt,
			&e.ID, &e.Topic, &e.Key, &e.Type, &e.CorrelationID, &e.Source, &e.DataRef, &e.EnqueuedAt, &e.Size)
		if e.State = State(event); event != "failed" && event != "died" && json.Unmarshal([]byte(e.Error), &e.Note) == nil {
			e.Error = ""
		}
		events = append(events, e)
		return err
	})
	return events, err
}

// Receipt is an inbox row: a subscriber has handled a message.
type Receipt struct {
	Barrier
	At int64
}

// Receipts returns up to limit of the inbox's rows for the ids.
func (s *Store) Receipts(ctx context.Context, ids []string, limit int) (receipts []Receipt, err error) {
	err = s.query(ctx, nil, `SELECT subscriber, source, id, created_at FROM {inbox} WHERE id IN ? AND mark IS NULL LIMIT ?`, []any{Replan{}, ids, limit}, func(rows Rows) error {
		var r Receipt
		err := rows.Scan(&r.Subscriber, &r.Source, &r.ID, &r.At)
		receipts = append(receipts, r)
		return err
	})
	return receipts, err
}
