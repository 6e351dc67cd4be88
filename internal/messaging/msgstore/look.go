package msgstore

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// Question is what a lease holder asks about its partitions of a lane.
type Question struct {
	Lane   string
	Parts  sqlstore.Parts
	Routes []string
	// Ahead is how far to look for rows that will fall due.
	Ahead time.Duration
	// Survey, Discarded and Pending each ask for the [Outlook] field of that name.
	Survey, Discarded, Pending bool
	// Floor is the outbox row above which Pending looks.
	Floor int64
	// Holder, if not nil, has its stamp checked: parked rows that a failover has undone would pass for delivered.
	Holder *lease.Lease
}

// Outlook is what a lane's parked rows need from its lease holder.
type Outlook struct {
	// Routes is in the order of the names asked for.
	Routes []RouteOutlook
	// Survey is every route that has a row due, now or soon, whatever its name.
	Survey []RouteOutlook
	// Gated says whether any key has a parked row that holds it back.
	Gated bool
	// Discarded says that there are rows to purge, and Pending that the outbox has rows.
	Discarded, Pending bool
	// Version is the routing version.
	Version int64
}

// RouteOutlook is one route's part of an [Outlook].
type RouteOutlook struct {
	Name   string
	Due    bool
	Paused bool
	// Tenants says that some of its parked rows have a tenant. A survey leaves it out.
	Tenants bool
	// Next is how soon another row falls due, or the look-ahead if none does.
	Next time.Duration
}

// Look answers a question in one statement.
func Look(ctx context.Context, s *sqlstore.Store, q Question) (Outlook, error) {
	p := newParams()
	lane, ahead, inParts := p.add(q.Lane), p.add(q.Ahead.Microseconds()), s.InParts("part", q.Parts)
	selects := make([]string, len(q.Routes))
	for i, route := range q.Routes {
		name := p.add(route)
		first := `SELECT due_at - {now} FROM {parked} {by_due} WHERE lane = ` + lane + ` AND route = ` + name + ` AND ` + inParts
		selects[i] = `SELECT ` + strconv.Itoa(i) + ` AS place, '' AS name,
			(` + first + ` AND due_at <= {now} ORDER BY due_at LIMIT 1) IS NOT NULL AS due,
			COALESCE((` + first + ` AND due_at > {now} AND due_at < {now} + ` + ahead + ` ORDER BY due_at LIMIT 1), ` + ahead + `) AS due_in,
			EXISTS (SELECT 1 FROM {pauses} WHERE route = ` + name + `) AS paused,
			` + tenantAfter(s, lane, name, `''`) + ` IS NOT NULL AS tenants`
	}
	if q.Survey {
		selects = append(selects, `SELECT -1, name, due_in <= 0, due_in, FALSE, FALSE FROM (`+survey(s, lane, inParts)+`) w WHERE due_in < `+ahead)
	}
	discarded, pending, stampLost := `FALSE`, `FALSE`, `FALSE`
	if q.Holder != nil {
		stampLost = q.Holder.StampLost(p.add)
	}
	if q.Discarded {
		discarded = `(SELECT seq` + discardedIn(s, lane, q.Parts) + ` LIMIT 1) IS NOT NULL`
	}
	if q.Pending {
		pending = `(SELECT seq FROM {outbox} WHERE seq > ` + p.add(q.Floor) + ` AND ` + s.InParts("{part}", q.Parts) + ` ORDER BY seq LIMIT 1) IS NOT NULL`
	}
	template := `SELECT r.*, (SELECT gate FROM {parked} {by_gate} WHERE lane = ` + lane + ` AND gate > '' ORDER BY gate LIMIT 1) IS NOT NULL,
		` + discarded + `, ` + pending + `, ` + routingVersion + `, ` + stampLost + ` FROM (` + strings.Join(selects, " UNION ALL ") + `) r`

	outlook := Outlook{Routes: make([]RouteOutlook, len(q.Routes))}
	err := s.Query(ctx, nil, template, p, func(rows sqlstore.Rows) error {
		var place, next int64
		var route RouteOutlook
		var wentBack bool
		err := rows.Scan(&place, &route.Name, &route.Due, &next, &route.Paused, &route.Tenants, &outlook.Gated, &outlook.Discarded, &outlook.Pending, &outlook.Version, &wentBack)
		if wentBack {
			return sqlstore.ErrWentBack
		}
		route.Next, route.Paused = sqlstore.Duration(next), route.Paused && q.Lane == Outbox
		if place < 0 {
			outlook.Survey = append(outlook.Survey, route)
		} else {
			outlook.Routes[place] = route
		}
		return err
	})
	return outlook, err
}

// survey is a query for each route with scheduled rows, and how soon its first is
// due. It skips through the index from route to route, so a route's backlog
// costs nothing. MySQL can do that only across all partitions.
func survey(s *sqlstore.Store, lane, inParts string) string {
	scheduled := ` FROM {parked} {by_due} WHERE lane = ` + lane + ` AND due_at IS NOT NULL`
	if s.Dialect.Name == "mysql" {
		return `SELECT route AS name, MIN(due_at) - {now} AS due_in` + scheduled + ` AND route > '' GROUP BY lane, route`
	}
	after := func(name string) string {
		return `(SELECT route` + scheduled + ` AND route > ` + name + ` ORDER BY route, due_at LIMIT 1)`
	}
	// The limit keeps the planner from running the subquery once for each use of its result.
	return `WITH RECURSIVE named (name) AS (SELECT ` + after(`''`) + ` UNION ALL SELECT ` + after(`name`) + ` FROM named WHERE name IS NOT NULL)
		SELECT name, (SELECT due_at - {now}` + scheduled + ` AND route = name AND ` + inParts + ` ORDER BY due_at LIMIT 1) AS due_in
		FROM named LIMIT ` + strconv.Itoa(sqlstore.Slots)
}

func discardedIn(s *sqlstore.Store, lane string, parts sqlstore.Parts) string {
	return ` FROM {parked} ` + s.UseIndex("surety_parked_state") + ` WHERE state = 'discarded' AND COALESCE(lane, '') = ` + lane + ` AND ` + s.InParts("part", parts)
}

// ReadDiscarded reads rows that are to be purged, on whatever route.
func ReadDiscarded(ctx context.Context, s *sqlstore.Store, lane string, parts sqlstore.Parts, limit int) ([]Row, error) {
	return readParked(ctx, s, `SELECT `+parkedColumns+discardedIn(s, "?", parts)+` ?`, []any{sqlstore.Replan{}, lane, s.LimitClause(limit)})
}

// RoutingVersion reads the version that each change to routes or pauses raises.
func RoutingVersion(ctx context.Context, s *sqlstore.Store) (version int64, err error) {
	_, err = s.QueryRow(ctx, nil, `SELECT `+routingVersion, nil, &version)
	return version, err
}

const routingVersion = `(SELECT version FROM {routing} WHERE one = 1)`
