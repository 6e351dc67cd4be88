package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Outlook is what a lane's parked rows need from its lease holder.
type Outlook struct {
	// Routes is in the order of the names asked for.
	Routes []RouteOutlook
	// Gated says whether any key has a parked row that holds it back.
	Gated bool
}

// RouteOutlook is one route's part of an [Outlook].
type RouteOutlook struct {
	Due    bool
	Paused bool
	// Next is how soon another row falls due, or the look-ahead if none does.
	Next time.Duration
}

// Look tells in one statement which routes have rows due, now or within ahead.
func (s *Store) Look(ctx context.Context, lane string, parts Parts, routes []string, ahead time.Duration) (Outlook, error) {
	args := []any{Replan{}, lane, ahead.Microseconds()}
	selects := make([]string, len(routes))
	for i, route := range routes {
		args = append(args, route)
		first := fmt.Sprintf(`SELECT due_at - {now} FROM {parked} {by_due} WHERE lane = ?1 AND route = ?%d AND %s`, i+3, s.inParts("part", parts))
		selects[i] = fmt.Sprintf(`SELECT %d,
			(%s AND due_at <= {now} ORDER BY due_at LIMIT 1) IS NOT NULL,
			COALESCE((%[2]s AND due_at > {now} AND due_at < {now} + ?2 ORDER BY due_at LIMIT 1), ?2),
			EXISTS (SELECT 1 FROM {pauses} WHERE route = ?%d),
			(SELECT gate FROM {parked} {by_gate} WHERE lane = ?1 AND gate > '' ORDER BY gate LIMIT 1) IS NOT NULL`, i, first, i+3)
	}
	outlook := Outlook{Routes: make([]RouteOutlook, len(routes))}
	err := s.query(ctx, nil, strings.Join(selects, " UNION ALL "), args, func(rows Rows) error {
		var i, next int64
		var route RouteOutlook
		err := rows.Scan(&i, &route.Due, &next, &route.Paused, &outlook.Gated)
		route.Next, route.Paused = duration(next), route.Paused && lane == Outbox
		outlook.Routes[i] = route
		return err
	})
	return outlook, err
}

// Due reads a route's due rows, longest due first. With newest it reads those
// that were never tried, youngest first.
func (s *Store) Due(ctx context.Context, lane string, parts Parts, route string, limit int, newest bool) ([]Row, error) {
	order := `ORDER BY due_at, seq`
	if newest {
		order = `AND failed_at IS NULL ORDER BY due_at DESC, seq DESC`
	}
	return s.readParked(ctx, `SELECT `+parkedColumns+` FROM {parked} {by_due}
		WHERE lane = ? AND route = ? AND due_at <= {now} AND `+s.inParts("part", parts)+` `+order+` ?`,
		[]any{Replan{}, lane, route, s.limit(limit)})
}

// Chains reads up to depth of each group's first rows, in order.
func (s *Store) Chains(ctx context.Context, lane string, groups []Group, depth int) (map[Group][]Row, error) {
	chains := make(map[Group][]Row, len(groups))
	err := s.firstOfEach(lane, groups, parkedColumns, depth, func(template string, args []any) error {
		rows, err := s.readParked(ctx, template, args)
		for _, row := range rows {
			chains[row.Group] = append(chains[row.Group], row)
		}
		return err
	})
	for _, chain := range chains {
		slices.SortFunc(chain, func(a, b Row) int { return int(max(-1, min(1, a.Seq-b.Seq))) })
	}
	return chains, err
}

