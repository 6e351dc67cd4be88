package store

import (
	"context"
	"strings"
	"time"
)

// TxnFilter selects rows. A zero field selects all.
type TxnFilter struct {
	Kind, Name, ID, State string
	// CorrelationID also finds the rows that have it by default, as their id.
	CorrelationID string
	// Any matches the id or the correlation id.
	Any string
	// Seq is one row, and Before the rows older than one.
	Seq, Before int64
	Limit       int
	// WithData reads [Txn.Data] too.
	WithData bool
}

// ListTxns returns rows, newest first.
func (s *Store) ListTxns(ctx context.Context, f TxnFilter) ([]Txn, error) {
	if !IsText(f.Kind + " " + f.Name + " " + f.ID + " " + f.State + " " + f.CorrelationID + " " + f.Any) {
		return nil, s.invalid
	}
	where, args := []string{"1 = 1"}, []any{Replan{}}
	match := func(given bool, condition string, values ...any) {
		if given {
			where, args = append(where, condition), append(args, values...)
		}
	}
	match(f.Kind != "", "kind = ?", f.Kind)
	match(f.Name != "", "name = ?", f.Name)
	match(f.ID != "", "id = ?", f.ID)
	match(f.State != "", "state = ?", f.State)
	match(f.CorrelationID != "", "(correlation_id = ? OR (id = ? AND correlation_id IS NULL))", f.CorrelationID, f.CorrelationID)
	match(f.Any != "", "(id = ? OR correlation_id = ?)", f.Any, f.Any)
	match(f.Seq != 0, "seq = ?", f.Seq)
	match(f.Before != 0, "seq < ?", f.Before)
	data, order := "NULL", "seq"
	if f.WithData {
		data = "data"
	}
	if f.ID != "" || f.CorrelationID != "" || f.Any != "" {
		order = "seq + 0" // sort the few that match; do not walk the table in order
	}
	return s.txns(ctx, nil, data, "WHERE "+strings.Join(where, " AND ")+" ORDER BY "+order+" DESC LIMIT ?", append(args, f.Limit)...)
}

// TxnLog calls each for the writes of a row that had something to say, in order.
func (s *Store) TxnLog(ctx context.Context, t *Txn, each func(at int64, entries []byte) error) error {
	return s.query(ctx, nil, `SELECT at, entries FROM {txn_log} WHERE txn = ? AND rev <= ? ORDER BY rev`, []any{t.Seq, t.Rev}, func(rows Rows) error {
		var at int64
		var entries []byte
		if err := rows.Scan(&at, &entries); err != nil {
			return err
		}
		return each(at, entries)
	})
}

// TxnCount is how many rows of one lane are in a state.
type TxnCount struct {
	Kind, Lane string
	Count      int
	Oldest     time.Duration
}

// CountTxns counts the oldest rows in a state, up to limit.
func (s *Store) CountTxns(ctx context.Context, state string, limit int) ([]TxnCount, error) {
	var counts []TxnCount
	err := s.query(ctx, nil, `
		SELECT kind, lane, COUNT(*), {now} - MIN(created_at)
		FROM (SELECT kind, lane, created_at FROM {txn} WHERE state = ? ORDER BY seq LIMIT ?) oldest GROUP BY kind, lane`,
		[]any{Replan{}, state, limit}, func(rows Rows) error {
			var c TxnCount
			var age int64
			err := rows.Scan(&c.Kind, &c.Lane, &c.Count, &age)
			c.Oldest = time.Duration(max(age, 0)) * time.Microsecond
			counts = append(counts, c)
			return err
		})
	return counts, err
}

// ExpiredTxns looks at up to limit rows in a state that come after the row
// numbered after, and returns those that have not changed for age. next is
// where to go on from, or 0 once the rows are too young.
func (s *Store) ExpiredTxns(ctx context.Context, state string, age time.Duration, after int64, limit int) (expired []int64, next int64, err error) {
	seen := 0
	err = s.query(ctx, nil, `SELECT seq, {now} - created_at, {now} - updated_at FROM {txn} WHERE state = ? AND seq > ? ORDER BY seq LIMIT ?`,
		[]any{Replan{}, state, after, limit}, func(rows Rows) error {
			var sinceCreated, sinceUpdated int64
			err := rows.Scan(&next, &sinceCreated, &sinceUpdated)
			if sinceUpdated >= age.Microseconds() {
				expired = append(expired, next)
			}
			if sinceCreated >= age.Microseconds() {
				seen++
			}
			return err
		})
	if seen < limit {
		next = 0
	}
	return expired, next, err
}

// DeleteTxns deletes those of the rows that are in the state, with their logs.
// It passes over what another process is deleting.
func (s *Store) DeleteTxns(ctx context.Context, state string, seqs []int64) (deleted int, err error) {
	err = s.tx(ctx, func(c Conn) error {
		mine, err := column[int64](ctx, s, c, `SELECT seq FROM {txn} {by_pk} WHERE seq IN ? AND state = ? {for_update} {skip_locked}`, Replan{}, seqs, state)
		if deleted = len(mine); err != nil || deleted == 0 {
			return err
		}
		if _, err := s.exec(ctx, c, s.dialect.DeleteFrom("{txn_log}", "at", `txn IN ?`), Replan{}, mine); err != nil {
			return err
		}
		_, err = s.exec(ctx, c, s.dialect.DeleteFrom("{txn}", "rev", `seq IN ?`), Replan{}, mine)
		return err
	})
	if err != nil {
		return 0, err
	}
	return deleted, nil
}
