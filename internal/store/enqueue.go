package store

import (
	"context"
	"strings"
	"time"
)

// Message is a message's stored form.
type Message struct {
	// Source is empty for the installation's own.
	Source, ID, Topic, Key, Type, CorrelationID string
	// Headers is a JSON object, or empty.
	Headers string
	Payload []byte
	// Binary says that the payload is in payload_bytes rather than payload.
	Binary bool
	// DataRef is a JSON transport.BlobRef, if the payload is in object storage.
	DataRef string
}

// NewMessage is a message to enqueue.
type NewMessage struct {
	Message
	// NotBefore and Delay put delivery off, to a time or by the database's clock.
	NotBefore time.Time
	Delay     time.Duration
}

// One INSERT stays under every database's limit on parameters, and under
// MariaDB's 16 MiB packet even if the driver escapes every byte.
const (
	maxInsertRows  = 1000
	maxInsertBytes = 6 << 20
)

// insertColumns are left out of an INSERT in which no message has them: each
// one named costs the writer its constraint's set-up.
var insertColumns = []struct {
	name  string
	value func(*NewMessage) any
}{
	{"topic", func(m *NewMessage) any { return m.Topic }},
	{"id", func(m *NewMessage) any { return orNull(m.ID) }},
	{"ordering_key", func(m *NewMessage) any { return orNull(m.Key) }},
	{"type", func(m *NewMessage) any { return orNull(m.Type) }},
	{"headers", func(m *NewMessage) any { return orNull(m.Headers) }},
	{"correlation_id", func(m *NewMessage) any { return orNull(m.CorrelationID) }},
	{"source", func(m *NewMessage) any { return orNull(m.Source) }},
	{"dataref", func(m *NewMessage) any { return orNull(m.DataRef) }},
	{"payload", func(m *NewMessage) any {
		if m.Binary {
			return nil
		}
		return string(m.Payload)
	}},
	{"payload_bytes", func(m *NewMessage) any {
		if !m.Binary {
			return nil
		}
		return m.Payload
	}},
}

// Enqueue inserts messages, in order, in the caller's transaction.
func (s *Store) Enqueue(ctx context.Context, c Conn, messages []NewMessage) error {
	for len(messages) > 0 {
		n, size := 0, 0
		for n < min(len(messages), maxInsertRows) {
			if size += len(messages[n].Payload) + len(messages[n].Headers); n > 0 && size > maxInsertBytes {
				break
			}
			n++
		}
		if err := s.insert(ctx, c, messages[:n]); err != nil {
			return err
		}
		messages = messages[n:]
	}
	return nil
}

func (s *Store) insert(ctx context.Context, c Conn, messages []NewMessage) error {
	names := make([]string, 0, len(insertColumns)+2)
	values := make([][]any, 0, len(insertColumns))
	for _, col := range insertColumns {
		column, used := make([]any, len(messages)), false
		for i := range messages {
			column[i] = col.value(&messages[i])
			used = used || column[i] != nil
		}
		if used {
			names, values = append(names, col.name), append(values, column)
		}
	}
	row := "(?" + strings.Repeat(", ?", len(names)-1)
	if s.skew.Load() != 0 {
		names, row = append(names, "enqueued_at"), row+", {now}"
	}
	delayed := false
	for i := range messages {
		delayed = delayed || messages[i].Delay > 0 || !messages[i].NotBefore.IsZero()
	}
	if delayed {
		names = append(names, "not_before")
	}

	rows := make([]string, len(messages))
	args := make([]any, 0, len(messages)*len(names)+1)
	if len(messages) > 1 {
		args = append(args, Replan{}) // its many shapes would flood the driver's cache
	}
	for i, m := range messages {
		for _, column := range values {
			args = append(args, column[i])
		}
		switch {
		case m.Delay > 0:
			rows[i], args = row+", "+s.dialect.Timestamp("({now} + ?)")+")", append(args, m.Delay.Microseconds())
		case !m.NotBefore.IsZero():
			rows[i], args = row+", "+s.dialect.Timestamp("?")+")", append(args, m.NotBefore.UnixMicro())
		case delayed:
			rows[i] = row + ", NULL)"
		default:
			rows[i] = row + ")"
		}
	}
	_, err := s.exec(ctx, c, "INSERT INTO {outbox} ("+strings.Join(names, ", ")+") VALUES "+strings.Join(rows, ", "), args...)
	return err
}
