package relay

import (
	"context"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
)

const (
	// outboxWindow is the most outbox rows held, and readBatch the most read at
	// once. With [msgstore.InlineSize] they bound the relay's memory.
	outboxWindow = 6000
	readBatch    = 2000

	// The pause between polls grows from busyPoll to idlePoll as the lane stays
	// quiet. A commit in this process cuts it to wakePoll.
	// While another process commits a trickle of messages, the pause starts at
	// tricklePoll, since only a poll can find those.
	tricklePoll = time.Millisecond
	wakePoll    = 2 * time.Millisecond
	busyPoll    = 5 * time.Millisecond
	idlePoll    = 400 * time.Millisecond

	// A scan keeps its plan while it has under fewRows to pass over, and until one takes slowScan.
	fewRows  = 1000
	slowScan = 50 * time.Millisecond

	observeEvery = 100 * time.Millisecond
	// A restore can set the sequence back under the floor, unseen. So a scan
	// starts overlap numbers lower than it needs to, where it meets the new rows
	// before any that follow them, and from the very beginning every sweepEvery.
	overlap    = 256
	sweepEvery = 30 * time.Second
)

// scan is when the outbox is read next, and from where. A read starts above the
// floor, a sequence number. That only saves work: every row below the floor is
// gone or in the window, and no open transaction can still commit one there.
type scan struct {
	floor   int64
	horizon msgstore.Horizon
	// top is the highest row read. The floor stays at or below it, because after
	// a crash the sequence may give out again what no committed row has used.
	top int64
	// census says where to read while the floor cannot rise.
	census census
	// found is the number of rows in the last read that had any.
	found int
	// behind says that the last read left rows unread.
	behind bool
	// replanUntil is set when a kept plan may no longer fit the table.
	replanUntil time.Time
	// buffer is kept from read to read: the window copies what it admits.
	buffer []msgstore.Row

	next, last, lastActive, observed, swept, woken time.Time
}

func (s *scan) reset() {
	s.floor, s.top, s.horizon, s.swept, s.observed = 0, 0, msgstore.Horizon{}, time.Now(), time.Time{}
	s.census = census{}
}

func (s *scan) wake(now time.Time) {
	s.lastActive, s.woken = now, now
	if soon := s.last.Add(max(wakePoll, s.pauseForFound())); s.next.After(soon) {
		s.next = soon
	}
}

// rewind makes the next scan find again a row that the window forgot. It does
// nothing if seq is 0.
func (s *scan) rewind(seq int64) {
	if seq != 0 {
		s.floor, s.next, s.census, s.behind = min(s.floor, seq-1), time.Time{}, census{}, true
	}
}

// advance takes note of a scan that began at start.
func (s *scan) advance(start, now time.Time, rows []msgstore.Row, limit int) {
	if len(rows) > 0 {
		s.top, s.lastActive, s.found = max(s.top, rows[len(rows)-1].Seq), now, len(rows)
	}
	// A poll that is slow, as over dead rows, gets a pause to match.
	pause := retry.Poll{Min: s.shortestPause(now), Max: idlePoll, Growth: 0.125}.Pause(now.Sub(s.lastActive))
	if len(rows) == 0 {
		pause = max(pause, min(now.Sub(start), lookAhead))
	}
	if now.Sub(start) > slowScan {
		s.replanUntil = now.Add(sweepEvery / 3)
	}
	reached := s.top
	s.last, s.next = start, now.Add(pause)
	if len(rows) == limit {
		reached, s.next = rows[limit-1].Seq, now
	}
	s.floor = max(s.floor, min(reached, s.horizon.Safe))
	s.census.wanted = len(rows) == limit && reached-s.floor > 2*outboxWindow
}

// shortestPause is long for a relay that is woken, which needs no quick polls.
func (s *scan) shortestPause(now time.Time) time.Duration {
	if s.found == 0 || now.Sub(s.woken) < idlePoll {
		return busyPoll
	}
	return s.pauseForFound()
}

// pauseForFound grows with the rows that a read finds, so that a flood of messages is
// still read and settled in large batches.
func (s *scan) pauseForFound() time.Duration {
	return min(time.Duration(s.found)*tricklePoll, busyPoll)
}

// trickles says that a read will pass over few rows, and find few.
func (s *scan) trickles(now time.Time, limit int) bool {
	return limit == readBatch && s.floor > 0 && s.top-s.floor < fewRows && s.found < fewRows && now.After(s.replanUntil)
}

// idle says that the outbox has long been empty, and that it is quick to see so.
func (s *scan) idle(now time.Time) bool {
	return now.Sub(s.lastActive) > 8*idlePoll && s.next.Sub(s.last) < idlePoll+idlePoll/8
}