// firstOfEach makes the queries for each group's first rows. Each group costs
// one descent of the index, however long it is.
func (s *Store) firstOfEach(lane string, groups []Group, columns string, depth int, run func(template string, args []any) error) error {
	first := func(columns, gate, route string) string {
		// As a range, the route keeps PostgreSQL from walking the primary key for
		// order. It would make MariaDB sort the whole group.
		inOrder := `route = ` + route + ` ORDER BY seq`
		if s.dialect.Numbered {
			inOrder = `route BETWEEN ` + route + ` AND ` + route + ` ORDER BY route, seq`
		}
		return fmt.Sprintf(`SELECT %s FROM {parked} {by_gate} WHERE lane = ?1 AND gate = %s AND %s LIMIT %d`, columns, gate, inOrder, depth)
	}
	if s.dialect.Numbered && len(groups) > 0 {
		gates, routes := make([]string, len(groups)), make([]string, len(groups))
		for i, g := range groups {
			gates[i], routes[i] = g.Gate, g.Route
		}
		return run(`SELECT p.* FROM unnest(?2, ?3) AS g (k, r), LATERAL (`+first(columns, "g.k", "g.r")+`) p`, []any{Replan{}, lane, gates, routes})
	}
	for chunk := range slices.Chunk(groups, 50) {
		args, selects, pairs := []any{lane}, make([]string, len(chunk)), make([]string, len(chunk))
		for i, g := range chunk {
			gate, route := fmt.Sprintf("?%d", 2*i+2), fmt.Sprintf("?%d", 2*i+3)
			args = append(args, g.Gate, g.Route)
			selects[i], pairs[i] = `SELECT * FROM (`+first(columns, gate, route)+`) p`, `(`+gate+`, `+route+`)`
		}
		template := strings.Join(selects, " UNION ALL ")
		if s.dialect.Name == "sqlite" { // which takes longer to compile a term than to run it
			template = `SELECT ` + columns + ` FROM (VALUES ` + strings.Join(pairs, ", ") + `) g CROSS JOIN {parked} WHERE seq IN (` + first("seq", "column1", "column2") + `)`
		}
		if err := run(template, args); err != nil {
			return err
		}
	}
	return nil
}

// Gated returns those of the groups, and of their keys' unrouted groups, that
// have parked rows.
func (s *Store) Gated(ctx context.Context, lane string, groups []Group) (map[Group]bool, error) {
	keys := make([]string, len(groups))
	for i, g := range groups {
		keys[i] = g.Gate
	}
	parked, err := s.parkedKeys(ctx, lane, keys, "")
	if err != nil {
		return nil, err
	}
	suspects := map[Group]bool{}
	for _, g := range groups {
		if parked[g.Gate] {
			suspects[g], suspects[Group{Gate: g.Gate}] = true, true
		}
	}
	gated := map[Group]bool{}
	return gated, s.eachFirst(ctx, lane, slices.Collect(maps.Keys(suspects)), func(g Group, _ int64) { gated[g] = true })
}

// FirstUnrouted returns, for those of the keys that have one, the first row
// that has no route here. Nothing after it may be sent.
func (s *Store) FirstUnrouted(ctx context.Context, keys []string) (map[string]int64, error) {
	parked, err := s.parkedKeys(ctx, Outbox, keys, ` AND route BETWEEN '' AND ''`)
	if err != nil {
		return nil, err
	}
	var groups []Group
	for key := range parked {
		groups = append(groups, Group{Gate: key})
	}
	first := map[string]int64{}
	return first, s.eachFirst(ctx, Outbox, groups, func(g Group, seq int64) { first[g.Gate] = seq })
}

// parkedKeys returns those of the keys that have a parked row which meets the
// condition, at one descent of the index for each. Given a list of keys instead,
// planners walk every parked row of the lane.
func (s *Store) parkedKeys(ctx context.Context, lane string, keys []string, condition string) (map[string]bool, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	if s.dialect.Numbered {
		condition += ` ORDER BY route` // which only the index gives cheaply
	}
	table, args := s.dialect.Keys(slices.Compact(slices.Sorted(slices.Values(keys))))
	found, err := column[string](ctx, s, nil,
		`SELECT k FROM `+table+` WHERE (SELECT 1 FROM {parked} {by_gate} WHERE lane = ? AND gate = k`+condition+` LIMIT 1) IS NOT NULL`,
		slices.Concat([]any{Replan{}}, args, []any{lane})...)
	parked := make(map[string]bool, len(found))
	for _, key := range found {
		parked[key] = true
	}
	return parked, err
}

// eachFirst calls fn with the first row of each group that has one.
func (s *Store) eachFirst(ctx context.Context, lane string, groups []Group, fn func(g Group, seq int64)) error {
	return s.firstOfEach(lane, groups, `gate, route, seq`, 1, func(template string, args []any) error {
		return s.query(ctx, nil, template, args, func(rows Rows) error {
			var g Group
			var seq int64
			err := rows.Scan(&g.Gate, &g.Route, &seq)
			fn(g, seq)
			return err
		})
	})
}
