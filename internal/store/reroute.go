package store

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// rerouteBatch bounds one transaction of [Store.Reroute].
const rerouteBatch = 5000

// Reroute makes the outbound rows parked in the fence's partitions agree with
// this process's routes, which may differ from those of whoever parked them.
// routeOf gives a topic's route, or "". It does a bounded part of the work, and
// reports whether that was all.
func (s *Store) Reroute(ctx context.Context, fence Fence, routeOf func(topic string) string) (done bool, err error) {
	parked := ` FROM {parked} WHERE lane = 'outbox' AND state IN ('queued', 'retry', 'dead', 'unrouted') AND ` + s.inParts("part", fence.Parts)
	type label struct{ route, topic string }
	var stale []label
	enough := errors.New("enough for one batch")
	err = s.query(ctx, nil, `SELECT DISTINCT route, topic`+parked, []any{Replan{}}, func(rows Rows) error {
		var l label
		if err := rows.Scan(&l.route, &l.topic); err != nil {
			return err
		}
		if routeOf(l.topic) != l.route {
			stale = append(stale, l)
		}
		if len(stale) == maxList {
			return enough
		}
		return nil
	})
	if len(stale) == 0 || (err != nil && !errors.Is(err, enough)) {
		return err == nil, err
	}

	from, to := stale[0].route, routeOf(stale[0].topic)
	var topics []string
	for _, l := range stale {
		if l.route == from && routeOf(l.topic) == to {
			topics = append(topics, l.topic)
		}
	}
	return false, s.fenced(ctx, fence, func(c Conn) error {
		var seqs []int64
		keys := map[string]bool{}
		err := s.query(ctx, c, `SELECT seq, COALESCE(gate, '')`+parked+` AND route = ? AND topic IN ? LIMIT ?`,
			[]any{Replan{}, from, topics, rerouteBatch}, func(rows Rows) error {
				var seq int64
				var key string
				err := rows.Scan(&seq, &key)
				seqs, keys[key] = append(seqs, seq), true
				return err
			})
		if err != nil {
			return err
		}
		if err := s.inChunks(seqs, func(seqs []int64) error { return s.relabel(ctx, c, seqs, to) }); err != nil {
			return err
		}
		return s.wakeKeys(ctx, c, slices.Collect(maps.Keys(keys)))
	})
}

func (s *Store) relabel(ctx context.Context, c Conn, seqs []int64, route string) error {
	// due_at comes first, because MySQL's assignments see the earlier ones.
	set := `due_at = CASE WHEN state = 'unrouted' AND gate IS NULL THEN ready_at ELSE due_at END,
		state = CASE WHEN state = 'unrouted' THEN 'queued' ELSE state END`
	if route == "" {
		set = `due_at = CASE WHEN ` + waitsForTurn + ` THEN NULL ELSE due_at END,
			state = CASE WHEN ` + waitsForTurn + ` THEN 'unrouted' ELSE state END`
	}
	_, err := s.exec(ctx, c, `UPDATE {parked} {by_pk} SET `+set+`, route = ? WHERE seq IN ?`, Replan{}, route, seqs)
	return err
}

// wakeKeys wakes the first row of each of the keys' groups, on whatever route.
func (s *Store) wakeKeys(ctx context.Context, c Conn, keys []string) error {
	first, err := column[int64](ctx, s, c, `SELECT MIN(seq) FROM {parked} {by_gate} WHERE lane = 'outbox' AND gate IN ? GROUP BY gate, route`, Replan{}, keys)
	if err != nil {
		return err
	}
	return s.wake(ctx, c, first)
}
