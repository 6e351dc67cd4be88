package relay

import (
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// window is the rows that a relay has in memory. It does no I/O and reads no
// clock: its methods take what happened, and queue up what is to be written.
type window struct {
	routes []*route
	held   map[int64]*item
	lines  map[store.Group]*line
	// fromOutbox counts the held rows that were read from the outbox.
	fromOutbox int

	// writes are changes to the parked table, in the order in which they arose,
	// so that any prefix of them keeps the invariants.
	writes []write
	// delivered are confirmed rows that are still in the outbox.
	delivered []*item
}

// item is a held row. It is held until its line and its writes are done with
// it, so that no read finds it a second time.
type item struct {
	store.Row
	route         *route
	line          *line
	readAt        time.Time
	wasReadParked bool
	refs          int
}

// line is the held rows of one key on one route. A row with no key has its own.
type line struct {
	group   store.Group
	route   *route
	waiting []*item
	flying  *item
	members int
	// parked says that the line's rows are parked or about to be, so that later
	// ones must be too.
	parked bool
	// ready says that the line is in its route's queue.
	ready bool
}

type write struct {
	store.Change
	seq  int64
	part int
	// size is the bytes that the change moves.
	size int
	// wake is the group that may have a new first row afterwards, if it has a gate.
	wake store.Group
	// item is nil for a row that is not held.
	item *item
}

func newWindow(routes []Route) *window {
	w := &window{held: map[int64]*item{}, lines: map[store.Group]*line{}}
	for _, r := range routes {
		w.routes = append(w.routes, newRoute(r))
	}
	return w
}

// routeOf returns the first route that takes the topic, or nil.
func (w *window) routeOf(topic string) *route {
	for _, rt := range w.routes {
		for _, pattern := range rt.Topics {
			if matches(pattern, topic) {
				return rt
			}
		}
	}
	return nil
}

// admit takes a row from the outbox. gated holds the groups with parked rows.
func (w *window) admit(now time.Time, row *store.Row, gated map[store.Group]bool) {
	rt := w.routeOf(row.Topic)
	switch {
	case row.State == store.Delayed:
		w.parkAndDrop(w.hold(now, row, nil, ""), store.Delayed)
	case rt == nil:
		w.parkAndDrop(w.hold(now, row, nil, row.Key), store.Unrouted)
	default:
		rt.breaker.NewWork(now)
		it := w.hold(now, row, rt, row.Key)
		unrouted := store.Group{Gate: row.Key}
		it.line.push(it)
		if rt.crowded || it.line.parked || gated[it.line.group] || gated[unrouted] || w.lines[unrouted] != nil {
			w.spill(it.line)
		}
	}
}

// admitParked takes parked rows that can be sent: one group's first, or one
// that has no gate.
func (w *window) admitParked(now time.Time, rt *route, rows []store.Row) {
	for i := range rows {
		it := w.hold(now, &rows[i], rt, rows[i].Group.Gate)
		it.line.parked = true
		it.line.push(it)
	}
}

func (w *window) hold(now time.Time, row *store.Row, rt *route, gate string) *item {
	group := store.Group{Gate: gate}
	if rt != nil {
		group.Route = rt.Name
	}
	l := w.lines[group]
	if l == nil {
		if l = (&line{group: group, route: rt}); gate != "" {
			w.lines[group] = l
		}
	}
	it := &item{Row: *row, route: rt, line: l, readAt: now, wasReadParked: row.Parked, refs: 1}
	l.members++
	w.held[row.Seq] = it
	w.count(it, 1)
	return it
}

func (w *window) count(it *item, n int) {
	if it.wasReadParked {
		it.route.fromParked += n
	} else {
		w.fromOutbox += n
	}
}

func (w *window) unref(it *item) {
	if it.refs--; it.refs == 0 {
		w.leaveLine(it)
		delete(w.held, it.Seq)
		w.count(it, -1)
	}
}

func (w *window) leaveLine(it *item) {
	if l := it.line; l != nil {
		it.line = nil
		if l.members--; l.members == 0 {
			delete(w.lines, l.group)
		}
	}
}

func (l *line) push(it *item) {
	l.waiting = append(l.waiting, it)
	l.offer()
}

// offer puts the line in its route's queue if its first row can be sent.
func (l *line) offer() {
	if !l.ready && l.flying == nil && len(l.waiting) > 0 {
		l.ready = true
		l.route.ready = append(l.route.ready, l)
	}
}

func (w *window) write(it *item, change store.Change) {
	it.refs++
	w.writes = append(w.writes, write{Change: change, seq: it.Seq, part: it.Part, size: it.Size, wake: it.line.group, item: it})
}

func (w *window) park(it *item, state store.State) {
	if !it.Parked {
		it.Parked = true
		w.write(it, store.Change{Op: store.Park, Route: it.line.group.Route, State: state})
	}
}

func (w *window) parkAndDrop(it *item, state store.State) {
	w.park(it, state)
	w.unref(it)
}

// spill parks a line and lets go of its waiting rows. The row in flight is
// parked too: after a crash it must be found before those behind it.
func (w *window) spill(l *line) {
	l.parked = true
	if l.flying != nil {
		w.park(l.flying, store.Queued)
	}
	for _, it := range l.waiting {
		w.parkAndDrop(it, store.Queued)
	}
	l.waiting = nil
}

// forget lets go of the chosen lines' waiting rows, to read them again later.
// It returns the lowest of those that are in the outbox, or 0.
//
// It must not run while a read is under way, which would pass over these rows.
func (w *window) forget(chosen func(*line) bool) (lowest int64) {
	for _, l := range w.waitingLines(chosen) {
		for _, it := range l.waiting {
			if !it.Parked && (lowest == 0 || it.Seq < lowest) {
				lowest = it.Seq
			}
			w.unref(it)
		}
		l.waiting = nil
	}
	return lowest
}

func (w *window) waitingLines(chosen func(*line) bool) []*line {
	var lines []*line
	for _, it := range w.held {
		if l := it.line; l != nil && len(l.waiting) > 0 && l.waiting[0] == it && chosen(l) {
			lines = append(lines, l)
		}
	}
	slices.SortFunc(lines, func(a, b *line) int { return int(max(-1, min(1, a.waiting[0].Seq-b.waiting[0].Seq))) })
	return lines
}

// patience is how long a row may wait in memory.
const patience = time.Second

// relieve deals with rows that have waited too long. They are parked if that
// lets others pass: full says that the window keeps further rows from being
// read. Otherwise they are forgotten, which is cheaper, and makes the next read
// notice those that were cancelled. It returns what [window.forget] does.
func (w *window) relieve(now time.Time, full bool) (lowest int64, changed bool) {
	stale := func(l *line) bool { return now.Sub(l.waiting[0].readAt) > patience }
	slow := map[*route]bool{}
	for _, l := range w.waitingLines(stale) {
		slow[l.route] = true
	}
	for rt := range slow {
		saturated := rt.hasReady()
		// In an outage the probes must be able to reach the newest rows.
		rt.crowded = rt.crowded || rt.breaker.Open() || (full && saturated && len(w.routes) > 1)
		rt.newestFirst = rt.newestFirst && rt.breaker.Open()
		for _, l := range w.waitingLines(func(l *line) bool { return l.route == rt }) {
			if rt.crowded || (full && !saturated && stale(l)) {
				w.spill(l)
			}
		}
	}
	return w.forget(func(l *line) bool { return slow[l.route] }), len(slow) > 0
}

// busy returns the partitions that have a held row or an unwritten change.
func (w *window) busy() store.Parts {
	var parts store.Parts
	for _, it := range w.held {
		parts |= store.Part(it.Part)
	}
	for _, wr := range w.writes {
		parts |= store.Part(wr.part)
	}
	return parts
}

// heldAbove returns the held outbox rows that a scan from floor would find.
func (w *window) heldAbove(floor int64) []int64 {
	var seqs []int64
	for seq, it := range w.held {
		if seq > floor && !it.wasReadParked {
			seqs = append(seqs, seq)
		}
	}
	return seqs
}
