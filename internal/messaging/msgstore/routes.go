package msgstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/surety-tx/surety/internal/messaging/topics"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// RouteKind says where a recorded route came from, and whether it takes copies.
type RouteKind string

// The kinds. The first two come from an engine's configuration.
const (
	FirstMatch     RouteKind = "first"
	ConfiguredCopy RouteKind = "copy"
	StoredCopy     RouteKind = "stored"
)

// RouteState says what becomes of a route's copies.
type RouteState string

// The states. The copies of a route that is off are parked until it is on again.
const (
	RouteOn      RouteState = "on"
	RouteOff     RouteState = "off"
	RouteRemoved RouteState = "removed"
)

// Recorded is a route as the database has it.
type Recorded struct {
	Name string
	// Slot is part of its copies' numbers; see [sqlstore.CopyNumber].
	Slot   int64
	Kind   RouteKind
	State  RouteState
	Topics []string
	// Tenant, if not empty, is the only tenant whose messages it gets.
	Tenant string
	// Spec is text. A stored route's tells an engine how to reach the destination.
	Spec string
	// Version is the routing version of its last change, and Since that of the
	// last change to what it matches.
	Version, Since int64
	CreatedAt      int64
	// earlier is what it matched before, oldest first.
	earlier []match
}

// match is what a route matched from one routing version until before another.
type match struct {
	Since, Until int64
	Tenant       string `json:",omitempty"`
	Topics       []string
}

// keptMatches bounds them. A message that has been unrouted for longer may get a second copy.
const keptMatches = 16

// hadCopy reports whether the route, which matches a message now, also did at a routing version.
func (r *Recorded) hadCopy(version int64, topic, tenant string) bool {
	return r.Since <= version || slices.ContainsFunc(r.earlier, func(m match) bool {
		return m.Since <= version && version < m.Until && (m.Tenant == "" || m.Tenant == tenant) && topics.MatchAny(m.Topics, topic)
	})
}

// Errors of changes to routes.
var (
	ErrRouteExists = errors.New("a route with that name exists")
	ErrNoRoute     = errors.New("no such route")
)

const maxPatterns = 1000

// CheckRoute checks a copy route's name, patterns and tenant.
func CheckRoute(r Recorded) error {
	switch {
	case r.Name == "":
		return errors.New("it has no name: give it one")
	case strings.ContainsFunc(r.Name, unicode.IsControl):
		return errors.New("its name holds a line break or another control character: use a plain name")
	case len(r.Topics) == 0 || len(r.Topics) > maxPatterns:
		return fmt.Errorf(`it has %d topic patterns: give 1 to %d, such as "orders.*"`, len(r.Topics), maxPatterns)
	case slices.Contains(r.Topics, ""):
		return errors.New(`one of its topics is empty: use a pattern such as "orders.*"`)
	}
	for _, pattern := range r.Topics {
		if err := sqlstore.CheckText("one of its topics", pattern, sqlstore.MaxName); err != nil {
			return err
		}
		if strings.Contains(pattern, ",") {
			return fmt.Errorf("topic pattern %q holds a comma: give each pattern by itself", pattern)
		}
	}
	return cmp.Or(sqlstore.CheckText("its name", r.Name, sqlstore.MaxName), sqlstore.CheckText("its tenant", r.Tenant, sqlstore.MaxName))
}

// AddRoute adds a stored route in c's transaction, or in its own if c is nil.
// Each matching message that commits with it or later gets a copy.
func AddRoute(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, r Recorded) error {
	if err := CheckRoute(r); err != nil {
		return err
	}
	r.Kind, r.State = StoredCopy, RouteOn
	return changeRoute(ctx, s, c, r.Name, func(_ sqlstore.Conn, old Recorded) (Recorded, error) {
		if old.exists() {
			return r, fmt.Errorf("%w: remove %q first, or choose another name", ErrRouteExists, r.Name)
		}
		return r, nil
	})
}

// ChangeRoute lets change set a route's Topics, Tenant, Spec and State. It may run twice.
func ChangeRoute(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, name string, change func(*Recorded) error) error {
	return changeRoute(ctx, s, c, name, func(_ sqlstore.Conn, r Recorded) (Recorded, error) {
		if !r.exists() {
			return r, noRoute(name)
		}
		r.Topics = slices.Clone(r.Topics)
		if err := change(&r); err != nil {
			return r, err
		}
		return r, CheckRoute(r)
	})
}

