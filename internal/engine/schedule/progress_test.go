package schedule

import (
	"math/rand/v2"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

// replay runs a schedule in simulated time, on a database whose clock can be wrong.
type replay struct {
	t *testing.T
	*schedule
	row   Row
	clock clock
	// now is the true time, and wrongBy the error of the database's clock.
	start, now time.Time
	wrongBy    time.Duration
	fired      map[time.Time]bool
}

func newReplay(t *testing.T, line string) *replay {
	start := utc(t, "2030-01-01 12:00")
	r := &replay{t: t, start: start, now: start, fired: map[time.Time]bool{}}
	r.define(line)
	r.look()
	return r
}

func (r *replay) define(line string) {
	var err error
	if r.schedule, err = newSchedule(Timing{Name: "a", Cron: line}, Work{}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *replay) look() {
	now := r.clock.read(reading{database: r.now.Add(r.wrongBy), asked: r.now, answered: r.now})
	for r.update(&r.row, now); r.row.hasWork(now); r.update(&r.row, now) {
		tick := r.row.Progress.Next
		if r.fired[tick] {
			r.t.Fatalf("the tick of %s fired twice", tick)
		}
		r.fired[tick] = true
		r.row.Progress.pass(r.calendar)
	}
}

func (r *replay) run(d time.Duration) {
	for range d / time.Second {
		r.now = r.now.Add(time.Second)
		r.look()
	}
}

// restartOnTheSameClock is an engine that starts on a machine whose clock is as
// wrong as the database's.
func (r *replay) restartOnTheSameClock() {
	r.clock = clock{believed: reading{r.now.Add(r.wrongBy), r.now, r.now}}
}

// expect wants every true second's tick, and at most so many others.
func (r *replay) expect(others int) {
	r.t.Helper()
	seconds := int(r.now.Sub(r.start) / time.Second)
	for i := range seconds {
		if tick := r.start.Add(time.Duration(i+1) * time.Second); !r.fired[tick] {
			r.t.Fatalf("the tick of %s did not fire", tick)
		}
	}
	if len(r.fired) > seconds+others {
		r.t.Errorf("%d ticks fired in %d seconds", len(r.fired), seconds)
	}
}

func TestClockThatIsWrongForAWhileChangesNoTick(t *testing.T) {
	for _, wrongBy := range []time.Duration{year, -year, time.Minute, -time.Minute} {
		for _, restart := range []bool{false, true} {
			r := newReplay(t, "@every 1s")
			r.run(5 * time.Minute)
			r.wrongBy = wrongBy
			if restart {
				r.clock = clock{}
			}
			r.run(10 * time.Second)
			r.wrongBy = 0
			r.run(time.Second)
			r.expect(0)
		}
	}
}

func TestScheduleThatStartsWhileTheClockIsBehindFiresNoEarlierTick(t *testing.T) {
	for name, start := range map[string]func(r *replay){
		"new":     func(r *replay) { r.row = Row{} },
		"changed": func(r *replay) { r.define("* * * * * *") },
		"resumed": func(r *replay) { r.row.PausedAt, r.row.ResumedAt = time.Time{}, r.now.Add(r.wrongBy) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplay(t, "@daily")
			if name != "changed" {
				r.define("@every 1s")
				r.look()
				r.row.PausedAt = r.now
			}
			r.run(time.Minute)
			r.start, r.wrongBy = r.now, -year
			start(r)
			r.look()
			r.run(10 * time.Second)
			r.wrongBy = 0
			r.run(time.Second)
			r.expect(0)
		})
	}
}

func TestScheduleThatBelievedAWrongClockGoesBackAndRepeatsNothing(t *testing.T) {
	for _, wrongBy := range []time.Duration{year, 20 * time.Minute, time.Minute, -time.Minute, -year} {
		r := newReplay(t, "@every 1s")
		r.run(5 * time.Minute)
		r.wrongBy = wrongBy
		r.restartOnTheSameClock()
		r.run(10 * time.Second)
		r.wrongBy = 0
		r.run(30 * time.Minute)
		r.expect(int(defaultCatchUp/time.Second) + 11)
	}
}

func TestNoTickFiresTwiceWhateverTheClockDoes(t *testing.T) {
	for seed := range uint64(5) {
		r, random := newReplay(t, "@every 10s"), rand.New(rand.NewPCG(seed, 0))
		for range 100 {
			r.wrongBy = time.Duration(random.IntN(200_000)-100_000) * time.Second
			r.restartOnTheSameClock()
			r.run(time.Duration(random.IntN(60)) * time.Second)
		}
		if spans := len(r.row.Progress.Others); spans > maxSpans || len(r.fired) == 0 {
			t.Errorf("%d ticks fired, and the row remembers %d spans", len(r.fired), spans)
		}
	}
}

func TestLongOutageFiresOnlyRecentTicksOrTheLatest(t *testing.T) {
	for line, want := range map[string]struct {
		ticks int
		last  string
	}{"@every 1s": {300, "2031-01-01 12:00"}, "* * * * *": {5, "2031-01-01 12:00"}, "30 2 * * *": {1, "2031-01-01 02:30"}} {
		r := newReplay(t, line)
		first := r.row.Progress.Next
		r.now = r.now.Add(year)
		r.look()
		if p := r.row.Progress; len(r.fired) != want.ticks || !r.fired[utc(t, want.last)] || !p.MissedFrom.Equal(first) {
			t.Errorf("%s: %d ticks fired, and it stands at %+v", line, len(r.fired), p)
		}
	}
}

func TestTicksFromBeforeAPauseFireOrAreReportedAsMissed(t *testing.T) {
	for _, c := range []struct {
		catchUp time.Duration
		fired   int
		missed  bool
	}{{year, 2, false}, {defaultCatchUp, 0, true}} {
		r := newReplay(t, "@hourly")
		r.CatchUp = c.catchUp
		p := &r.row.Progress
		p.PausedFrom, r.now = r.start.Add(150*time.Minute), r.start.Add(330*time.Minute)
		r.row.ResumedAt = r.now
		r.update(&r.row, moment{Time: r.now})
		r.row.ResumedAt = time.Time{} // as saving does
		r.look()
		if len(r.fired) != c.fired || p.MissedFrom.Equal(r.start.Add(time.Hour)) != c.missed || !p.Next.Equal(r.start.Add(6*time.Hour)) {
			t.Errorf("with a catch-up of %s, %v fired, and it stands at %+v", c.catchUp, r.fired, p)
		}
	}
}

func TestNewCronLineStartsNowOrAtATickThatWaits(t *testing.T) {
	r := newReplay(t, "@daily")
	r.run(time.Minute)
	r.define("@every 1s")
	r.look()
	if len(r.fired) != 0 {
		t.Errorf("%d ticks from before the change fired", len(r.fired))
	}
	r.now = r.now.Add(10 * time.Second) // no engine runs during this deploy
	r.define("*/2 * * * * *")
	r.look()
	if len(r.fired) != 5 {
		t.Errorf("%d of the 5 ticks within the deploy fired", len(r.fired))
	}
}
