package schedule

import (
	"slices"
	"time"
)

const (
	// maxSpans bounds the spans that a row remembers.
	maxSpans = 16
	// clockSlack is how far the clock may be before the current span without having gone back.
	clockSlack = 10 * time.Second
)

// span is a stretch of time whose ticks have all been dealt with. It excludes From.
type span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// Progress is where a schedule stands. Its methods do no I/O.
//
// The time of the last tick would not be enough. If the clock ran a year ahead and
// was put right, the schedule must go back to where it was; if the clock is set back
// over ticks that have fired, it must not. So it remembers the spans that it has covered.
type Progress struct {
	// Current is the span that the next tick extends. Others are in order of time.
	Current span   `json:"current"`
	Others  []span `json:"others,omitempty"`
	// Next is the tick that comes next.
	Next time.Time `json:"next,omitzero"`
	// Last is the time of the tick or trigger that fired last, and LastID its work's id.
	Last   time.Time `json:"last,omitzero"`
	LastID string    `json:"last_id,omitempty"`
	// Fired counts ticks and triggers, and Skipped the ticks that would have overlapped.
	Fired   int `json:"fired"`
	Skipped int `json:"skipped"`
	// MissedFrom and MissedUntil bound the last ticks that were too late to fire.
	// The tick at MissedUntil was not among them.
	MissedFrom  time.Time `json:"missed_from,omitzero"`
	MissedUntil time.Time `json:"missed_until,omitzero"`
	// PausedFrom is when a pause began that has ended, until an engine has left out its ticks.
	// EarlierPauses are those before it whose ticks no engine has left out either.
	PausedFrom    time.Time `json:"paused_from,omitzero"`
	EarlierPauses []span    `json:"earlier_pauses,omitempty"`
}

// plan sets Next, passing over the ticks that are too late or have fired before.
func (p *Progress) plan(c calendar, now moment, catchUp time.Duration) {
	if p.Current.To.IsZero() {
		start := now.Add(now.behind)
		p.Current = span{start, start}
	}
	if !now.doubted && now.Add(clockSlack).Before(p.Current.From) {
		p.moveTo(p.resumePoint(now.Time))
		if p.MissedUntil.After(now.Time) {
			p.MissedFrom, p.MissedUntil = time.Time{}, time.Time{}
		}
	}
	p.findNext(c)
	oldest := now.Add(-catchUp)
	if p.Next.IsZero() || !p.Next.Before(oldest) {
		return
	}
	first := c.next(oldest)
	if first.IsZero() || first.After(now.Time) {
		first = c.latest(p.Next, now.Time) // the latest tick fires, however late
	}
	if first.After(p.Next) {
		p.MissedFrom, p.MissedUntil = p.Next, first
		p.moveTo(first.Add(-time.Microsecond))
		p.findNext(c)
	}
}

// resumePoint is where the schedule stood when the clock last showed about that time.
func (p *Progress) resumePoint(now time.Time) time.Time {
	for _, s := range slices.Backward(p.Others) {
		if !s.From.After(now) {
			return s.To
		}
	}
	return now
}

// findNext joins the current span with any that it has reached.
func (p *Progress) findNext(c calendar) {
	for {
		p.Next = c.next(p.Current.To)
		i := slices.IndexFunc(p.Others, func(s span) bool { return s.From.Before(p.Next) && s.To.After(p.Current.To) })
		if i < 0 {
			return
		}
		p.Current.To = p.Others[i].To
		p.Others = slices.Delete(slices.Clone(p.Others), i, i+1)
	}
}

// skipTo leaves out the ticks up to a time.
func (p *Progress) skipTo(at time.Time) {
	if !p.Current.To.IsZero() && at.After(p.Current.To) {
		p.moveTo(at)
	}
}

// endPause leaves out the ticks of a pause, but not those that were waiting when it began.
func (p *Progress) endPause(c calendar, pause span) {
	if p.Current.To.IsZero() || c.next(p.Current.To).After(pause.From) || !pause.From.Before(pause.To) {
		p.skipTo(pause.To)
		return
	}
	p.Others = append(slices.Clone(p.Others), pause)
	p.moveTo(p.Current.To) // puts the spans in order, and bounds them
}

// moveTo makes the span that holds a time the current one, or begins one there.
func (p *Progress) moveTo(at time.Time) {
	spans := append(slices.Clone(p.Others), p.Current)
	slices.SortFunc(spans, func(a, b span) int { return a.From.Compare(b.From) })
	p.Current = span{at, at}
	if i := slices.IndexFunc(spans, func(s span) bool { return !at.Before(s.From) && !at.After(s.To) }); i >= 0 {
		p.Current = spans[i]
		spans = slices.Delete(spans, i, i+1)
	}
	if len(spans) > maxSpans {
		spans = joinClosest(spans, at)
	}
	p.Others = spans
}

// joinClosest forgets the shortest gap between two spans, except the one that holds
// keep. That can never make a tick fire twice.
func joinClosest(spans []span, keep time.Time) []span {
	gap := func(i int) time.Duration { return spans[i+1].From.Sub(spans[i].To) }
	closest := -1
	for i := range len(spans) - 1 {
		holdsKeep := !keep.Before(spans[i].To) && !keep.After(spans[i+1].From)
		if !holdsKeep && (closest < 0 || gap(i) < gap(closest)) {
			closest = i
		}
	}
	if spans[closest+1].To.After(spans[closest].To) {
		spans[closest].To = spans[closest+1].To
	}
	return slices.Delete(spans, closest+1, closest+2)
}

// due reports whether the next tick has come.
func (p *Progress) due(now moment) bool { return !p.Next.IsZero() && !p.Next.After(now.Time) }

// pass moves on from the next tick.
func (p *Progress) pass(c calendar) {
	p.Current.To = p.Next
	p.findNext(c)
}
