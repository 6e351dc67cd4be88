package store

import (
	"context"
	"strconv"
	"time"
)

// HistoryRow is what housekeeping needs to know of an expired history row.
type HistoryRow struct {
	Pos     int64
	Size    int
	DataRef string
}

// ExpiredHistory looks at up to limit rows after the given position, and returns
// those written before cutoff, but for the story of a message that is still
// parked. next is where to go on from, and more says whether that is worth it.
func (s *Store) ExpiredHistory(ctx context.Context, after, cutoff int64, limit int) (expired []HistoryRow, next int64, more bool, err error) {
	next = after
	seen := 0
	// Position order is time order, near enough, so the time needs no index.
	err = s.query(ctx, nil, `
		SELECT pos, CASE WHEN at < ?2 THEN (SELECT COUNT(*) FROM {parked} p WHERE p.seq = h.seq) ELSE -1 END,
			CASE WHEN at < ?2 THEN `+parkedSize+` ELSE 0 END, COALESCE(dataref, '')
		FROM {history} h WHERE pos > ?1 ORDER BY pos ?3`, []any{Replan{}, after, cutoff, s.limit(limit)}, func(rows Rows) error {
		var row HistoryRow
		var parked int
		err := rows.Scan(&row.Pos, &parked, &row.Size, &row.DataRef)
		if seen++; parked >= 0 {
			next = row.Pos
		}
		if parked == 0 {
			expired = append(expired, row)
		}
		more = seen == limit && next == row.Pos
		return err
	})
	return expired, next, more, err
}

func positions(rows []HistoryRow) []int64 {
	all := make([]int64, len(rows))
	for i, row := range rows {
		all[i] = row.Pos
	}
	return all
}

// DeleteHistory deletes rows. Their payloads' retention time counts from now,
// which also covers a replay that is committing.
func (s *Store) DeleteHistory(ctx context.Context, rows []HistoryRow) error {
	var dataRefs []string
	for _, row := range rows {
		if row.DataRef != "" {
			dataRefs = append(dataRefs, row.DataRef)
		}
	}
	names, err := s.ownBlobs(ctx, dataRefs)
	if err != nil {
		return err
	}
	if err := s.UseBlobs(ctx, names); err != nil {
		return err
	}
	return s.tx(ctx, func(c Conn) error {
		return s.inChunks(positions(rows), func(chunk []int64) error {
			_, err := s.exec(ctx, c, s.dialect.DeleteFrom("{history}", "at", `pos IN ?`), Replan{}, chunk)
			return err
		})
	})
}

// InboxSpan is the inbox rows of one sort that were written from From to To,
// both included. Other programs write ids of any type, so rows are found by time.
type InboxSpan struct {
	From, To int64
	// Barriers selects the rows of sagas and TCC, in place of the messages'.
	Barriers bool
}

func (span InboxSpan) where() string {
	sort := `mark IS NULL`
	if span.Barriers {
		sort = `mark IS NOT NULL`
	}
	return ` WHERE created_at >= ?1 AND created_at <= ?2 AND ` + sort
}

// noParkedCopy keeps the row that a parked copy of its message has yet to meet.
const noParkedCopy = ` AND (SELECT COUNT(*) FROM {parked} p WHERE p.id = {inbox}.id) = 0`

// NarrowInbox returns the start of a span that holds about limit rows to delete.
func (s *Store) NarrowInbox(ctx context.Context, span InboxSpan, limit int) (first InboxSpan, found bool, err error) {
	var n int
	first = span
	_, err = s.queryRow(ctx, nil, `SELECT COUNT(*), COALESCE(MIN(created_at), 0), COALESCE(MAX(created_at), 0)
		FROM (SELECT created_at FROM {inbox}`+span.where()+noParkedCopy+` ORDER BY created_at ?3) oldest`,
		[]any{Replan{}, span.From, span.To, s.limit(limit)}, &n, &first.From, &first.To)
	return first, n > 0, err
}

// DeleteInbox deletes up to limit rows of a span. It passes over those that are
// locked: waiting for a handler that then repeats an old message is a deadlock.
func (s *Store) DeleteInbox(ctx context.Context, span InboxSpan, limit int) (deleted int64, err error) {
	rows := `FROM {inbox}` + span.where() + noParkedCopy + ` ORDER BY created_at ?3`
	var statement string
	switch s.dialect.Name {
	case "mysql":
		statement = `DELETE {inbox} FROM (SELECT id, source, subscriber ` + rows + ` FOR UPDATE SKIP LOCKED) expired
			STRAIGHT_JOIN {inbox} FORCE INDEX (PRIMARY) USING (id, source, subscriber)`
	case "postgres":
		statement = `DELETE FROM {inbox} WHERE ctid = ANY (ARRAY(SELECT ctid ` + rows + ` FOR UPDATE SKIP LOCKED))`
	default:
		statement = `DELETE FROM {inbox} WHERE (id, source, subscriber) IN (SELECT id, source, subscriber ` + rows + `)`
	}
	err = s.tx(ctx, func(c Conn) error {
		deleted, err = s.exec(ctx, c, statement, Replan{}, span.From, span.To, literal("LIMIT "+strconv.Itoa(limit)))
		return err
	})
	return deleted, err
}

// DefaultDedupWindow is how long inbox rows are kept unless a user says otherwise.
const DefaultDedupWindow = 14 * 24 * time.Hour

// SetDedupWindow records how long inbox rows are being kept.
func (s *Store) SetDedupWindow(ctx context.Context, window time.Duration) error {
	_, err := s.exec(ctx, nil, `UPDATE {housekeeping} SET dedup_window = ?`, window.Microseconds())
	return err
}

// DedupWindow returns how long inbox rows were kept at the last clean-up.
func (s *Store) DedupWindow(ctx context.Context) (time.Duration, error) {
	micros := DefaultDedupWindow.Microseconds()
	_, err := s.queryRow(ctx, nil, `SELECT dedup_window FROM {housekeeping} WHERE dedup_window IS NOT NULL`, nil, &micros)
	return time.Duration(micros) * time.Microsecond, err
}
