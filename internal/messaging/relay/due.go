package relay

import (
	"context"
	"time"

	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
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
	names := p.routeNames()
	if p.outbound() {
		names = append(names, "")
	}
	start, copies := time.Now(), p.window.table.Copies > 0
	question := msgstore.Question{
		Lane: p.Lane, Parts: p.active, Routes: names, Ahead: lookAhead, Survey: copies && p.survey.wanted(start), Discarded: copies,
		Pending: p.outbound() && p.scan.idle(start), Floor: max(p.scan.floor-overlap, 0), Holder: p.lease,
	}
	outlook, err := msgstore.Look(ctx, p.Store, question)
	if err != nil {
		return err
	}
	p.anyGated, p.nextLook = outlook.Gated, time.Now().Add(lookAhead)
	if question.Pending && !outlook.Pending { // the look has done a poll's work
		p.scan.next = start.Add(idlePoll)
	}
	if err := p.followRoutes(ctx, outlook.Version); err != nil {
		return err
	}
	switch {
	case question.Survey:
		err = p.takeSurvey(ctx, start, outlook.Survey)
	case copies:
		p.lookBy(start.Add(max(p.survey.next.Sub(start), storedSlice)))
	}
	if err == nil && outlook.Discarded {
		err = p.purgeDiscarded(ctx)
	}
	if err != nil {
		return err
	}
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

func (p *pump) readRoute(ctx context.Context, rt *route, outlook msgstore.RouteOutlook) error {
	p.mu.Lock()
	rt.paused = outlook.Paused
	rt.backlogged = rt.backlogged && (outlook.Due || rt.fromParked > 0)
	if !outlook.Due && rt.fromParked == 0 {
		p.endCrowding(rt, everyTenant)
	}
	byTenant := outlook.Tenants && rt.readsByTenant()
	room, again := rt.roomForParked(time.Now())
	probing, newest, limit := rt.breaker.Open(), rt.newestFirst, room+rt.fromParked
	p.dispatch()
	p.mu.Unlock()
	if !outlook.Due {
		return nil
	}
	if byTenant {
		return p.readByTenant(ctx, rt)
	}
	if !again.IsZero() {
		p.lookBy(again)
	}
	if room == 0 {
		return nil
	}

	due, err := msgstore.Due(ctx, p.Store, p.Lane, p.active, rt.Name, limit, newest)
	if err == nil && newest && len(due) < limit {
		p.locked(func() { rt.newestFirst = rt.newestFirst && probing })
		if len(due) == 0 {
			due, err = msgstore.Due(ctx, p.Store, p.Lane, p.active, rt.Name, limit, false)
		}
	}
	if err != nil {
		return err
	}

	rt.foundNothing = len(due) == 0
	p.mu.Lock()
	if p.window.numberReused(due) {
		p.mu.Unlock()
		return sqlstore.ErrWentBack
	}
	groups, room := p.window.admitDue(time.Now(), rt, due, room)
	rt.backlogged = rt.backlogged && (probing || len(due) == limit)
	if len(due) < limit {
		p.endCrowding(rt, everyTenant)
	}
	p.dispatch()
	p.mu.Unlock()
	if len(groups) == 0 {
		return nil
	}
	return p.readChains(ctx, rt, groups, due, max(1, room/len(groups)))
}

// readChains reads the first depth parked rows of each group, which are its chain.
func (p *pump) readChains(ctx context.Context, rt *route, groups []msgstore.Group, due []msgstore.Row, depth int) error {
	chains, err := msgstore.Chains(ctx, p.Store, p.Lane, groups, depth)
	var unrouted map[string]int64
	if err == nil && p.outbound() && !rt.Copy {
		keys := make([]string, len(groups))
		for i, g := range groups {
			keys[i] = g.Gate
		}
		unrouted, err = msgstore.FirstUnrouted(ctx, p.Store, keys)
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
	due, err := msgstore.Due(ctx, p.Store, p.Lane, p.active, "", parkedWindow, false)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range due {
		row := &due[i]
		switch row.State {
		case msgstore.Delayed:
			p.window.change(row, msgstore.Change{Op: msgstore.Release})
		case msgstore.Discarded:
			p.window.purge(row)
		default: // a dead letter that was retried, and has no route here
			p.window.change(row, msgstore.Change{Op: msgstore.Fail, State: msgstore.Unrouted})
		}
	}
	return nil
}

// roomForParked says how many parked rows to read now. If the answer will change
// just by waiting, again says when.
func (rt *route) roomForParked(now time.Time) (room int, again time.Time) {
	most := rt.parkedRoom()
	switch {
	case !rt.sends() || most == 0 || rt.fromParked > most/2:
		return 0, again
	case !rt.breaker.Open():
		return most - rt.fromParked, again
	case now.Before(rt.breaker.ProbeAt()):
		return 0, rt.breaker.ProbeAt()
	case rt.hasReady():
		return 0, again
	}
	return 1, now.Add(rt.Retry.Min) // in case this probe hangs
}

// admitDue takes the due rows that have no gate, and returns the groups whose
// first rows are to be read, with the room that is left for them.
func (w *window) admitDue(now time.Time, rt *route, due []msgstore.Row, room int) (groups []msgstore.Group, left int) {
	chosen := map[msgstore.Group]bool{}
	for i := range due {
		row := &due[i]
		q := w.queues[row.Group]
		switch {
		case w.held[row.Seq] != nil:
		case row.State == msgstore.Discarded:
			w.purge(row)
		case q != nil:
			// The group is being sent already. When its queue's last row is settled,
			// the group's first parked row is woken. An earlier row, which a failover has
			// brought back, stays awake: if this relay stopped first, nothing would wake it.
			if q.Current != nil && q.Current.Parked && q.Current.Seq < row.Seq {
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
func (w *window) admitChains(now time.Time, rt *route, groups []msgstore.Group, chains map[msgstore.Group][]msgstore.Row, unrouted map[string]int64, due []msgstore.Row) {
	firstAwake := make(map[msgstore.Group]int64, len(groups))
	for _, g := range groups {
		chain := chains[g]
		barrier, barred := unrouted[g.Gate]
		barred = barred && len(chain) > 0 && !sqlstore.IsCopy(chain[len(chain)-1].Seq)
		n := 0
		for n < len(chain) && sendable(&chain[n]) && (!barred || chain[n].Seq < barrier) {
			n++
		}
		w.admitParked(now, rt, chain[:n])
		firstAwake[g] = 0
		if len(chain) > 0 && (!barred || chain[0].Seq < barrier) {
			firstAwake[g] = chain[0].Seq
		}
	}
	for i := range due {
		row := &due[i]
		if first, read := firstAwake[row.Group]; read && row.Seq != first && w.held[row.Seq] == nil && row.State != msgstore.Discarded {
			w.sleep(row)
		}
	}
}

func sendable(row *msgstore.Row) bool {
	return (row.State == msgstore.Queued || row.State == msgstore.Retry) && row.DueIn <= 0
}

func (w *window) sleep(row *msgstore.Row) { w.change(row, msgstore.Change{Op: msgstore.Sleep}) }

func (w *window) change(row *msgstore.Row, change msgstore.Change) {
	w.writes = append(w.writes, write{Change: change, ref: row.Ref, part: row.Part, size: row.Size})
}

func (w *window) purge(row *msgstore.Row) {
	w.writes = append(w.writes, write{Change: msgstore.Change{Op: msgstore.Purge}, ref: row.Ref, part: row.Part, wake: row.Group})
}
