package store

import (
	"context"
	"math"
	"time"

	"github.com/surety-tx/surety/transport"
)

// These reads are for package suretytest. They take in whole tables.

// Backlog is the messages that an engine has yet to deal with.
type Backlog struct {
	// Outbound are due to be sent, and Inbound to be handled again.
	Outbound, Inbound int
	// Next is how long it is until another is due, or 0 for never.
	Next time.Duration
}

// Backlog counts the outbound messages and those of the subscribers' lanes, at
// one moment.
func (s *Store) Backlog(ctx context.Context, lanes []string) (b Backlog, err error) {
	var next int64
	_, err = s.queryRow(ctx, nil, `
		SELECT (SELECT COUNT(*) FROM {outbox}) + COUNT(CASE WHEN due_at <= {now} AND lane = ?1 THEN 1 END),
			COUNT(CASE WHEN due_at <= {now} AND lane <> ?1 THEN 1 END),
			COALESCE(MIN(CASE WHEN due_at > {now} THEN due_at - {now} END), 0)
		FROM {parked} WHERE lane = ?1 OR lane IN ?2`, []any{Outbox, lanes}, &b.Outbound, &b.Inbound, &next)
	b.Next = duration(next)
	return b, err
}

// DeadReasons returns the topic and error of each dead letter, oldest first.
func (s *Store) DeadReasons(ctx context.Context) (reasons []string, err error) {
	err = s.query(ctx, nil, `SELECT topic, COALESCE(error, '') FROM {parked} WHERE state = ? ORDER BY seq`, []any{string(Dead)}, func(rows Rows) error {
		var topic, reason string
		err := rows.Scan(&topic, &reason)
		reasons = append(reasons, topic+": "+reason)
		return err
	})
	return reasons, err
}

// UnfinishedTxns returns the transactions that have not ended, oldest first,
// without their data.
func (s *Store) UnfinishedTxns(ctx context.Context) ([]Txn, error) {
	return s.txns(ctx, nil, "NULL", `WHERE state NOT IN ('completed', 'compensated') ORDER BY seq`)
}

// Unsent is an outbox row as it would go out.
type Unsent struct {
	transport.Message
	// NotBefore is zero unless it is put off.
	NotBefore time.Time
}

// Unsent returns the rows of the outbox in order. No relay may be running.
func (s *Store) Unsent(ctx context.Context) ([]Unsent, error) {
	source, err := s.Source(ctx, nil)
	if err != nil {
		return nil, err
	}
	rows, err := s.Scan(ctx, nil, s.AllParts(), 0, nil, math.MaxInt32)
	unsent := make([]Unsent, len(rows))
	for i := 0; err == nil && i < len(rows); i++ {
		var body Body
		var notBefore int64
		_, err = s.queryRow(ctx, nil, `SELECT COALESCE(headers, ''), {body}, COALESCE({not_before}, 0) FROM {outbox} WHERE seq = ?`,
			[]any{rows[i].Seq}, &body.Headers, &body.Payload, &notBefore)
		if notBefore != 0 {
			unsent[i].NotBefore = Time(notBefore)
		}
		if err == nil {
			unsent[i].Message, err = Wire(&rows[i], body, source)
		}
	}
	return unsent, err
}
