package store

import (
	"context"
	"fmt"
	"time"
)

// State is why a parked row waits.
type State string

// The states of a parked row. A row still in the outbox has none.
const (
	// Delayed waits for its not_before, and then goes to the outbox's end.
	Delayed State = "delayed"
	// Queued waits for its turn: behind its key's earlier rows, or for a route
	// that is slow or down.
	Queued State = "queued"
	// Retry has failed, and waits for its next attempt.
	Retry State = "retry"
	// Dead waits for an operator.
	Dead State = "dead"
	// Unrouted waits for a process that has a route for its topic.
	Unrouted State = "unrouted"
	// Discarded is gone but for the lease holder's removing it, which releases
	// the rows behind it.
	Discarded State = "discarded"
)

// Group is the parked rows of one key on one route, which go in sequence order.
// Rows with the route "" have none here, and hold back the key on every route.
type Group struct{ Gate, Route string }

// Row is a message as the relay reads it, from the outbox or the parked table.
type Row struct {
	Message
	// Envelope holds a received message's attributes exactly; see [Store.ParkReceived].
	Envelope   []byte
	Seq        int64
	Part       int
	EnqueuedAt int64
	// Size is the bytes of payload, headers and envelope. A row larger than
	// InlineSize is read without them, which bounds a batch; see [Store.Load].
	Size int
	// State is Delayed or empty in the outbox.
	State State

	// The rest is set for a parked row only.
	Parked   bool
	Group    Group
	Attempts int
	// Scheduled says that the row has a due time, which is DueIn away.
	Scheduled bool
	DueIn     time.Duration
	// Failed says that an attempt has failed, the last one FailedAgo.
	Failed    bool
	FailedAgo time.Duration
}

// InlineSize is the largest [Row.Size] that is read with the row.
const InlineSize = 4 << 10

// Body is the part of a row that is read apart if it is large.
type Body struct {
	Headers           string
	Payload, Envelope []byte
}

const (
	outboxSize = `(COALESCE(OCTET_LENGTH(payload), OCTET_LENGTH(payload_bytes), 0) + COALESCE(OCTET_LENGTH(headers), 0))`
	parkedSize = `(` + outboxSize + ` + COALESCE(OCTET_LENGTH(envelope), 0))`
	inline     = ` <= 4096`

	attributeColumns = `seq, enqueued_at, {row_id}, topic, COALESCE(ordering_key, ''), COALESCE(type, ''), COALESCE(correlation_id, ''),
		COALESCE(source, ''), COALESCE(dataref, ''), payload IS NULL`

	outboxColumns = attributeColumns + `, {part}, ` + outboxSize + `,
		CASE WHEN ` + outboxSize + inline + ` THEN COALESCE(headers, '') ELSE '' END,
		CASE WHEN ` + outboxSize + inline + ` THEN {body} END,
		COALESCE({not_before}, 0) > enqueued_at`

	parkedColumns = attributeColumns + `, part, ` + parkedSize + `,
		CASE WHEN ` + parkedSize + inline + ` THEN COALESCE(headers, '') ELSE '' END,
		CASE WHEN ` + parkedSize + inline + ` THEN {body} END,
		CASE WHEN ` + parkedSize + inline + ` THEN envelope END,
		state, COALESCE(gate, ''), route, attempts,
		due_at IS NOT NULL, COALESCE(due_at - {now}, 0), failed_at IS NOT NULL, COALESCE({now} - failed_at, 0)`
)

func (r *Row) commonFields(more ...any) []any {
	return append([]any{
		&r.Seq, &r.EnqueuedAt, &r.ID, &r.Topic, &r.Key, &r.Type, &r.CorrelationID,
		&r.Source, &r.DataRef, &r.Binary, &r.Part, &r.Size, &r.Headers, &r.Payload,
	}, more...)
}

// readParked runs a query for parkedColumns.
func (s *Store) readParked(ctx context.Context, template string, args []any) ([]Row, error) {
	var (
		all              []Row
		row              = Row{Parked: true}
		state            string
		dueIn, failedAgo int64
	)
	fields := row.commonFields(&row.Envelope, &state, &row.Group.Gate, &row.Group.Route, &row.Attempts, &row.Scheduled, &dueIn, &row.Failed, &failedAgo)
	err := s.query(ctx, nil, template, args, func(rows Rows) error {
		err := rows.Scan(fields...)
		row.State, row.DueIn, row.FailedAgo = State(state), duration(dueIn), duration(failedAgo)
		all = append(all, row)
		return err
	})
	return all, err
}

// duration converts microseconds, and stops at a century so as not to overflow.
func duration(micros int64) time.Duration {
	const century = 100 * 365 * 24 * 3600 * 1_000_000
	return time.Duration(min(max(micros, -century), century)) * time.Microsecond
}

// Load reads large rows' bodies, from whichever table has them now. A row that
// has been cancelled meanwhile is missing from the result.
func (s *Store) Load(ctx context.Context, seqs []int64) (map[int64]Body, error) {
	bodies := make(map[int64]Body, len(seqs))
	err := s.query(ctx, nil, `
		SELECT seq, COALESCE(headers, ''), {body}, envelope FROM {parked} WHERE seq IN ?1 AND state <> 'discarded'
		UNION ALL
		SELECT seq, COALESCE(headers, ''), {body}, NULL FROM {outbox} WHERE seq IN ?1`, []any{Replan{}, seqs}, func(rows Rows) error {
		var seq int64
		var body Body
		err := rows.Scan(&seq, &body.Headers, &body.Payload, &body.Envelope)
		bodies[seq] = body
		return err
	})
	return bodies, err
}

// limit is a LIMIT clause. PostgreSQL cannot see through the subquery, and so
// prefers a plan that starts fast, whatever its stale statistics of a queue say.
func (s *Store) limit(n int) literal {
	if s.dialect.Numbered {
		return literal(fmt.Sprintf("LIMIT (SELECT %d)", n))
	}
	return literal(fmt.Sprintf("LIMIT %d", n))
}