// RemoveRoute removes a stored route or retires a configured one, and cancels
// the copies that wait for it. A first-match route's messages are not cancelled,
// since another route may take them.
func RemoveRoute(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, name string, note Note) (cancelled int, err error) {
	err = changeRoute(ctx, s, c, name, func(c sqlstore.Conn, r Recorded) (_ Recorded, err error) {
		if !r.exists() {
			return r, noRoute(name)
		}
		r.State, r.Spec = RouteRemoved, ""
		if r.Kind != FirstMatch {
			cancelled, err = cancelCopies(ctx, s, c, name, note)
		}
		if err == nil {
			_, err = s.Exec(ctx, c, `DELETE FROM {pauses} WHERE route = ?`, name)
		}
		return r, err
	})
	return cancelled, err
}

// CancelLeftovers cancels the copies that a relay parked before it learnt of
// their route's removal, unless the route has been added again.
func CancelLeftovers(ctx context.Context, s *sqlstore.Store, name string) error {
	return s.InTx(ctx, func(c sqlstore.Conn) error {
		found, err := readRoutes(ctx, s, c, `WHERE name = ? AND state = 'removed' {for_update} {skip_locked}`, name)
		if err == nil && len(found) > 0 {
			_, err = cancelCopies(ctx, s, c, name, Note{Reason: "its route was removed"})
		}
		return err
	})
}

// waitingOn selects a route's parked rows, as an index on PostgreSQL does.
const waitingOn = ` FROM {parked} WHERE lane = 'outbox' AND route = ? AND state IN ('queued', 'retry', 'dead')`

func cancelCopies(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, name string, note Note) (cancelled int, err error) {
	seqs, err := sqlstore.Column[int64](ctx, s, c, `SELECT seq`+waitingOn+` AND seq + 0 >= ? ORDER BY seq + 0`, sqlstore.Replan{}, name, int64(sqlstore.FirstCopy))
	if err != nil {
		return 0, err
	}
	err = sqlstore.InChunks(s, seqs, func(seqs []int64) error {
		effect, err := withdrawParked(ctx, s, c, Cancelled, note, `{by_pk} WHERE seq IN ? AND state <> 'discarded'`, seqs)
		cancelled += effect.Changed
		return err
	})
	return cancelled, err
}

// CountWaiting counts the messages that are parked for a route, dead letters included.
func CountWaiting(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, name string) (n int, err error) {
	_, err = s.QueryRow(ctx, c, `SELECT COUNT(*)`+waitingOn, []any{sqlstore.Replan{}, name}, &n)
	return n, err
}

// ReadRoute returns a route that has not been removed.
func ReadRoute(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, name string) (Recorded, error) {
	if !sqlstore.IsText(name) {
		return Recorded{}, noRoute(name)
	}
	found, err := readRoutes(ctx, s, c, `WHERE name = ? AND state <> 'removed'`, name)
	if err != nil || len(found) == 0 {
		return Recorded{}, cmp.Or(err, noRoute(name))
	}
	return found[0], nil
}

// RefuseRemoved fails if name is that of a removed copy route, whose copies would be cancelled.
func RefuseRemoved(ctx context.Context, s *sqlstore.Store, name string) error {
	found, err := readRoutes(ctx, s, nil, `WHERE name = ? AND state = 'removed' AND kind <> 'first'`, name)
	if len(found) > 0 {
		return fmt.Errorf("%w: %q was removed: add it again under that name, or leave its messages out", ErrNoRoute, name)
	}
	return err
}

// ListRoutes returns up to limit routes that have not been removed, in order of name.
func ListRoutes(ctx context.Context, s *sqlstore.Store, after string, limit int) ([]Recorded, error) {
	return readRoutes(ctx, s, nil, `WHERE name > ? AND state <> 'removed' ORDER BY name LIMIT ?`, after, limit)
}

// CopyKinds returns the kind of each configured copy route, and of each stored
// route that is among the named ones.
func CopyKinds(ctx context.Context, s *sqlstore.Store, named []string) (map[string]RouteKind, error) {
	kinds := map[string]RouteKind{}
	read := func(kind RouteKind, where string, args ...any) error {
		names, err := sqlstore.Column[string](ctx, s, nil, `SELECT name FROM {routes} WHERE kind = ? `+where, append([]any{sqlstore.Replan{}, string(kind)}, args...)...)
		for _, name := range names {
			kinds[name] = kind
		}
		return err
	}
	if err := read(ConfiguredCopy, `AND state <> 'removed'`); err != nil {
		return nil, err
	}
	return kinds, sqlstore.InChunks(s, named, func(names []string) error { return read(StoredCopy, `AND name IN ?`, names) })
}

func noRoute(name string) error {
	return fmt.Errorf("%w: none is named %q", ErrNoRoute, sqlstore.Clip(name, sqlstore.MaxName))
}

func (r Recorded) exists() bool { return r.State == RouteOn || r.State == RouteOff }

