package store

import (
	"context"
	"strings"
	"time"
)

// The history is counted exactly up to exactEvents, and by sampleEvents beyond.
const (
	exactEvents  = 50_000
	sampleEvents = 5_000
)

// Intervals divides the time from Since on into lengths of Width, numbered
// from 0. Earlier times belong to the first.
type Intervals struct{ Since, Width int64 }

// startOf is SQL for the start of a column's interval, given Since and Width as ?1 and ?2.
func startOf(column string) string {
	return `CASE WHEN ` + column + ` < ?1 THEN ?1 ELSE ` + column + ` - (` + column + ` - ?1) % ?2 END`
}

func (in Intervals) number(start int64) int { return int((start - in.Since) / in.Width) }

// EventCount is the events of one kind in the interval At, of the messages that
// were enqueued in the interval Enqueued.
type EventCount struct {
	Event               string
	At, Enqueued, Count int
	// Oldest is the greatest age that one of the messages had then.
	Oldest time.Duration
}

// CountEvents counts the history's events by interval. The history has no index
// on time, but is written in its order.
func (s *Store) CountEvents(ctx context.Context, in Intervals) (counts []EventCount, estimated bool, err error) {
	first, last, err := s.historySince(ctx, in.Since)
	if err != nil {
		return nil, false, err
	}
	where, args, weight := `pos BETWEEN ?3 AND ?4`, []any{first, last}, int64(1)
	if estimated = last-first > exactEvents; estimated {
		weight = (last-first)/sampleEvents + 1
		var sample []int64
		for pos := first; pos <= last; pos += weight {
			sample = append(sample, pos+int64(len(sample))*7919%weight) // a regular stride could fall in step with the events
		}
		where, args = `pos IN ?3`, []any{sample}
	}
	err = s.report(ctx, `SELECT `+startOf("at")+`, `+startOf("enqueued_at")+`, event, COUNT(*), MAX(at - enqueued_at)
		FROM {history} {by_pk} WHERE `+where+` AND at >= ?1 GROUP BY 1, 2, 3`, append([]any{Replan{}, in.Since, in.Width}, args...),
		func(rows Rows) error {
			var at, enqueued, count, age int64
			var event string
			err := rows.Scan(&at, &enqueued, &event, &count, &age)
			counts = append(counts, EventCount{event, in.number(at), in.number(enqueued), int(count * weight), duration(max(age, 0))})
			return err
		})
	return counts, estimated, err
}

// CountWaiting counts the messages that have not gone, by the interval of their
// enqueueing: the oldest limit of the outbox and of each parked state.
func (s *Store) CountWaiting(ctx context.Context, in Intervals, limit int) (counts map[int]int, capped bool, err error) {
	parts := map[State]string{Outbox: `{outbox}`}
	for _, state := range []State{Queued, Retry, Unrouted, Delayed, Dead} {
		parts[state] = `{parked} WHERE state = '` + string(state) + `'`
	}
	var selects []string
	for name, rows := range parts {
		selects = append(selects, `SELECT '`+string(name)+`', `+startOf("enqueued_at")+`, COUNT(*) FROM (SELECT enqueued_at FROM `+rows+` ORDER BY seq ?3) r GROUP BY 2`)
	}
	counts, totals := map[int]int{}, map[string]int{}
	err = s.report(ctx, strings.Join(selects, " UNION ALL "), []any{Replan{}, in.Since, in.Width, s.limit(limit + 1)}, func(rows Rows) error {
		var part string
		var start int64
		var count int
		err := rows.Scan(&part, &start, &count)
		if totals[part] += count; totals[part] > limit {
			capped, count = true, count-1
		}
		counts[in.number(start)] += count
		return err
	})
	return counts, capped, err
}

// historySince bisects the history for the positions from a time on.
func (s *Store) historySince(ctx context.Context, since int64) (first, last int64, err error) {
	_, err = s.queryRow(ctx, nil, `SELECT COALESCE((SELECT MIN(pos) FROM {history}), 0), COALESCE((SELECT MAX(pos) FROM {history}), 0)`, []any{Replan{}}, &first, &last)
	for high := last; err == nil && high-first > 1000; {
		middle, at := first+(high-first)/2, since
		if _, err = s.queryRow(ctx, nil, `SELECT at FROM {history} WHERE pos >= ? ORDER BY pos LIMIT 1`, []any{Replan{}, middle}, &at); at < since {
			first = middle
		} else {
			high = middle
		}
	}
	return first, last, err
}
