package store

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Scan appends to all the oldest outbox rows of the partitions that are above
// floor and not among except. The floor must come from a [Horizon] or a
// [Store.Census].
func (s *Store) Scan(ctx context.Context, all []Row, parts Parts, floor int64, except []int64, limit int) ([]Row, error) {
	template := `SELECT ` + outboxColumns + ` FROM {outbox} WHERE seq > ?1 AND ` + s.inParts("{part}", parts)
	if len(except) > 0 {
		template += ` AND seq + 0 NOT IN ?3` // + 0 spares the planner thousands of ranges
	}
	template += ` ORDER BY seq ?2`
	if s.dialect.Numbered {
		// The outer limit keeps the plan's cost under that at which PostgreSQL
		// compiles it, which would slow every read of a backlog of millions.
		template = `SELECT * FROM (` + template + `) batch ORDER BY seq LIMIT ` + strconv.Itoa(limit)
	}
	var (
		row     Row
		delayed bool
	)
	fields := row.commonFields(&delayed)
	err := s.query(ctx, nil, template, []any{Replan{}, floor, s.limit(limit), except}, func(rows Rows) error {
		err := rows.Scan(fields...)
		if row.State = ""; delayed {
			row.State = Delayed
		}
		all = append(all, row)
		return err
	})
	return all, err
}

// Census lists the oldest outbox rows of the partitions that are above floor.
func (s *Store) Census(ctx context.Context, parts Parts, floor int64, limit int) ([]int64, error) {
	return column[int64](ctx, s, nil, `SELECT seq FROM {outbox} WHERE seq > ? AND `+s.inParts("{part}", parts)+` ORDER BY seq ?`, Replan{}, floor, s.limit(limit))
}

// Finish takes delivered rows out of the outbox.
func (s *Store) Finish(ctx context.Context, fence Fence, route string, seqs []int64, history bool) error {
	finish := func(c Conn, where string, seqs []int64) error {
		m := move{from: "{outbox}", where: where, args: []any{Replan{}, seqs, route, fence.Lane, fence.TokenSum}}
		if history {
			m.into = `{history} (at, event, lane, route, attempts, seq, ` + messageColumns + `)`
			m.values = `{now}, 'delivered', ?3, ?2, 1, seq, ` + outboxMessage
		}
		return s.move(ctx, c, m)
	}
	if s.dialect.DataModifyingWith {
		return s.withPool(ctx, func(c Conn) error { return finish(c, `seq IN ?1 AND `+s.fenceHolds(fence, "?3", "?4"), seqs) })
	}
	return s.fenced(ctx, fence, func(c Conn) error {
		return s.inChunks(seqs, func(seqs []int64) error { return finish(c, `seq IN ?1`, seqs) })
	})
}

// Horizon finds a sequence number at or below which no outbox row can still
// commit. Scans may start from there, and skip the dead index entries that an
// old snapshot keeps from being cleaned up.
//
// Sequence order is not commit order, so it notes the last number drawn and the
// transactions that have drawn any, and waits until those have all ended.
type Horizon struct {
	// Safe holds for scans that begin after the [Store.Observe] that set it.
	Safe int64

	candidate int64
	waitFor   []string
}

// Observe moves the horizon on as far as it can. On MySQL it never moves: that
// does not tell an ordinary user who is writing.
func (s *Store) Observe(ctx context.Context, h *Horizon) error {
	if s.dialect.SingleWriter {
		h.Safe = math.MaxInt64
	}
	if s.dialect.Writers == "" {
		return nil
	}
	var drawn int64
	var writers string
	found, err := s.queryRow(ctx, nil, s.dialect.Writers, nil, &drawn, &writers)
	if found && err == nil {
		h.observe(drawn, strings.Fields(writers))
	}
	return err
}

func (h *Horizon) observe(drawn int64, writers []string) {
	prepared := func(writer string) bool { return strings.HasPrefix(writer, "prepared:") }
	// A transaction changes its name when it is prepared, so any prepared one
	// may be one that we wait for.
	mayHavePrepared := slices.ContainsFunc(h.waitFor, func(writer string) bool { return !prepared(writer) })
	h.waitFor = slices.DeleteFunc(slices.Clone(writers), func(writer string) bool {
		return !slices.Contains(h.waitFor, writer) && (!mayHavePrepared || !prepared(writer))
	})
	if len(h.waitFor) > 0 {
		return
	}
	h.Safe, h.candidate, h.waitFor = h.candidate, drawn, writers
	if len(writers) == 0 {
		h.Safe = drawn
	}
}
