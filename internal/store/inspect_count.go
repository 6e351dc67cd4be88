package store

import (
	"context"
	"strings"
	"time"
)

// Count is how many of a route's rows are in a state. Rows in the outbox have
// no route yet. A delayed row that is due counts as Queued.
type Count struct {
	Lane, Route string
	State       State
	Rows        int
	// Oldest is the longest time for which one of them has been ready.
	Oldest time.Duration
}

// CountMessages counts the oldest rows of the outbox and of each parked state,
// up to limit of each. One statement reads them all, so a row that is moving is
// counted once. Blocked rows are counted again, apart.
func (s *Store) CountMessages(ctx context.Context, limit int) (counts []Count, capped bool, err error) {
	const parked = `SELECT lane, route, state AS shown, ready_at AS ready FROM {parked} `
	parts := map[string]string{
		"outbox": `SELECT 'outbox' AS lane, '' AS route, CASE WHEN ` + notDue + ` THEN 'delayed' ELSE 'queued' END AS shown,
			CASE WHEN {not_before} > enqueued_at THEN {not_before} ELSE COALESCE(ready_at, enqueued_at) END AS ready FROM {outbox} ORDER BY seq`,
		"due": `SELECT lane, route, 'queued' AS shown, due_at AS ready FROM {parked} {by_due}
			WHERE lane = 'outbox' AND route = '' AND due_at <= {now} AND COALESCE(state, '') = 'delayed' ORDER BY due_at`,
		"delayed": parked + `WHERE state = 'delayed' AND due_at + 0 > {now} ORDER BY seq`,
	}
	for _, state := range []State{Queued, Retry, Unrouted, Dead} {
		parts[string(state)] = parked + `WHERE state = '` + string(state) + `' ORDER BY seq`
	}
	totals, dead := map[string]int{}, false
	count := func(parts map[string]string) error {
		var selects []string
		for name, rows := range parts {
			selects = append(selects, `SELECT '`+name+`', lane, route, shown, COUNT(*), {now} - MIN(ready) FROM (`+rows+` ?1) r GROUP BY lane, route, shown`)
		}
		return s.report(ctx, strings.Join(selects, " UNION ALL "), []any{Replan{}, s.limit(limit + 1)}, func(rows Rows) error {
			var c Count
			var part, state string
			var age int64
			err := rows.Scan(&part, &c.Lane, &c.Route, &state, &c.Rows, &age)
			if totals[part] += c.Rows; totals[part] > limit {
				capped, c.Rows = true, c.Rows-1
			}
			c.State, c.Oldest = State(state), duration(max(age, 0))
			counts, dead = append(counts, c), dead || c.State == Dead
			return err
		})
	}
	if err := count(parts); err != nil || !dead {
		return counts, capped, err
	}
	parts = map[string]string{}
	for _, state := range []State{Queued, Retry} {
		parts["blocked "+string(state)] = `SELECT lane, route, 'blocked' AS shown, ready_at AS ready
			FROM (SELECT seq, lane, route, gate, ready_at FROM {parked} WHERE state = '` + string(state) + `' ORDER BY seq ?1) p WHERE ` + s.blocked()
	}
	err = count(parts)
	return counts, capped, err
}

// Pauses returns when each paused route was paused.
func (s *Store) Pauses(ctx context.Context) (map[string]int64, error) {
	pauses := map[string]int64{}
	return pauses, s.query(ctx, nil, `SELECT route, paused_at FROM {pauses}`, nil, func(rows Rows) error {
		var route string
		var at int64
		err := rows.Scan(&route, &at)
		pauses[route] = at
		return err
	})
}

// The history is counted exactly up to exactEvents, and by sampleEvents beyond.
const (
	exactEvents  = 50_000
	sampleEvents = 5_000
)

// CountEvents counts the history's events from a time on, by step. The history
// has no index on time, but is written in its order.
func (s *Store) CountEvents(ctx context.Context, since, step int64, each func(step int64, event string, count int)) (estimated bool, err error) {
	first, last, err := s.historySince(ctx, since)
	if err != nil {
		return false, err
	}
	where, weight := conditions{}.and(true, `pos BETWEEN ? AND ?`, first, last), int64(1)
	if estimated = last-first > exactEvents; estimated {
		weight = (last-first)/sampleEvents + 1
		var sample []int64
		for pos := first; pos <= last; pos += weight {
			sample = append(sample, pos+int64(len(sample))*7919%weight) // a regular stride could fall in step with the events
		}
		where = conditions{}.and(true, `pos IN ?`, sample)
	}
	args := append(append([]any{Replan{}, since, step}, where.args...), since)
	return estimated, s.query(ctx, nil, `SELECT at - (at - ?) % ?, event, COUNT(*) FROM {history} {by_pk} WHERE `+where.String()+` AND at >= ? GROUP BY 1, 2`, args,
		func(rows Rows) error {
			var start, count int64
			var event string
			err := rows.Scan(&start, &event, &count)
			if err == nil {
				each((start-since)/step, event, int(count*weight))
			}
			return err
		})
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
