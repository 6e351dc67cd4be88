package msgstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/engine/barrier"
	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// Op is one kind of change to a row. A settlement makes them in this order.
type Op int

// The changes that a lease holder makes.
const (
	// Sleep clears the due time of a row that has to wait for an earlier row of its
	// key.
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
	// RoutedBy is the routing version by which a row's copies were made, for Park.
	RoutedBy int64

	// The rest is for Fail.
	Wait     time.Duration
	Attempts int
	Error    string
	// Ungate lets the later messages of a dead letter's key be sent.
	Ungate bool
	// Record writes the failure to the history.
	Record bool
}

// Settlement is the changes that one transaction makes to a lane's rows. Applying
// it twice does no harm, so it is repeated if the commit's outcome is unknown.
type Settlement struct {
	Fence lease.Fence
	// Partings are written before the changes, which may be to the rows that they park.
	Partings []*Parting
	Changes  map[Change][]sqlstore.Ref
	// Wake names the groups whose first row may have changed. The new first row gets a
	// due time in the same transaction; otherwise a crash could leave the group with
	// no row due, and it would never be sent.
	Wake    []Group
	History bool
	// Handled are inbox rows that must exist, since the changes delete their messages.
	Handled []barrier.Barrier
}

func checkStillHandled(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, rows []barrier.Barrier) error {
	found, err := barrier.Claimed(ctx, s, c, rows)
	if err == nil && slices.ContainsFunc(rows, func(row barrier.Barrier) bool { return !found[row] }) {
		return sqlstore.ErrWentBack
	}
	return err
}

// Settle makes the changes, if the leases still hold.
func Settle(ctx context.Context, s *sqlstore.Store, st Settlement) error {
	changes := slices.SortedFunc(maps.Keys(st.Changes), func(a, b Change) int { return cmp.Compare(a.Op, b.Op) })
	return lease.Fenced(ctx, s, st.Fence, func(c sqlstore.Conn) error {
		if err := checkStillHandled(ctx, s, c, st.Handled); err != nil {
			return err
		}
		if err := split(ctx, s, c, st.Partings, st.History); err != nil {
			return err
		}
		for _, change := range changes {
			err := sqlstore.InChunks(s, st.Changes[change], func(refs []sqlstore.Ref) error { return applyChange(ctx, s, c, st, change, refs) })
			if err != nil {
				return err
			}
		}
		if err := dropUnusedBodies(ctx, s, c, slices.Concat(st.Changes[Change{Op: Deliver}], st.Changes[Change{Op: Purge}])); err != nil {
			return err
		}
		return wakeFirst(ctx, s, c, st.Fence.Lane, st.Wake)
	})
}

const waitsForTurn = `state IN ('queued', 'retry')`

func applyChange(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, st Settlement, change Change, refs []sqlstore.Ref) error {
	switch change.Op {
	case Sleep:
		_, err := s.Exec(ctx, c, `UPDATE {parked} {by_pk} SET due_at = NULL WHERE seq IN ? AND due_at <= {now} AND `+waitsForTurn, sqlstore.Replan{}, refs)
		return err
	case Park:
		return park(ctx, s, c, change, refs)
	case Fail:
		return fail(ctx, s, c, change, refs)
	case Deliver:
		m := move{from: "{parked}", where: `seq IN ?1`, args: []any{sqlstore.Replan{}, refs}}
		if st.History {
			m.into = `{history} (at, event, attempts, lane, route, seq, envelope, ` + messageColumns + `)`
			m.values = `{now}, CASE WHEN lane = 'outbox' THEN 'delivered' ELSE 'handled' END, attempts + 1, lane, route, seq, envelope, ` + parkedMessage
		}
		return moveRows(ctx, s, c, m)
	case Purge:
		return moveRows(ctx, s, c, move{from: "{parked}", where: `seq IN ?1 AND state = 'discarded'`, args: []any{sqlstore.Replan{}, refs}})
	default:
		return releaseDelayed(ctx, s, c, refs)
	}
}

const dueIfKeyless = `CASE WHEN {row_key} IS NULL THEN ` + sqlstore.ReadyAt + ` END`

