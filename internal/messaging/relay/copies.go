package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// maxCopies is the most deliveries of messages with copies that the window holds.
const maxCopies = 4 * outboxWindow

// destinations is where an outbox row goes.
type destinations struct {
	first *route
	// unrouted says that it has no first-match route here, and has to wait for one.
	unrouted bool
	copies   []*msgstore.Recorded
}

func (w *window) destinationsOf(row *msgstore.Row) (d destinations) {
	if row.State == msgstore.Delayed {
		return d
	}
	if row.OnlyRoute == "" {
		d.copies = w.table.CopiesOf(row.Topic, row.Tenant)
	} else if only := w.table.CopyRoute(row.OnlyRoute); only != nil {
		return destinations{copies: []*msgstore.Recorded{only}}
	}
	d.first = w.routeOf(row.Topic)
	d.unrouted = d.first == nil && !w.table.CopiesSuffice(row.Topic, d.copies)
	return d
}

// admitCopies takes an outbox row that has copies.
func (w *window) admitCopies(now time.Time, row *msgstore.Row, d destinations, gated map[msgstore.Group]bool) {
	hasFirst, deliveries := d.first != nil || d.unrouted, len(d.copies)
	if hasFirst {
		deliveries++
	}
	m := w.newMessage(now, row, deliveries)
	if hasFirst {
		w.admitFirst(now, w.hold(now, row, d.first, row.Key, m), gated)
	}
	copied := *row
	for _, to := range d.copies {
		copied.Seq = sqlstore.CopyNumber(row.Seq, to.Slot)
		it := w.hold(now, &copied, w.copyRoute(to), row.Key, m)
		it.copyFor = to
		w.enqueue(now, it, w.isGated(it.Group, gated))
	}
}

// parksCopies says that a new delivery would only keep its message's other ones waiting.
func (rt *route) parksCopies() bool {
	return rt.backlogged || !rt.sends() || rt.breaker.Open()
}

// copyRoute returns a copy route's state, which is made on first use.
func (w *window) copyRoute(r *msgstore.Recorded) *route {
	rt := w.byName[r.Name]
	if rt == nil {
		rt = w.newRoute(Route{Name: r.Name, Copy: true})
		if r.Kind == msgstore.StoredCopy {
			rt.pool = &w.pool
		}
		rt.paused = w.paused[r.Name]
		w.byName[r.Name] = rt
		w.configure(rt, r)
	}
	return rt
}

// configure brings a route up to date with its record. Sends that are under way keep the old [Route].
func (w *window) configure(rt *route, r *msgstore.Recorded) {
	rt.off = r.State != msgstore.RouteOn && (rt.Copy || r.Kind == msgstore.StoredCopy)
	if r.Kind != msgstore.StoredCopy && !rt.stored {
		return
	}
	var opened Route
	if r.Kind == msgstore.StoredCopy && !rt.off {
		opened = w.open(r)
	}
	opened.Name, opened.Topics, opened.Copy, opened.stored, opened.tenant = r.Name, nil, true, true, r.Tenant
	opened.Hanging = min(opened.Hanging, opened.Concurrency)
	rt.reset(opened)
}

// openStored returns a route with no transport if this process cannot send on it.
func (r *Relay) openStored(recorded *msgstore.Recorded) Route {
	if r.Open == nil {
		return Route{}
	}
	route, err := r.Open(*recorded)
	if err != nil {
		r.Logger.Error("this engine cannot send on a stored route; its messages wait", "route", recorded.Name, "error", err)
		return Route{}
	}
	return route
}

// errForeign is the last guard for rows that were parked before their route
// changed hands, and for replays to it.
var errForeign = errors.New("the message is not for this route, which is another tenant's or has replaced one of the same name: discard it")

func (r *Route) accepts(it *item) bool {
	return !r.stored || sqlstore.IsCopy(it.Seq) && (r.tenant == "" || r.tenant == it.Tenant)
}

