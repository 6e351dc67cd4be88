package relay

import (
	"context"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

const (
	// lookAhead is the longest time between looks at the parked rows, and so how
	// soon another process's or an operator's change is noticed.
	lookAhead = time.Second
	// parkedWindow is the most parked rows that one route holds.
	parkedWindow = 2000
)

// readParked brings due rows into the window.
func (p *pump) readParked(ctx context.Context) error {
	var names []string
	for _, route := range p.Routes {
		names = append(names, route.Name)
	}
	if p.outbound() {
		names = append(names, "")
	}
	outlook, err := p.Store.Look(ctx, p.Lane, p.active, names, lookAhead)
	if err != nil {
		return err
	}
	p.gated, p.nextLook = outlook.Gated, time.Now().Add(lookAhead)
	for i, route := range outlook.Routes {
		p.lookBy(time.Now().Add(route.Next))
		switch {
		case i < len(p.window.routes):
			err = p.readRoute(ctx, p.window.routes[i], route)
		case route.Due:
			err = p.readRouteless(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pump) lookBy(t time.Time) {
	if t.Before(p.nextLook) {
		p.nextLook = t
	}
}

func (p *pump) readRoute(ctx context.Context, rt *route, outlook store.RouteOutlook) error {
	p.mu.Lock()
	rt.paused = outlook.Paused
	rt.crowded = rt.crowded && (outlook.Due || rt.fromParked > 0)
	room, again := rt.roomForParked(time.Now())
	probing, newest, limit := rt.breaker.Open(), rt.newestFirst, room+rt.fromParked
	p.dispatch()
	p.mu.Unlock()
	if !outlook.Due {
		return nil
	}
	if !again.IsZero() {
		p.lookBy(again)
	}
	if room == 0 {
		return nil
	}

	due, err := p.Store.Due(ctx, p.Lane, p.active, rt.Name, limit, newest)
	if err == nil && newest && len(due) < limit {
		p.locked(func() { rt.newestFirst = rt.newestFirst && probing })
		if len(due) == 0 {
			due, err = p.Store.Due(ctx, p.Lane, p.active, rt.Name, limit, false)
		}
	}
	if err != nil {
		return err
	}

	var groups []store.Group
	p.locked(func() {
		groups, room = p.window.admitDue(time.Now(), rt, due, room)
		rt.crowded = rt.crowded && (probing || len(due) == limit)
		p.dispatch()
	})
	if len(groups) == 0 {
		return nil
	}
	return p.readChains(ctx, rt, groups, due, max(1, room/len(groups)))
}

func (p *pump) readChains(ctx context.Context, rt *route, groups []store.Group, due []store.Row, depth int) error {
	chains, err := p.Store.Chains(ctx, p.Lane, groups, depth)
	var unrouted map[string]int64
	if err == nil && p.outbound() {
		keys := make([]string, len(groups))
		for i, g := range groups {
			keys[i] = g.Gate
		}
		unrouted, err = p.Store.FirstUnrouted(ctx, keys)
	}
	if err == nil {
		p.locked(func() {
			p.window.admitChains(time.Now(), rt, groups, chains, unrouted, due)
			p.dispatch()
		})
	}
	return err
}

// readRouteless deals with the due rows that are on no route.
func (p *pump) readRouteless(ctx context.Context) error {
	due, err := p.Store.Due(ctx, p.Lane, p.active, "", parkedWindow, false)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range due {
		switch row := &due[i]; row.State {
		case store.Delayed:
			p.window.change(row, store.Change{Op: store.Release})
		case store.Discarded:
			p.window.purge(row)
		default: // a dead letter that was retried, and has no route here
			p.window.change(row, store.Change{Op: store.Fail, State: store.Unrouted})
		}
	}
	return nil
}

// roomForParked says how many parked rows to read now, and when to ask again if
// only time stands in the way.
func (rt *route) roomForParked(now time.Time) (room int, again time.Time) {
	switch {
	case rt.paused || rt.fromParked > parkedWindow/2:
		return 0, again
	case !rt.breaker.Open():
		return parkedWindow - rt.fromParked, again
	case now.Before(rt.breaker.ProbeAt()):
		return 0, rt.breaker.ProbeAt()
	case rt.hasReady():
		return 0, again
	}
	return 1, now.Add(rt.Retry.Min) // in case this probe hangs
}

// admitDue takes the due rows that have no gate, and returns the groups whose
// first rows are to be read, with the room that is left for them.
func (w *window) admitDue(now time.Time, rt *route, due []store.Row, room int) (groups []store.Group, left int) {
	chosen := map[store.Group]bool{}
	for i := range due {
		row := &due[i]
		switch l := w.lines[row.Group]; {
		case w.held[row.Seq] != nil:
		case row.State == store.Discarded:
			w.purge(row)
		case l != nil:
			// The line's last settlement will wake the group's first row.
			if l.flying != nil && l.flying.Parked {
				w.sleep(row)
			}
		case len(groups) >= room || chosen[row.Group]:
		case row.Group.Gate == "":
			w.admitParked(now, rt, due[i:i+1])
			room--
		default:
			chosen[row.Group], groups = true, append(groups, row.Group)
		}
	}
	return groups, room
}

// admitChains takes what can be sent of each group's first rows. Due rows that
// turn out to be behind another are put to sleep, so that they are not read again.
func (w *window) admitChains(now time.Time, rt *route, groups []store.Group, chains map[store.Group][]store.Row, unrouted map[string]int64, due []store.Row) {
	firstAwake := make(map[store.Group]int64, len(groups))
	for _, g := range groups {
		chain := chains[g]
		barrier, barred := unrouted[g.Gate]
		n := 0
		for n < len(chain) && sendable(&chain[n]) && (!barred || chain[n].Seq < barrier) {
			n++
		}
		w.admitParked(now, rt, chain[:n])
		if firstAwake[g] = 0; len(chain) > 0 && (!barred || chain[0].Seq < barrier) {
			firstAwake[g] = chain[0].Seq
		}
	}
	for i := range due {
		row := &due[i]
		if first, read := firstAwake[row.Group]; read && row.Seq != first && w.held[row.Seq] == nil && row.State != store.Discarded {
			w.sleep(row)
		}
	}
}

func sendable(row *store.Row) bool {
	return (row.State == store.Queued || row.State == store.Retry) && row.DueIn <= 0
}

func (w *window) sleep(row *store.Row) { w.change(row, store.Change{Op: store.Sleep}) }

func (w *window) change(row *store.Row, change store.Change) {
	w.writes = append(w.writes, write{Change: change, seq: row.Seq, part: row.Part, size: row.Size})
}

func (w *window) purge(row *store.Row) {
	w.writes = append(w.writes, write{Change: store.Change{Op: store.Purge}, seq: row.Seq, part: row.Part, wake: row.Group})
}