func readRoutes(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, where string, args ...any) (routes []Recorded, err error) {
	template := `SELECT name, slot, kind, state, topics, tenant, spec, version, since, earlier, created_at FROM {routes} ` + where
	err = s.Query(ctx, c, template, append([]any{sqlstore.Replan{}}, args...), func(rows sqlstore.Rows) error {
		var r Recorded
		var kind, state, topics, earlier string
		if err := rows.Scan(&r.Name, &r.Slot, &kind, &state, &topics, &r.Tenant, &r.Spec, &r.Version, &r.Since, &earlier, &r.CreatedAt); err != nil {
			return err
		}
		r.Kind, r.State = RouteKind(kind), RouteState(state)
		err := errors.Join(json.Unmarshal([]byte(topics), &r.Topics), json.Unmarshal([]byte(earlier), &r.earlier))
		routes = append(routes, r)
		return err
	})
	return routes, err
}

// raiseVersion tells the relays of a change to routes or pauses. Its lock makes
// changes commit in the order of their versions. The version follows the clock,
// so that a database which has lost its last commits does not repeat one.
func raiseVersion(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn) (version, lastSlot int64, err error) {
	if _, err := s.Exec(ctx, c, `UPDATE {routing} SET version = CASE WHEN version < {real_now} THEN {real_now} ELSE version + 1 END WHERE one = 1`); err != nil {
		return 0, 0, err
	}
	_, err = s.QueryRow(ctx, c, `SELECT version, last_slot FROM {routing}`, nil, &version, &lastSlot)
	return version, lastSlot, err
}

// changeRoute stores what change makes of a route, which is zero if there is none.
func changeRoute(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, name string, change func(sqlstore.Conn, Recorded) (Recorded, error)) error {
	if !sqlstore.IsText(name) {
		return noRoute(name)
	}
	return s.InTxOrOwn(ctx, c, func(c sqlstore.Conn) error {
		version, lastSlot, err := raiseVersion(ctx, s, c)
		if err != nil {
			return err
		}
		// The lock makes MySQL read the latest row, whatever the caller's snapshot.
		found, err := readRoutes(ctx, s, c, `WHERE name = ? {for_update}`, name)
		if err != nil {
			return err
		}
		var old Recorded
		if len(found) > 0 {
			old = found[0]
		}
		r, err := change(c, old)
		if err != nil {
			return err
		}
		r.Name, r.Slot, r.Version, r.Since = name, old.Slot, version, old.Since
		if !old.exists() || r.Kind != old.Kind || r.Tenant != old.Tenant || !slices.Equal(r.Topics, old.Topics) {
			r.Since, r.earlier = version, nil
			if old.exists() && old.Kind != FirstMatch {
				r.earlier = append(slices.Clone(old.earlier[max(len(old.earlier)-keptMatches, 0):]), match{old.Since, version, old.Tenant, old.Topics})
			}
		}
		if len(found) == 0 {
			if r.Slot, err = takeSlot(ctx, s, c, lastSlot); err != nil {
				return err
			}
		}
		if err := writeRoute(ctx, s, c, r, old); err != nil || r.Kind == FirstMatch {
			return err
		}
		return shutOutOldRelays(ctx, s, c)
	})
}

func writeRoute(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, r, old Recorded) error {
	topics, _ := json.Marshal(r.Topics) // strings always encode
	earlier, _ := json.Marshal(r.earlier)
	statement := `INSERT INTO {routes} (name, slot, kind, state, topics, tenant, spec, version, since, earlier, created_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, {now})`
	if old.Name != "" {
		created := `{now}`
		if old.exists() {
			created = `created_at`
		}
		statement = `UPDATE {routes} SET kind = ?3, state = ?4, topics = ?5, tenant = ?6, spec = ?7, version = ?8, since = ?9, earlier = ?10, created_at = ` + created + ` WHERE name = ?1`
	}
	_, err := s.Exec(ctx, c, statement, r.Name, r.Slot, string(r.Kind), string(r.State), string(topics), r.Tenant, r.Spec, r.Version, r.Since, string(earlier))
	return err
}

// takeSlot goes round the slots, and on later rounds takes those of removed routes.
func takeSlot(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, last int64) (int64, error) {
	for next := last + 1; next <= last+sqlstore.Slots; next++ {
		slot := next % sqlstore.Slots
		if next >= sqlstore.Slots {
			if _, err := s.Exec(ctx, c, `DELETE FROM {routes} WHERE slot = ? AND state = 'removed'`, slot); err != nil {
				return 0, err
			}
			taken, err := readRoutes(ctx, s, c, `WHERE slot = ? {for_update}`, slot)
			if err != nil {
				return 0, err
			}
			if len(taken) > 0 {
				continue
			}
		}
		_, err := s.Exec(ctx, c, `UPDATE {routing} SET last_slot = ? WHERE one = 1`, next)
		return slot, err
	}
	return 0, fmt.Errorf("there are %d routes, which is the limit: remove some", sqlstore.Slots)
}
