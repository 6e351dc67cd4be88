package schedule

import (
	"context"
	"time"

	"github.com/surety-tx/surety/internal/sqlstore"
)

// turn is what one transaction did with a schedule.
type turn struct {
	// defined means that the row has this engine's definition.
	defined, saved bool
	// wake is set if work was started.
	wake func()
	// missed is set if ticks were given up.
	missed *span
}

// takeTurn brings a schedule's row up to date and fires its next few ticks, in
// one transaction. It reports whether it changed anything.
func (s *Scheduler) takeTurn(ctx context.Context, e *entry) (progressed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	var t turn
	err = s.Store.InTx(ctx, func(c sqlstore.Conn) (err error) {
		t, err = s.advance(ctx, c, e)
		return err
	})
	if e.failed = err != nil; e.failed {
		return false, err
	}
	if t.missed != nil {
		s.Logger.Warn("a schedule missed ticks that were later than its catch-up time", "schedule", e.Name, "from", t.missed.From, "until", t.missed.To)
	}
	if t.wake != nil {
		t.wake()
	}
	progressed = t.saved || (t.defined && !e.defined)
	e.defined = e.defined || t.defined
	return progressed, nil
}

func (s *Scheduler) advance(ctx context.Context, c sqlstore.Conn, e *entry) (t turn, err error) {
	asked := time.Now()
	rows, err := selectRows(ctx, s.Store, c, `WHERE name = ? {for_update} {skip_locked}`, e.Name)
	if err != nil || len(rows) == 0 {
		return t, err // another engine is at it
	}
	row, now := rows[0], s.now(rows[0], asked)
	if e.defined && row.Definition != e.definition {
		return t, nil
	}
	p := &row.Progress
	missedUntil := p.MissedUntil
	t.defined, t.saved = true, e.update(&row, now)
	if p.MissedUntil.After(missedUntil) {
		t.missed = &span{p.MissedFrom, p.MissedUntil}
	}
	// A trigger goes first, so that an operator need not wait for ticks to catch up.
	if !row.TriggeredAt.IsZero() {
		t.wake, err = e.start(ctx, c, p, triggerID(e.Name, row.TriggeredAt), row.TriggeredAt)
		row.TriggeredAt, t.saved = time.Time{}, true
	} else {
		ticks := ticksPerTurn
		if s.stepped || e.failed || e.Overlap != OverlapAllow {
			ticks = 1
		}
		for ; ticks > 0 && err == nil && row.hasWork(now); ticks-- {
			var passed bool
			t.wake, passed, err = e.tick(ctx, c, p)
			t.saved = t.saved || passed
		}
	}
	if err != nil || !t.saved {
		return t, err
	}
	return t, save(ctx, s.Store, c, row)
}

// hasWork reports whether a trigger or a tick is due.
func (r *Row) hasWork(now moment) bool {
	return !r.TriggeredAt.IsZero() || (r.PausedAt.IsZero() && r.Progress.due(now))
}

// update gives a row this definition and its next tick, and reports whether that
// changed it.
func (s *schedule) update(r *Row, now moment) (changed bool) {
	p := &r.Progress
	before := encode(p)
	// Saving a row clears its error, which may be left from a tick that has fired since.
	changed = r.Definition != s.definition || !r.ResumedAt.IsZero() || r.Error != ""
	if r.Definition.Cron != s.Cron || r.Definition.Zone != s.Zone {
		// The new times start now, or at a tick that the deploy has left waiting.
		p.skipTo(earlier(now.Add(now.behind), p.Next.Add(-time.Microsecond)))
	}
	if !r.ResumedAt.IsZero() {
		for _, pause := range append(p.EarlierPauses, span{p.PausedFrom, r.ResumedAt}) {
			p.endPause(s.calendar, span{pause.From, earlier(now.Time, pause.To).Add(now.behind)})
		}
		p.PausedFrom, p.EarlierPauses = time.Time{}, nil
	}
	r.Definition = s.definition
	if r.PausedAt.IsZero() {
		p.plan(s.calendar, now, s.CatchUp)
	}
	return changed || encode(p) != before
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// tick deals with the tick that is due. It reports false if the tick has to wait.
func (s *schedule) tick(ctx context.Context, c sqlstore.Conn, p *Progress) (wake func(), passed bool, err error) {
	var overlaps bool
	if s.Overlap != OverlapAllow && p.LastID != "" {
		if overlaps, err = s.work.Running(ctx, c, p.LastID); err != nil {
			return nil, false, err
		}
	}
	switch {
	case !overlaps:
		wake, err = s.start(ctx, c, p, tickID(s.Name, p.Next), p.Next)
	case s.Overlap == OverlapWait:
		return nil, false, nil
	default:
		p.Skipped++
	}
	p.pass(s.calendar)
	return wake, true, err
}

func (s *schedule) start(ctx context.Context, c sqlstore.Conn, p *Progress, id string, at time.Time) (wake func(), err error) {
	p.Last, p.LastID, p.Fired = at, id, p.Fired+1
	return s.work.Start(ctx, c, id, at.In(s.calendar.zone))
}
