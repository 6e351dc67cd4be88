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