// Record stores the configured routes. It does so once, so that a route which a
// person retires stays retired while this process runs.
func (r *Relay) Record(ctx context.Context) error {
	if err := r.recording.Lock(ctx); err != nil {
		return err
	}
	defer r.recording.Unlock()
	if r.recorded != nil {
		return nil
	}
	return r.record(ctx, r.Routes)
}

// recordLost is [Relay.Record], and stores again the routes whose records the
// database has lost since. A copy route with no record would get no copies.
func (r *Relay) recordLost(ctx context.Context) error {
	if err := r.recording.Lock(ctx); err != nil {
		return err
	}
	defer r.recording.Unlock()
	if r.recorded == nil {
		return r.record(ctx, r.Routes)
	}
	versions, err := msgstore.RouteVersions(ctx, r.Store, r.routeNames())
	if err != nil {
		return err
	}
	lost := slices.DeleteFunc(slices.Clone(r.Routes), func(route Route) bool {
		version, found := versions[route.Name]
		return found && version >= r.recorded[route.Name]
	})
	if len(lost) == 0 {
		return nil
	}
	return r.record(ctx, lost)
}

func (r *Relay) record(ctx context.Context, routes []Route) error {
	configured := make([]msgstore.Recorded, len(routes))
	for i, route := range routes {
		configured[i] = msgstore.Recorded{Name: route.Name, Kind: msgstore.FirstMatch, Topics: route.Topics}
		if route.Copy {
			configured[i].Kind = msgstore.ConfiguredCopy
		}
	}
	wider, err := msgstore.RecordRoutes(ctx, r.Store, configured)
	if err != nil {
		return err
	}
	for _, name := range wider {
		r.Logger.Warn(`another deployment has this route take copies that this one does not, so it gets those too: to end that, stop every relay, run "surety route remove", and start them`, "route", name)
	}
	versions, err := msgstore.RouteVersions(ctx, r.Store, r.routeNames())
	if err == nil {
		r.recorded = versions
	}
	return err
}

func (r *Relay) routeNames() (names []string) {
	for _, route := range r.Routes {
		names = append(names, route.Name)
	}
	return names
}

// prepare reports whether the lane's work can begin.
func (p *pump) prepare(ctx context.Context) (ready bool, err error) {
	if p.prepared {
		return true, nil
	}
	err = p.Store.Alter(ctx)
	if errors.Is(err, sqlstore.ErrTablesLocked) {
		if time.Since(p.warnedOfLocks) > time.Minute {
			p.warnedOfLocks = time.Now()
			p.Logger.Warn("messages wait: "+err.Error(), "lane", p.Lane)
		}
		return false, nil
	}
	if err == nil && p.outbound() {
		err = p.recordLost(ctx)
	}
	p.prepared = err == nil
	return p.prepared, err
}

// followRoutes brings the table up to a routing version that a read has seen.
func (p *pump) followRoutes(ctx context.Context, version int64) error {
	if !p.outbound() {
		return nil
	}
	table := &p.window.table
	if version > table.Version {
		if err := p.loadRoutes(ctx, version); err != nil {
			return err
		}
	}
	if version < table.Version { // the read may be older than the table
		now, err := msgstore.RoutingVersion(ctx, p.Store)
		if err != nil {
			return err
		}
		if now < table.Version {
			return sqlstore.ErrWentBack
		}
	}
	// They were all recorded before the first read, so a failover has come in between.
	if slices.ContainsFunc(p.Routes, func(route Route) bool { return !table.Has(route.Name) }) {
		return sqlstore.ErrWentBack
	}
	return nil
}

func (p *pump) loadRoutes(ctx context.Context, version int64) error {
	w := p.window
	changed, err := w.table.Changes(ctx, p.Store)
	if err != nil {
		return err
	}
	paused, err := msgstore.PausedRoutes(ctx, p.Store, nil)
	if err != nil {
		return err
	}
	erasures, err := msgstore.Erasures(ctx, p.Store)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(changed, func(r msgstore.Recorded) bool { return r.Kind != msgstore.FirstMatch }) {
		// A route's limit must hold from its first message.
		if err := p.Limits.Look(ctx); err != nil {
			return err
		}
		// One may have joined while the first copy route was being committed.
		if err := msgstore.ExpelOldRelays(ctx, p.Store, nil); err != nil {
			return err
		}
		p.copyUnrouted = true
	}
	p.nextLook = time.Time{}
	p.mu.Lock()
	defer p.mu.Unlock()
	w.applyRoutes(changed, paused)
	w.forgetErrors(erasures)
	w.table.Version = max(w.table.Version, version)
	p.dispatch()
	return nil
}