func park(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, change Change, refs []sqlstore.Ref) error {
	// A row that is ordered by its key gets a due time only once it is the first of
	// its group.
	gate, due := `{row_key}`, `NULL`
	switch change.State {
	case Delayed:
		gate, due = `NULL`, `{not_before}`
	case Queued:
		due = dueIfKeyless
	default:
	}
	return moveRows(ctx, s, c, move{
		from: "{outbox}", where: `seq IN ?1`,
		into:   `{parked} (seq, lane, part, route, state, routed_by, gate, due_at, ready_at, ` + messageColumns + `)`,
		values: `seq, 'outbox', {part}, ?2, ?3, ?4, ` + gate + `, ` + due + `, COALESCE(ready_at, enqueued_at), ` + outboxMessage,
		args:   []any{sqlstore.Replan{}, refs, change.Route, string(change.State), change.RoutedBy},
	})
}

func fail(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, change Change, refs []sqlstore.Ref) error {
	var wait any
	if change.State == Retry {
		wait = change.Wait.Microseconds()
	}
	set := `state = ?2, due_at = {now} + ?3, attempts = ?4, error = ?5, failed_at = {now}`
	switch {
	case change.State == Unrouted:
		// A row with an envelope came from an adopted table and could not be turned into a
		// message. No route could send it, so it stays a dead letter.
		set = `state = CASE WHEN envelope IS NULL THEN ?2 ELSE 'dead' END, due_at = NULL`
	case change.Ungate:
		set += `, gate = NULL`
	}
	const where = ` WHERE seq IN ?1 AND state <> 'discarded'`
	args := []any{sqlstore.Replan{}, refs, string(change.State), wait, change.Attempts, sqlstore.Clip(change.Error, sqlstore.MaxError)}
	if _, err := s.Exec(ctx, c, `UPDATE {parked} {by_pk} SET `+set+where, args...); err != nil || !change.Record {
		return err
	}
	return RecordFailures(ctx, s, c, refs)
}

// RecordFailures writes parked rows' last failure to the history. They are given
// as a []Ref, or by their numbers if c's transaction has just read or written them.
func RecordFailures(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, rows any) error {
	_, err := s.Exec(ctx, c, `
		INSERT INTO {history} (at, event, detail, attempts, lane, route, seq, `+attributes+`)
		SELECT {now}, CASE WHEN state = 'dead' THEN 'died' ELSE 'failed' END, error, attempts, lane, route, seq, `+attributes+`
		FROM {parked} {by_pk} WHERE seq IN ? AND state IN ('retry', 'dead') AND error IS NOT NULL`, sqlstore.Replan{}, rows)
	return err
}

// releaseDelayed moves delayed rows to the outbox. It skips a row that an open
// transaction is cancelling, so that the message is not sent if the cancellation
// commits.
func releaseDelayed(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, refs []sqlstore.Ref) error {
	free, err := sqlstore.Column[int64](ctx, s, c, `SELECT seq FROM {parked} {by_pk} WHERE seq IN ? AND state = 'delayed' {for_update} {skip_locked}`, sqlstore.Replan{}, refs)
	if err != nil || len(free) == 0 {
		return err
	}
	return moveRows(ctx, s, c, move{
		from: "{parked}", where: `seq IN ?1`, orderBy: `ORDER BY due_at, seq`,
		into: `{outbox} (ready_at, ` + messageColumns + `)`, values: `{now}, ` + messageColumns,
		args: []any{sqlstore.Replan{}, free},
	})
}

func wakeFirst(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, lane string, groups []Group) error {
	var asleep []int64
	err := firstOfEach(s, lane, groups, `seq, due_at IS NULL AND `+waitsForTurn+` AS asleep`, 1, func(template string, args []any) error {
		return s.Query(ctx, c, template, args, func(rows sqlstore.Rows) error {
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
	return wakeRows(ctx, s, c, asleep)
}

// wakeRows sets the rows' due time to when they were enqueued, so that the oldest
// are sent first.
func wakeRows(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, seqs []int64) error {
	return sqlstore.InChunks(s, seqs, func(seqs []int64) error {
		_, err := s.Exec(ctx, c, `UPDATE {parked} {by_pk} SET due_at = `+sinceReady+`
			WHERE seq IN ? AND due_at IS NULL AND `+waitsForTurn, sqlstore.Replan{}, seqs)
		return err
	})
}
