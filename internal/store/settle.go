package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

// Op is one kind of change to a row. A settlement makes them in this order.
type Op int

// The changes that a lease holder makes.
const (
	// Sleep takes the due time from a row that has to wait for an earlier one.
	Sleep Op = iota
	// Park moves a row from the outbox, as Delayed, Queued or Unrouted.
	Park
	// Fail records a parked row's failure, as Retry, Dead or Unrouted.
	Fail
	// Deliver takes a delivered row from the parked table.
	Deliver
	// Purge deletes a discarded row.
	Purge
	// Release moves a delayed row that is due to the outbox's end.
	Release
)

// Change is what happens to a row. Rows with equal changes share a statement.
type Change struct {
	Op    Op
	Route string
	State State

	// The rest is for Fail.
	Wait     time.Duration
	Attempts int
	Error    string
	// Ungate lets a dead letter's key go on.
	Ungate bool
	// Record writes the failure to the history.
	Record bool
}

// Settlement is the changes that one transaction makes to a lane's rows. Making
// it twice does no harm, so it is simply repeated if its fate is unknown.
type Settlement struct {
	Fence   Fence
	Changes map[Change][]int64
	// Wake names the groups that may have a new first row. Giving that row a due
	// time in the same transaction is what keeps a group from being stranded.
	Wake    []Group
	History bool
}

// Settle makes the changes, if the leases still hold.
func (s *Store) Settle(ctx context.Context, st Settlement) error {
	changes := slices.SortedFunc(maps.Keys(st.Changes), func(a, b Change) int { return cmp.Compare(a.Op, b.Op) })
	return s.fenced(ctx, st.Fence, func(c Conn) error {
		for _, change := range changes {
			err := s.inChunks(st.Changes[change], func(seqs []int64) error { return s.change(ctx, c, st, change, seqs) })
			if err != nil {
				return err
			}
		}
		return s.wakeFirst(ctx, c, st.Fence.Lane, st.Wake)
	})
}

const waitsForTurn = `state IN ('queued', 'retry')`

func (s *Store) change(ctx context.Context, c Conn, st Settlement, change Change, seqs []int64) error {
	switch change.Op {
	case Sleep:
		_, err := s.exec(ctx, c, `UPDATE {parked} {by_pk} SET due_at = NULL WHERE seq IN ? AND due_at <= {now} AND `+waitsForTurn, Replan{}, seqs)
		return err
	case Park:
		return s.park(ctx, c, change, seqs)
	case Fail:
		return s.fail(ctx, c, change, seqs)
	case Deliver:
		m := move{from: "{parked}", where: `seq IN ?1`, args: []any{Replan{}, seqs}}
		if st.History {
			m.into = `{history} (at, event, attempts, lane, route, seq, envelope, ` + messageColumns + `)`
			m.values = `{now}, CASE WHEN lane = 'outbox' THEN 'delivered' ELSE 'handled' END, attempts + 1, lane, route, seq, envelope, ` + messageColumns
		}
		return s.move(ctx, c, m)
	case Purge:
		return s.move(ctx, c, move{from: "{parked}", where: `seq IN ?1 AND state = 'discarded'`, args: []any{Replan{}, seqs}})
	default:
		return s.release(ctx, c, seqs)
	}
}

func (s *Store) park(ctx context.Context, c Conn, change Change, seqs []int64) error {
	// A row with a gate gets its due time when it is the first of its group.
	gate, due := `{row_key}`, `NULL`
	switch change.State {
	case Delayed:
		gate, due = `NULL`, `{not_before}`
	case Queued:
		due = `CASE WHEN {row_key} IS NULL THEN COALESCE(ready_at, enqueued_at) END`
	default:
	}
	return s.move(ctx, c, move{
		from: "{outbox}", where: `seq IN ?1`,
		into:   `{parked} (seq, lane, part, route, state, gate, due_at, ready_at, ` + messageColumns + `)`,
		values: `seq, 'outbox', {part}, ?2, ?3, ` + gate + `, ` + due + `, COALESCE(ready_at, enqueued_at), ` + outboxMessage,
		args:   []any{Replan{}, seqs, change.Route, string(change.State)},
	})
}

func (s *Store) fail(ctx context.Context, c Conn, change Change, seqs []int64) error {
	var wait any
	if change.State == Retry {
		wait = change.Wait.Microseconds()
	}
	set := `state = ?2, due_at = {now} + ?3, attempts = ?4, error = ?5, failed_at = {now}`
	switch {
	case change.State == Unrouted:
		set = `state = ?2, due_at = NULL`
	case change.Ungate:
		set += `, gate = NULL`
	}
	const where = ` WHERE seq IN ?1 AND state <> 'discarded'`
	args := []any{Replan{}, seqs, string(change.State), wait, change.Attempts, Clip(change.Error, MaxError)}
	if _, err := s.exec(ctx, c, `UPDATE {parked} {by_pk} SET `+set+where, args...); err != nil || !change.Record {
		return err
	}
	return s.recordFailures(ctx, c, seqs)
}

// recordFailures writes parked rows' last failure to the history.
func (s *Store) recordFailures(ctx context.Context, c Conn, seqs []int64) error {
	_, err := s.exec(ctx, c, `
		INSERT INTO {history} (at, event, detail, attempts, lane, route, seq, `+attributes+`)
		SELECT {now}, CASE WHEN state = 'dead' THEN 'died' ELSE 'failed' END, error, attempts, lane, route, seq, `+attributes+`
		FROM {parked} {by_pk} WHERE seq IN ? AND state IN ('retry', 'dead') AND error IS NOT NULL`, Replan{}, seqs)
	return err
}

// release passes over a row that an open transaction is cancelling, so a
// cancellation that commits is never too late.
func (s *Store) release(ctx context.Context, c Conn, seqs []int64) error {
	free, err := column[int64](ctx, s, c, `SELECT seq FROM {parked} {by_pk} WHERE seq IN ? AND state = 'delayed' {for_update} {skip_locked}`, Replan{}, seqs)
	if err != nil || len(free) == 0 {
		return err
	}
	return s.move(ctx, c, move{
		from: "{parked}", where: `seq IN ?1`, orderBy: `ORDER BY due_at, seq`,
		into: `{outbox} (ready_at, ` + messageColumns + `)`, values: `due_at, ` + messageColumns,
		args: []any{Replan{}, free},
	})
}

func (s *Store) wakeFirst(ctx context.Context, c Conn, lane string, groups []Group) error {
	var asleep []int64
	err := s.firstOfEach(lane, groups, `seq, due_at IS NULL AND `+waitsForTurn+` AS asleep`, 1, func(template string, args []any) error {
		return s.query(ctx, c, template, args, func(rows Rows) error {
			var seq int64
			var sleeps bool
			err := rows.Scan(&seq, &sleeps)
			if sleeps {
				asleep = append(asleep, seq)
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	return s.wake(ctx, c, asleep)
}

// wake makes rows due as of their enqueueing, so that the oldest go first.
func (s *Store) wake(ctx context.Context, c Conn, seqs []int64) error {
	return s.inChunks(seqs, func(seqs []int64) error {
		_, err := s.exec(ctx, c, `UPDATE {parked} {by_pk} SET due_at = CASE WHEN ready_at < {now} THEN ready_at ELSE {now} END
			WHERE seq IN ? AND due_at IS NULL AND `+waitsForTurn, Replan{}, seqs)
		return err
	})
}
