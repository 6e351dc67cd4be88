package msgstore

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/surety-tx/surety/internal/messaging/topics"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// Table is the recorded routes in memory. The zero value has none. Finding a
// message's copy routes takes about as long with ten thousand as with ten.
type Table struct {
	// Version is the routing version that the table is up to date with.
	Version int64
	// Copies counts the copy routes, removed ones included, and Stored the stored routes that exist.
	Copies, Stored int

	byName map[string]*Recorded
	// firsts and configured are the first-match routes and the configured copy routes.
	firsts, configured []*Recorded
	// index has each pattern of each copy route, under its anchor. lengths lists
	// the lengths that anchors have, by side.
	index   map[anchor][]*Recorded
	lengths [2][]int
}

// anchor is the text with which each topic that fits a pattern starts, or ends.
type anchor struct {
	tenant, text string
	side         int
}

const (
	atStart = iota
	atEnd
)

// anchorOf chooses the longer end of a pattern, which fewer topics have.
func anchorOf(tenant, pattern string) anchor {
	start, _, _ := strings.Cut(pattern, "*")
	if end := pattern[strings.LastIndex(pattern, "*")+1:]; len(end) > len(start) {
		return anchor{tenant, end, atEnd}
	}
	return anchor{tenant, start, atStart}
}

// ChangedRoutes returns the routes that have changed since a routing version.
func ChangedRoutes(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, since int64) ([]Recorded, error) {
	return readRoutes(ctx, s, c, `WHERE version > ?`, since)
}

// Changes returns the routes that have changed since the table's version, or [sqlstore.ErrWentBack]
// if the database has lost a change that the table has. The version cannot tell that,
// since the next change raises it again.
func (t *Table) Changes(ctx context.Context, s *sqlstore.Store) ([]Recorded, error) {
	for {
		changed, err := ChangedRoutes(ctx, s, nil, t.Version)
		if err != nil {
			return nil, err
		}
		// Commits are lost from the end, so if the newest is there, all are.
		newest := t.newestExcept(changed)
		if newest == nil {
			return changed, nil
		}
		stored, err := RouteVersions(ctx, s, []string{newest.Name})
		switch version := stored[newest.Name]; {
		case err != nil, version == newest.Version:
			return changed, err
		case version <= t.Version: // or else it has changed between the two reads
			return nil, sqlstore.ErrWentBack
		}
	}
}

// newestExcept also leaves out a removed route that has made way for one of the changed.
func (t *Table) newestExcept(changed []Recorded) (newest *Recorded) {
	names, slots := map[string]bool{}, map[int64]bool{}
	for _, r := range changed {
		names[r.Name], slots[r.Slot] = true, true
	}
	for _, r := range t.byName {
		if (newest == nil || r.Version > newest.Version) && !names[r.Name] && (r.exists() || !slots[r.Slot]) {
			newest = r
		}
	}
	return newest
}

// PausedRoutes returns the names of the routes that are paused.
func PausedRoutes(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn) ([]string, error) {
	return sqlstore.Column[string](ctx, s, c, `SELECT route FROM {pauses}`)
}

// Apply takes in what [ChangedRoutes] returned.
func (t *Table) Apply(changed []Recorded) {
	if t.byName == nil {
		t.byName, t.index = map[string]*Recorded{}, map[anchor][]*Recorded{}
	}
	for _, r := range changed {
		if old := t.byName[r.Name]; old != nil {
			t.drop(old)
		}
		t.add(&r)
		t.Version = max(t.Version, r.Version)
	}
}

func (t *Table) count(r *Recorded, n int) {
	if r.Kind != FirstMatch {
		t.Copies += n
	}
	if r.Kind == StoredCopy && r.exists() {
		t.Stored += n
	}
}

func (t *Table) add(r *Recorded) {
	t.byName[r.Name] = r
	t.count(r, 1)
	switch {
	case !r.exists():
	case r.Kind == FirstMatch:
		t.firsts = append(t.firsts, r)
	default:
		if r.Kind == ConfiguredCopy {
			t.configured = append(t.configured, r)
		}
		for _, pattern := range r.Topics {
			a := anchorOf(r.Tenant, pattern)
			t.index[a] = append(t.index[a], r)
			if !slices.Contains(t.lengths[a.side], len(a.text)) {
				t.lengths[a.side] = append(t.lengths[a.side], len(a.text))
			}
		}
	}
}

func (t *Table) drop(r *Recorded) {
	is := func(other *Recorded) bool { return other == r }
	t.count(r, -1)
	t.firsts, t.configured = slices.DeleteFunc(t.firsts, is), slices.DeleteFunc(t.configured, is)
	for _, pattern := range r.Topics {
		a := anchorOf(r.Tenant, pattern)
		t.index[a] = slices.DeleteFunc(t.index[a], is)
		if len(t.index[a]) == 0 {
			delete(t.index, a)
		}
	}
}

// Has reports whether a route has a record, even as removed.
func (t *Table) Has(name string) bool { return t.byName[name] != nil }

// CopyRoute returns the copy route with a name, which may have been removed, or nil.
func (t *Table) CopyRoute(name string) *Recorded {
	if r := t.byName[name]; r != nil && r.Kind != FirstMatch {
		return r
	}
	return nil
}

// TakesCopy reports whether the route with a name is a copy route that matches a topic.
func (t *Table) TakesCopy(name, topic string) bool {
	r := t.CopyRoute(name)
	return r != nil && r.exists() && topics.MatchAny(r.Topics, topic)
}

// ConfiguredCopies returns the configured copy routes.
func (t *Table) ConfiguredCopies() []*Recorded { return t.configured }

// CopiesOf returns the routes that take a copy of a message, in order of slot.
func (t *Table) CopiesOf(topic, tenant string) (routes []*Recorded) {
	if len(t.index) == 0 {
		return nil
	}
	look := func(text string, side int) {
		for _, r := range t.index[anchor{"", text, side}] {
			if topics.MatchAny(r.Topics, topic) {
				routes = append(routes, r)
			}
		}
		if tenant == "" {
			return
		}
		for _, r := range t.index[anchor{tenant, text, side}] {
			if topics.MatchAny(r.Topics, topic) {
				routes = append(routes, r)
			}
		}
	}
	for _, n := range t.lengths[atStart] {
		if n <= len(topic) {
			look(topic[:n], atStart)
		}
	}
	for _, n := range t.lengths[atEnd] {
		if n <= len(topic) {
			look(topic[len(topic)-n:], atEnd)
		}
	}
	slices.SortFunc(routes, func(a, b *Recorded) int { return cmp.Compare(a.Slot, b.Slot) })
	return slices.Compact(routes)
}

// CopiesSuffice reports whether a message is done with once these routes have
// their copies, although this process has no first-match route for it.
//
// It is not if another engine has one. Where first-match routes are in use, a
// copy route for all topics is not enough either: it would hide a topic that is
// misspelt, or whose route has not been deployed yet.
func (t *Table) CopiesSuffice(topic string, copies []*Recorded) bool {
	if len(copies) == 0 || slices.ContainsFunc(t.firsts, func(r *Recorded) bool { return topics.MatchAny(r.Topics, topic) }) {
		return false
	}
	names := func(pattern string) bool { return strings.Trim(pattern, "*") != "" && topics.Match(pattern, topic) }
	return len(t.firsts) == 0 || slices.ContainsFunc(copies, func(r *Recorded) bool { return slices.ContainsFunc(r.Topics, names) })
}
