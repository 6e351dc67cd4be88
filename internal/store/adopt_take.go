package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/uuid"
)

// AdoptLane is the lane of an adopted table.
func AdoptLane(table string) string { return "adopt:" + Label(table, MaxName) }

// Adopted is a row and the message that it makes.
type Adopted struct {
	Row AppRow
	Message
	// Fault, if not empty, is why the row makes no message. Message then holds
	// what could be made of it.
	Fault string
}

// TakeRows moves rows into the outbox and marks them, in one transaction.
//
// choose gets those of the rows that are still pending and that nobody else has
// locked, by handle, and returns the ones to take, in order. It may run twice.
func (s *Store) TakeRows(ctx context.Context, fence Fence, a *Adoption, rows []AppRow, choose func(map[string]AppRow) []Adopted) error {
	return s.fenced(ctx, fence, func(c Conn) error {
		free := s.fromRows(a, rows).then(" AND ").with(s.pending(a)...).then(" ", s.macro("for_update"), " ", s.macro("skip_locked"))
		locked, err := s.appRows(ctx, c, a, s.cut(a, a.Read), free)
		if err != nil {
			return err
		}
		byHandle := make(map[string]AppRow, len(locked))
		for _, row := range locked {
			byHandle[row.Handle] = row
		}
		var messages []NewMessage
		var taken []AppRow
		for _, adopted := range choose(byHandle) {
			if adopted.Fault == "" {
				messages, taken = append(messages, NewMessage{Message: adopted.Message}), append(taken, adopted.Row)
			} else if err := s.buryRow(ctx, c, a, &adopted); err != nil {
				return err
			}
		}
		if err := s.Enqueue(ctx, c, messages); err != nil {
			return err
		}
		return s.markRows(ctx, c, a, a.Done, "", taken)
	})
}

// markRows makes sure of its effect. A trigger or a row policy may swallow a
// change without an error, and the rows would then be sent again for ever.
func (s *Store) markRows(ctx context.Context, c Conn, a *Adoption, set []Assignment, reason string, rows []AppRow) error {
	if len(rows) == 0 {
		return nil
	}
	template, args := s.marking(a.Table, set, reason, rows).template()
	changed, err := s.exec(ctx, c, template, args...)
	if err != nil {
		return err
	}
	left, err := s.countApp(ctx, c, s.fromRows(a, rows).then(" AND ").with(s.pending(a)...))
	if err == nil && (left > 0 || changed != int64(len(rows))) {
		return fmt.Errorf("marking %d rows changed %d and left %d pending, so it was undone: look for a trigger or a row policy on the table", len(rows), changed, left)
	}
	return err
}

// buryRow makes a dead letter of a row. It has no key, so that it holds none
// back even if it is retried: its place among the key's messages is unknown.
func (s *Store) buryRow(ctx context.Context, c Conn, a *Adoption, dead *Adopted) error {
	row := []AppRow{dead.Row}
	sealed, err := s.sealRow(ctx, c, a, dead)
	if err != nil {
		return err
	}
	if _, err := s.exec(ctx, c, `UPDATE {meta} SET parked_seq = parked_seq + 1`); err != nil {
		return err
	}
	var seq int64
	if _, err := s.queryRow(ctx, c, `SELECT parked_seq FROM {meta}`, nil, &seq); err != nil {
		return err
	}
	id := Label(dead.ID, MaxName)
	if id == "" {
		id = uuid.NewString() // for operators to call it by
	}
	// The database copies the payload, so it is kept whole however large it is.
	insert := sqlText(`INSERT INTO `, s.macro("parked"), ` (enqueued_at, ready_at, failed_at, lane, route, state, attempts, seq, part,
		error, id, source, topic, type, correlation_id, envelope, payload_bytes)
		SELECT `, s.macro("now"), `, `, s.macro("now"), `, `, s.macro("now"), `, 'outbox', '', 'dead', 0, `)
	for _, value := range []any{
		seq, s.PartOf(id), Clip(dead.Fault, MaxError), id, dead.Source, Label(dead.Topic, MaxName),
		orNull(Label(dead.Type, MaxName)), orNull(Label(dead.CorrelationID, MaxName)), sealed,
	} {
		insert = insert.with(value).then(", ")
	}
	template, args := insert.then(s.asBytes(a.Payload)).with(s.fromRows(a, row)...).template()
	if _, err := s.exec(ctx, c, template, args...); err != nil {
		return err
	}
	if err := s.recordFailures(ctx, c, []int64{seq}); err != nil {
		return err
	}
	return s.markRows(ctx, c, a, a.Failed, dead.Fault, row)
}

// sealRow keeps the row's other columns, as the headers row.NAME.
func (s *Store) sealRow(ctx context.Context, c Conn, a *Adoption, dead *Adopted) ([]byte, error) {
	others := slices.DeleteFunc(slices.Clone(a.Table.Columns), func(c AppColumn) bool { return c.Name == a.Payload.Name })
	whole, err := s.appRows(ctx, c, a, s.cut(a, others), s.fromRows(a, []AppRow{dead.Row}))
	if err != nil {
		return nil, err
	}
	e := envelope{
		Source: []byte(dead.Source), ID: []byte(dead.ID), Topic: []byte(dead.Topic), Type: []byte(dead.Type), Key: []byte(dead.Key),
		CorrelationID: []byte(dead.CorrelationID), Fault: dead.Fault,
	}
	for _, row := range whole {
		for _, column := range others {
			if value, ok := row.Values[column.Name]; ok {
				e.Headers = append(e.Headers, [2][]byte{[]byte("row." + column.Name), value})
			}
		}
	}
	return json.Marshal(e)
}