// forgetErrors drops the texts of the routes' last errors after an erasure. They may
// quote a payload, and the engine's report would go on storing them.
func (w *window) forgetErrors(erasures int64) {
	if erasures == w.erasures {
		return
	}
	w.erasures = erasures
	for _, rt := range w.byName {
		if rt.lastError != "" {
			rt.lastError = "its last send failed"
		}
	}
}

func (w *window) applyRoutes(changed []msgstore.Recorded, paused []string) {
	w.table.Apply(changed)
	for i, r := range changed {
		if rt := w.byName[r.Name]; rt != nil && r.Kind != msgstore.FirstMatch {
			w.configure(rt, &changed[i])
			rt.stir()
		}
	}
	before := w.paused
	w.paused = make(map[string]bool, len(paused))
	for _, name := range paused {
		w.paused[name] = true
	}
	for _, names := range [...]map[string]bool{before, w.paused} {
		for name := range names {
			if rt := w.byName[name]; rt != nil {
				rt.paused = w.paused[name]
				rt.stir()
			}
		}
	}
}

// offerUnrouted gives the unrouted rows of the partitions to new copy routes.
func (p *pump) offerUnrouted(ctx context.Context, parts sqlstore.Parts) (err error) {
	for done := p.window.table.Copies == 0 || parts == 0; !done && err == nil; {
		done, err = msgstore.CopyUnrouted(ctx, p.Store, p.lease.StampedFence(parts), &p.window.table)
	}
	return err
}

// offerUnroutedIfDue runs before the outbox is read, whose rows come after the unrouted ones.
func (p *pump) offerUnroutedIfDue(ctx context.Context) error {
	if !p.copyUnrouted {
		return nil
	}
	// An earlier try may have committed without an answer, and left nothing to stamp.
	err := p.lease.Stamp(ctx, p.Store, p.active)
	if err == nil {
		err = p.offerUnrouted(ctx, p.active)
	}
	p.copyUnrouted, p.anyGated, p.nextLook = err != nil, true, time.Time{}
	return err
}

// plan finds the rows' destinations. It stops where the window would have too many deliveries.
func (p *pump) plan(rows []msgstore.Row, mostCopies int) (plans []destinations, err error) {
	var room int
	p.locked(func() { room = mostCopies - p.window.copies })
	plans = make([]destinations, 0, len(rows))
	copies := 0
	for i := range rows {
		if copies >= room {
			p.scan.rewind(rows[i].Seq)
			break
		}
		d := p.window.destinationsOf(&rows[i])
		if err := msgstore.CheckOrigin(rows[i].Seq); err != nil && len(d.copies) > 0 {
			return nil, err
		}
		plans, copies = append(plans, d), copies+len(d.copies)
	}
	if len(plans) > 0 {
		p.copiesPerRow = copies / len(plans)
	}
	return plans, nil
}

// noticeCancels drops the messages with copies that were cancelled while they waited in memory.
func (p *pump) noticeCancels(ctx context.Context) error {
	now := time.Now()
	if now.Before(p.nextCancelCheck) {
		return nil
	}
	p.nextCancelCheck = now.Add(maxWait)
	var stale []sqlstore.Ref
	p.locked(func() { stale = p.window.staleMessages(now) })
	if len(stale) == 0 {
		return nil
	}
	pending, err := msgstore.StillPending(ctx, p.Store, stale)
	if err != nil {
		return err
	}
	p.locked(func() {
		for _, ref := range stale {
			if !pending[ref.Seq] {
				p.window.dropCancelled(ref.Seq)
			}
		}
	})
	return nil
}