// full says that the window has too little room for a read to be worth it.
func (p *pump) full() bool {
	return outboxWindow-p.window.fromOutbox < readBatch/2 || maxCopies-p.window.copies < readBatch
}

func (p *pump) readOutbox(ctx context.Context) error {
	s, start := &p.scan, time.Now()
	if !p.outbound() || p.active == 0 || start.Before(s.next) {
		return nil
	}
	if start.Sub(s.swept) > sweepEvery {
		s.reset()
	}
	var limit int
	p.locked(func() {
		if !p.full() {
			limit = min(readBatch, outboxWindow-p.window.fromOutbox, 1+(maxCopies-p.window.copies)/max(p.copiesPerRow, 1))
		}
		if len(p.window.crowded) > 0 {
			limit = min(limit, max(p.parkBatch, leastParkBatch))
		}
	})
	if limit == 0 {
		return nil
	}
	if s.top > s.horizon.Safe && start.Sub(s.observed) > observeEvery {
		s.observed = start
		if err := msgstore.Observe(ctx, p.Store, &s.horizon); err != nil {
			// Without a horizon, scans are only slower.
			p.Logger.Debug("cannot see who is writing to the outbox", "error", err)
		}
	}
	rows, err := p.nextRows(ctx, start, limit)
	if err != nil {
		return err
	}
	defer clear(rows) // lets go of the payloads
	return p.admitRows(ctx, rows, maxCopies)
}

// admitRows takes rows from the outbox, until the window has the most copies.
func (p *pump) admitRows(ctx context.Context, rows []msgstore.Row, mostCopies int) error {
	if len(rows) == 0 {
		return nil
	}
	// The version was read with the rows, so no route that was committed before one of them is missed.
	if err := p.followRoutes(ctx, rows[0].RoutedBy); err != nil {
		return err
	}
	if err := p.offerUnroutedIfDue(ctx); err != nil {
		return err
	}
	plans, err := p.plan(rows, mostCopies)
	if err != nil {
		return err
	}
	rows = rows[:len(plans)]
	gated, err := p.gatedGroups(ctx, rows, plans)
	if err != nil {
		return err
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window.numberReused(rows) {
		return sqlstore.ErrWentBack
	}
	for i := range rows {
		p.window.admit(now, &rows[i], plans[i], gated)
	}
	p.dispatch()
	return nil
}

func (p *pump) nextRows(ctx context.Context, start time.Time, limit int) ([]msgstore.Row, error) {
	s := &p.scan
	if s.census.wanted && s.horizon.Safe < s.top { // the horizon may have caught up since
		refs, err := msgstore.Census(ctx, p.Store, p.active, s.floor, censusSize)
		if err != nil {
			return nil, err
		}
		s.census = newCensus(refs, start, time.Now())
	}
	from, counted := s.census.floor(start)
	floor := msgstore.Floor{Seq: from}
	if !counted {
		floor = msgstore.Floor{Seq: max(s.floor-overlap, 0), Server: s.horizon.Server, KeepPlan: s.trickles(start, limit)}
	}
	var except []sqlstore.Ref
	p.locked(func() { except = p.window.heldOutbox(func(seq int64, _, _ string) bool { return seq > floor.Seq }) })
	rows, err := msgstore.Scan(ctx, p.Store, s.buffer, p.active, floor, except, limit)
	s.buffer, s.behind = rows[:0], len(rows) == limit
	switch {
	case err != nil:
		return nil, err
	case !counted && len(rows) > 0 && rows[0].Seq <= s.floor:
		return nil, sqlstore.ErrWentBack
	case counted:
		return s.census.take(rows, limit), nil
	}
	s.advance(start, time.Now(), rows, limit)
	return rows, nil
}

func (p *pump) gatedGroups(ctx context.Context, rows []msgstore.Row, plans []destinations) (map[msgstore.Group]bool, error) {
	// Adoption parks dead letters itself, so p.anyGated may be out of date for the
	// rows that it wrote, which are those with a source.
	if !p.anyGated && !slices.ContainsFunc(rows, func(row msgstore.Row) bool { return row.Source != "" }) {
		return nil, nil
	}
	var groups []msgstore.Group
	for i := range rows {
		key := rows[i].Key
		if key == "" {
			continue
		}
		if first := plans[i].first; first != nil {
			groups = append(groups, msgstore.Group{Gate: key, Route: first.Name})
		}
		for _, to := range plans[i].copies {
			groups = append(groups, msgstore.Group{Gate: key, Route: to.Name})
		}
	}
	if len(groups) == 0 {
		return nil, nil
	}
	gated, err := msgstore.Gated(ctx, p.Store, p.Lane, groups)
	if err != nil || !p.anyGated {
		return gated, err
	}
	// A key may seem free only because a failover has undone its parking.
	return gated, p.lease.CheckStamp(ctx, p.Store)
}
