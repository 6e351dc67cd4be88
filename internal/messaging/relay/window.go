package relay

import (
	"cmp"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/engine/barrier"
	"github.com/surety-tx/surety/internal/engine/limit"
	"github.com/surety-tx/surety/internal/messaging/keyed"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// window is the rows that a relay has in memory. It does no I/O and reads no
// clock: its methods take what happened, and queue up what is to be written.
type window struct {
	// erasures is [msgstore.Erasures] as it was last read.
	erasures int64

	// limit puts a new route under its limit.
	limit func(*route)

	// routes are the configured ones. byName also has the other copy routes that have been used.
	routes []*route
	byName map[string]*route
	// table is changed only by the loop, which may read it without the lock.
	table  msgstore.Table
	paused map[string]bool
	open   func(*msgstore.Recorded) Route
	pool   pool

	held   map[int64]*item
	queues keyed.Queues[msgstore.Group, item]
	// fromOutbox counts the held rows that were read from the outbox.
	fromOutbox int
	// setAside counts each group's rows that have left their queue, and are not yet in the parked table.
	setAside map[msgstore.Group]int

	// crowded are the lines that are too far behind to keep their rows in memory, as
	// a backlogged route is, with when each last had a row parked. tenantSeen is when a row last had a tenant.
	crowded    map[line]time.Time
	tenantSeen time.Time

	// messages are the outbox rows with copies, and copies counts their held deliveries.
	messages map[int64]*message
	copies   int
	// toPark is each key's messages that have a delivery to park, in order.
	toPark      map[string][]*message
	wasStarving bool

	// writes are changes to the parked table, in the order in which they arose,
	// so that any prefix of them keeps the invariants.
	writes []write
	// delivered are confirmed rows that are still in the outbox.
	delivered []delivered
}

// delivered is an outbox row to delete. It is an item, or a message with copies.
type delivered struct {
	msgstore.Sent
	part, size int
	item       *item
	message    *message
}

// item is a row that the window holds. It stays until its queue and its pending
// writes, which refs counts, are done with it, so that no read admits it twice.
type item struct {
	msgstore.Row
	route          *route
	queue          *queue
	readAt, sentAt time.Time
	wasReadParked  bool
	isSetAside     bool
	refs           int
	// permit is held while it is in flight.
	permit limit.Permit
	// inboxRow is that of [Committed].
	inboxRow *barrier.Barrier

	// The rest is for one of several deliveries of an outbox row; see [message].
	message     *message
	isOneOfMany bool
	// copyFor is nil for the delivery to the first-match route.
	copyFor *msgstore.Recorded
	// parkAs is empty unless it is to be parked. ended says that it needs no more sending.
	parkAs msgstore.State
	ended  bool
}

// queue is the held rows of one key on one route. A row with no key has its own.
// It is claimed while it is in its route's ready list or has a row in flight.
type queue = keyed.Queue[msgstore.Group, item]

type write struct {
	msgstore.Change
	ref  sqlstore.Ref
	part int
	// size is the bytes that the change moves.
	size int
	// wake is the group that may have a new first row afterwards, if it has a gate.
	wake msgstore.Group
	// item is nil for a row that is not held.
	item *item
	// A write that settles a message has these, and no ref or item.
	parting *msgstore.Parting
	message *message
}

// parks says that it takes a row out of the outbox.
func (wr write) parks() bool { return wr.parting != nil || wr.Op == msgstore.Park }

func newWindow(routes []Route, open func(*msgstore.Recorded) Route, limits func(*route)) *window {
	w := &window{
		limit:  limits,
		byName: map[string]*route{}, open: open, held: map[int64]*item{}, queues: keyed.Queues[msgstore.Group, item]{},
		setAside: map[msgstore.Group]int{}, messages: map[int64]*message{}, toPark: map[string][]*message{}, crowded: map[line]time.Time{},
	}
	for _, r := range routes {
		w.byName[r.Name] = w.newRoute(r)
		w.routes = append(w.routes, w.byName[r.Name])
	}
	return w
}

// routeOf returns the first route that takes the topic and is no copy route, or nil.
// A route that another deployment has made a copy route lets matching go on here too.
func (w *window) routeOf(topic string) *route {
	for _, rt := range w.routes {
		if rt.isFirstFor(topic, &w.table) {
			return rt
		}
	}
	return nil
}

// admit takes a row from the outbox. gated holds the groups with parked rows.
func (w *window) admit(now time.Time, row *msgstore.Row, d destinations, gated map[msgstore.Group]bool) {
	row.RoutedBy = w.table.Version
	switch {
	case row.State == msgstore.Delayed:
		w.parkAndDrop(w.hold(now, row, nil, "", nil), msgstore.Delayed)
	case len(d.copies) > 0:
		w.admitCopies(now, row, d, gated)
	default:
		w.admitFirst(now, w.hold(now, row, d.first, row.Key, nil), gated)
	}
}

// admitFirst takes the delivery to a first-match route, which also waits behind
// its key's rows that have no route.
func (w *window) admitFirst(now time.Time, it *item, gated map[msgstore.Group]bool) {
	if it.route == nil {
		w.parkAndDrop(it, msgstore.Unrouted)
		return
	}
	w.enqueue(now, it, w.isGated(it.Group, gated) || w.isGated(msgstore.Group{Gate: it.Key}, gated))
}

func (w *window) isGated(g msgstore.Group, gated map[msgstore.Group]bool) bool {
	return gated[g] || w.setAside[g] > 0
}

// enqueue puts a row from the outbox in its queue, or else parks it.
func (w *window) enqueue(now time.Time, it *item, gated bool) {
	rt := it.route
	rt.breaker.NewWork(now)
	if it.queue.Parked { // the rows before it are parked already, and may go on being sent
		w.parkAndDrop(it, msgstore.Queued)
		return
	}
	if !gated && !rt.backlogged && !w.parksCrowd(now, it) && (it.message == nil || !rt.parksCopies()) {
		it.push()
		return
	}
	it.queue.Waiting = append(it.queue.Waiting, it)
	w.parkQueue(it.queue)
}

// admitParked takes parked rows that can be sent: one group's first, or one
// that has no gate.
func (w *window) admitParked(now time.Time, rt *route, rows []msgstore.Row) {
	for i := range rows {
		it := w.hold(now, &rows[i], rt, rows[i].Group.Gate, nil)
		it.queue.Parked = true
		it.push()
	}
}

// hold takes a row into the window. m is its message, if it has copies.
func (w *window) hold(now time.Time, row *msgstore.Row, rt *route, gate string, m *message) *item {
	group := msgstore.Group{Gate: gate}
	if rt != nil {
		group.Route = rt.Name
	}
	q := w.queues.Hold(group, gate != "")
	it := &item{Row: *row, route: rt, queue: q, readAt: now, wasReadParked: row.Parked, refs: 1}
	it.Group = group
	if row.Tenant != "" {
		w.tenantSeen = now
	}
	if m != nil {
		it.message, it.isOneOfMany, m.items = m, true, append(m.items, it)
	}
	w.held[row.Seq] = it
	w.count(it, 1)
	return it
}

func (w *window) count(it *item, n int) {
	switch {
	case it.isOneOfMany:
		w.copies += n
	case !it.wasReadParked:
		w.fromOutbox += n
	default:
		it.route.fromParked += n
		it.route.parkedOf.Add(it.Tenant, n)
		if it.route.pool != nil {
			it.route.pool.fromParked += n
		}
	}
}

func (w *window) unref(it *item) {
	it.refs--
	if it.refs > 0 {
		return
	}
	w.leaveQueue(it)
	delete(w.held, it.Seq)
	w.count(it, -1)
	if it.isSetAside {
		w.setAside[it.Group]--
		if w.setAside[it.Group] == 0 {
			delete(w.setAside, it.Group)
		}
	}
}

func (w *window) leaveQueue(it *item) {
	if it.queue != nil {
		w.queues.Release(it.queue)
		it.queue = nil
	}
}

// push adds the row to the end of its queue.
func (it *item) push() {
	it.queue.Waiting = append(it.queue.Waiting, it)
	it.route.schedule(it.queue)
}

func (w *window) write(it *item, change msgstore.Change) {
	it.refs++
	wr := write{Change: change, ref: it.Ref, part: it.Part, size: it.Size, wake: it.Group, item: it}
	if m := it.unsettled(); m != nil {
		m.failures = append(m.failures, wr)
	} else {
		w.writes = append(w.writes, wr)
	}
}

func (w *window) park(it *item, state msgstore.State) {
	if it.Parked {
		return
	}
	it.Parked = true
	if it.message != nil || w.toPark[it.Group.Gate] != nil {
		w.parkLater(it, state)
	} else {
		w.write(it, msgstore.Change{Op: msgstore.Park, Route: it.Group.Route, State: state, RoutedBy: it.RoutedBy})
	}
}

// parkAndDrop lets a row leave its queue before it is written. So rows that keep
// arriving for a key do not keep the key's earlier parked rows from being read.
func (w *window) parkAndDrop(it *item, state msgstore.State) {
	if !it.Parked {
		w.leaveQueue(it)
		if it.Group.Gate != "" {
			it.isSetAside = true
			w.setAside[it.Group]++
		}
	}
	w.park(it, state)
	w.unref(it)
}

// parkQueue parks a queue and drops its waiting rows. The row in flight is
// parked too: after a crash it must be found before those behind it.
func (w *window) parkQueue(q *queue) {
	q.Parked = true
	if q.Current != nil {
		w.park(q.Current, msgstore.Queued)
	}
	for _, it := range q.Waiting {
		w.parkAndDrop(it, msgstore.Queued)
	}
	q.Waiting = nil
}

// forget lets go of the chosen queues' waiting rows, to read them again later.
// It returns the lowest of those that are in the outbox, or 0.
//
// It must not run while a read is under way, which would pass over these rows.
func (w *window) forget(chosen func(*queue) bool) (lowest int64) {
	for _, q := range w.waitingQueues(chosen) {
		if hasCopies(q) {
			w.parkQueue(q)
		}
		for _, it := range q.Waiting {
			if !it.Parked && (lowest == 0 || it.Seq < lowest) {
				lowest = it.Seq
			}
			w.unref(it)
		}
		q.Waiting = nil
	}
	return lowest
}

func (w *window) waitingQueues(chosen func(*queue) bool) []*queue {
	var queues []*queue
	for _, it := range w.held {
		if q := it.queue; q != nil && len(q.Waiting) > 0 && q.Waiting[0] == it && chosen(q) {
			queues = append(queues, q)
		}
	}
	slices.SortFunc(queues, func(a, b *queue) int { return cmp.Compare(a.Waiting[0].Seq, b.Waiting[0].Seq) })
	return queues
}

// maxWait is how long a row may wait in memory.
const maxWait = time.Second

// evictSlow takes the rows of a slow route out of memory. full says that the window
// has no room for further rows. The rows are parked if that lets other messages
// pass. Otherwise they are forgotten, which is cheaper, and makes the next read
// notice those that were cancelled. lowest is as for [window.forget].
func (w *window) evictSlow(now time.Time, full bool) (lowest int64, changed bool) {
	stale := func(q *queue) bool { return now.Sub(q.Waiting[0].readAt) > maxWait }
	if len(w.messages) > 0 {
		w.parkSlowCopies(now, full, w.waitingQueues(func(*queue) bool { return true }))
	}
	saturated := map[*route]bool{} // has each slow route
	slowLines := map[line]bool{}
	for _, q := range w.waitingQueues(func(q *queue) bool { return stale(q) && !hasCopies(q) }) {
		rt := q.Waiting[0].route
		slowLines[lineOf(q)] = true
		saturated[rt] = saturated[rt] || rt.hasReady() && !w.isCrowded(lineOf(q))
	}
	if len(saturated) == 0 {
		return 0, false
	}
	for rt := range saturated {
		// In an outage the probes must be able to reach the newest rows. A paused route's
		// rows are parked too, since only parked rows are counted and listed by route.
		rt.backlogged = rt.backlogged || rt.breaker.Open() || rt.paused || (full && saturated[rt] && len(w.routes)+w.table.Stored > 1)
		rt.newestFirst = rt.newestFirst && rt.breaker.Open()
	}
	slow := func(q *queue) bool {
		_, slow := saturated[q.Waiting[0].route]
		return slow && (slowLines[lineOf(q)] || q.Waiting[0].route.backlogged && !q.Parked) && !hasCopies(q)
	}
	for _, q := range w.waitingQueues(slow) {
		if rt := q.Waiting[0].route; rt.backlogged || (full && !saturated[rt] && stale(q) && !w.isCrowded(lineOf(q))) {
			w.parkQueue(q)
		}
	}
	lowest = w.forget(slow)
	for rt := range saturated {
		rt.dropEmptied()
	}
	return lowest, true
}

// busy returns the partitions that have a held row or an unwritten change.
func (w *window) busy() sqlstore.Parts {
	var parts sqlstore.Parts
	for _, it := range w.held {
		parts |= sqlstore.Part(it.Part)
	}
	for _, m := range w.messages {
		parts |= sqlstore.Part(m.part)
	}
	for _, wr := range w.writes {
		parts |= sqlstore.Part(wr.part)
	}
	return parts
}

// heldOutbox returns the chosen ones of the held rows that a scan would find.
func (w *window) heldOutbox(chosen func(seq int64, key, tenant string) bool) []sqlstore.Ref {
	var refs []sqlstore.Ref
	for seq, it := range w.held {
		if !it.wasReadParked && it.message == nil && chosen(seq, it.Key, it.Tenant) {
			refs = append(refs, it.Ref)
		}
	}
	for seq, m := range w.messages {
		if chosen(seq, m.key, m.tenant) {
			refs = append(refs, m.Ref)
		}
	}
	return refs
}

// numberReused reports whether any of the rows has the number of another that is held.
func (w *window) numberReused(rows []msgstore.Row) bool {
	for i := range rows {
		if it := w.held[rows[i].Seq]; it != nil && (it.Ref != rows[i].Ref || it.Parked && !rows[i].Parked) {
			return true
		}
		if m := w.messages[rows[i].Seq]; m != nil && m.Ref != rows[i].Ref {
			return true
		}
	}
	return false
}
