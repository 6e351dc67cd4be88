package relay

import (
	"context"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

const (
	// outboxWindow is the most outbox rows held, and readBatch the most read at
	// once. With [store.InlineSize] they bound the relay's memory.
	outboxWindow = 6000
	readBatch    = 2000

	// The pause between polls grows from busyPoll to idlePoll as the lane stays
	// quiet. A commit in this process cuts it to wakePoll.
	wakePoll = 2 * time.Millisecond
	busyPoll = 5 * time.Millisecond
	idlePoll = 400 * time.Millisecond

	observeEvery = 100 * time.Millisecond
	// sweepEvery is how often a scan starts from the very beginning, in case the
	// sequence went back: a restore or a failover can do that unseen.
	sweepEvery = 30 * time.Second
)

// scan is when the outbox is read next, and from where. Its floor only saves
// work: below it, every row is gone or held, and none can still commit.
type scan struct {
	floor   int64
	horizon store.Horizon
	// top is the highest row read. The floor stays at or below it, because after
	// a crash the sequence may give out again what no committed row has used.
	top int64
	// census stands in for a floor that cannot follow.
	census census
	// buffer is kept from read to read: the window copies what it admits.
	buffer []store.Row

	next, last, lastActive, observed, swept time.Time
}

func (s *scan) reset() {
	s.floor, s.top, s.horizon, s.swept, s.observed = 0, 0, store.Horizon{}, time.Now(), time.Time{}
	s.census = census{}
}

func (s *scan) wake(now time.Time) {
	if s.lastActive = now; s.next.After(s.last.Add(wakePoll)) {
		s.next = s.last.Add(wakePoll)
	}
}

// rewind makes the next scan find a forgotten row; 0 is none.
func (s *scan) rewind(seq int64) {
	if seq != 0 {
		s.floor, s.next, s.census = min(s.floor, seq-1), time.Time{}, census{}
	}
}

// advance takes note of a scan that began at start.
func (s *scan) advance(start, now time.Time, rows []store.Row, limit int) {
	if len(rows) > 0 {
		s.top, s.lastActive = max(s.top, rows[len(rows)-1].Seq), now
	}
	// A poll that is slow, as over dead rows, gets a pause to match.
	pause := max(min(now.Sub(s.lastActive)/8, idlePoll), busyPoll)
	if len(rows) == 0 {
		pause = max(pause, min(now.Sub(start), lookAhead))
	}
	reached := s.top
	if s.last, s.next = start, now.Add(pause); len(rows) == limit {
		reached, s.next = rows[limit-1].Seq, now
	}
	s.floor = max(s.floor, min(reached, s.horizon.Safe))
	s.census.wanted = len(rows) == limit && reached-s.floor > 2*outboxWindow
}

// full says that the window has too little room for a read to be worth it.
func (p *pump) full() bool { return outboxWindow-p.window.fromOutbox < readBatch/2 }

func (p *pump) readOutbox(ctx context.Context) error {
	s, start := &p.scan, time.Now()
	if !p.outbound() || p.active == 0 || start.Before(s.next) {
		return nil
	}
	if start.Sub(s.swept) > sweepEvery {
		s.reset()
	}
	var limit int
	if p.locked(func() {
		if !p.full() {
			limit = min(readBatch, outboxWindow-p.window.fromOutbox)
		}
	}); limit == 0 {
		return nil
	}
	if s.top > s.horizon.Safe && start.Sub(s.observed) > observeEvery {
		s.observed = start
		if err := p.Store.Observe(ctx, &s.horizon); err != nil {
			// Without a horizon, scans are only slower.
			p.Logger.Debug("cannot see who is writing to the outbox", "error", err)
		}
	}
	rows, err := p.nextRows(ctx, start, limit)
	if err != nil {
		return err
	}
	defer clear(rows) // lets go of the payloads
	gated, err := p.gatedGroups(ctx, rows)
	if err != nil {
		return err
	}
	now := time.Now()
	p.locked(func() {
		for i := range rows {
			p.window.admit(now, &rows[i], gated)
		}
		p.dispatch()
	})
	return nil
}

func (p *pump) nextRows(ctx context.Context, start time.Time, limit int) ([]store.Row, error) {
	s := &p.scan
	if s.census.wanted && s.horizon.Safe < s.top { // the horizon may have caught up since
		seqs, err := p.Store.Census(ctx, p.active, s.floor, censusSize)
		if err != nil {
			return nil, err
		}
		s.census = newCensus(seqs, start, time.Now())
	}
	floor, counted := s.census.floor(start)
	if !counted {
		floor = s.floor
	}
	var except []int64
	p.locked(func() { except = p.window.heldAbove(floor) })
	rows, err := p.Store.Scan(ctx, s.buffer, p.active, floor, except, limit)
	switch s.buffer = rows[:0]; {
	case err != nil:
		return nil, err
	case counted:
		return s.census.take(rows, limit), nil
	}
	s.advance(start, time.Now(), rows, limit)
	return rows, nil
}

func (p *pump) gatedGroups(ctx context.Context, rows []store.Row) (map[store.Group]bool, error) {
	if !p.gated {
		return nil, nil
	}
	var groups []store.Group
	for i := range rows {
		if row := &rows[i]; row.Key != "" && row.State != store.Delayed {
			groups = append(groups, store.Group{Gate: row.Key, Route: p.routeName(row.Topic)})
		}
	}
	if len(groups) == 0 {
		return nil, nil
	}
	return p.Store.Gated(ctx, p.Lane, groups)
}
