package lease

import (
	"context"
	"sync/atomic"

	"github.com/surety-tx/surety/internal/sqlstore"
)

// stamp numbers the transactions that a worker builds on, and stores each number with
// its transaction. A database that has the last number has all of them. A renewal would
// notice their loss too, but only after the worker had acted on it.
//
// It is not in the member's row, whose lock would hold up renewals and expulsion.
type stamp struct {
	owner, lane string
	// tried is the last number that was used, and confirmed the last that is known to have committed.
	tried     int64
	confirmed atomic.Int64
}

// StampedFence is [Lease.Fence] for transactions whose loss must be noticed. Each later one
// fails then with [sqlstore.ErrWentBack], as does [Lease.CheckStamp]. They must not overlap.
func (l *Lease) StampedFence(parts sqlstore.Parts) Fence {
	fence := l.Fence(parts)
	fence.stamp = &l.stamp
	return fence
}

// Stamp commits a stamp alone. A database that keeps it keeps all earlier commits, whoever made them.
func (l *Lease) Stamp(ctx context.Context, s *sqlstore.Store, parts sqlstore.Parts) error {
	return Fenced(ctx, s, l.StampedFence(parts), func(sqlstore.Conn) error { return nil })
}

// StampLost is the SQL condition that the last stamp is gone. param adds an argument, and returns its placeholder.
func (l *Lease) StampLost(param func(any) string) string {
	confirmed := l.stamp.confirmed.Load()
	if confirmed == 0 {
		return `FALSE`
	}
	return `NOT EXISTS (SELECT 1 FROM {stamps} WHERE owner = ` + param(l.stamp.owner) + ` AND lane = ` + param(l.stamp.lane) + ` AND stamp >= ` + param(confirmed) + `)`
}

// CheckStamp shows that the reads before it saw all that was written under a [Lease.StampedFence].
func (l *Lease) CheckStamp(ctx context.Context, s *sqlstore.Store) error {
	var args []any
	condition := l.StampLost(func(arg any) string { args = append(args, arg); return "?" })
	var lost bool
	_, err := s.QueryRow(ctx, nil, `SELECT `+condition, args, &lost)
	if lost {
		return sqlstore.ErrWentBack
	}
	return err
}

func (st *stamp) write(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn) error {
	if st == nil {
		return nil
	}
	confirmed := st.confirmed.Load()
	if confirmed == 0 {
		if _, err := s.Exec(ctx, c, `{insert_new} {stamps} (owner, lane, stamp) VALUES (?, ?, 0) {if_new}`, st.owner, st.lane); err != nil {
			return err
		}
	}
	st.tried++
	written, err := s.Exec(ctx, c, `UPDATE {stamps} SET stamp = ? WHERE owner = ? AND lane = ? AND stamp >= ?`, st.tried, st.owner, st.lane, confirmed)
	if err == nil && written == 0 {
		return sqlstore.ErrWentBack
	}
	return err
}

func (st *stamp) confirm() {
	if st != nil {
		st.confirmed.Store(st.tried)
	}
}

// forgetStamps deletes those of the members that are gone. It passes over one that a frozen process has locked.
func forgetStamps(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn) error {
	gone, err := sqlstore.Column[string](ctx, s, c, `SELECT owner FROM {stamps} WHERE owner NOT IN (SELECT id FROM {members}) LIMIT 100 {for_update} {skip_locked}`)
	if err == nil && len(gone) > 0 {
		_, err = s.Exec(ctx, c, s.Dialect.DeleteFrom("{stamps}", "stamp", `owner IN ?`), gone)
	}
	return err
}
