package simulate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/test/torture/check"
)

const (
	relayWork    = "relay"
	inboxWork    = "inbox"
	batchWork    = "batch"
	sagaWork     = "saga"
	workflowWork = "workflow"
	tccWork      = "tcc"
	scheduleWork = "schedule"
	limitsWork   = "limits"
)

var allWork = []string{relayWork, inboxWork, batchWork, sagaWork, workflowWork, tccWork, scheduleWork, limitsWork}

const (
	// stormTime is how long faults strike. All work must end within settleTime after that.
	stormTime  = 30 * time.Second
	settleTime = 5 * time.Minute
	// jobPause is the mean time between two jobs of one process.
	jobPause    = 400 * time.Millisecond
	source      = "shop"
	partnerName = "partner"
)

var engineNames = []string{"A", "B", "C"}

// plan is all that a world follows from, besides the flags.
type plan struct {
	Seed   uint64
	Number int
	// Only, if not nil, holds the calls whose faults may strike.
	Only map[string]bool
	// If Work is not nil, it and Kinds take the place of their flags.
	Work   []string
	Kinds  []faultKind
	Traced bool
}

// report is what came of a world.
type report struct {
	Number   int
	Settings string
	// Struck counts the faults by kind, and then by the kind of call.
	Struck     map[faultKind]map[string]int
	Seen       map[string]int
	Violations []check.Violation
	Virtual    time.Duration
	// Story is the faults and Trace all that happened, if a promise was broken or the plan asks.
	Story []fault
	Trace string
}

// settings differ from world to world, since some mistakes show only where little else goes on.
type settings struct {
	work  []string
	kinds []faultKind
	// latency is about that of a call each way, and harshness scales the chance of a fault.
	latency   time.Duration
	harshness float64

	partitioned, endsIdleTransactions, rollsBack, jumpsClock, noHistory bool
}

// world is a shop with three engines, its broker and webhooks, and a partner with a database of its own.
type world struct {
	plan
	settings
	start         time.Time
	shop, partner *database
	spare         *connection
	// observer reaches the shop's database with no faults.
	observer *surety.DB[*session]
	service  *process
	trace    trace
	brokers  map[string]*broker
	scenes   []scene

	mu        sync.Mutex
	processes map[string]*process
	counts    map[string]int
	// calm is true once no more faults strike, and over once no process starts.
	calm, over bool
	struck     []fault
	faultsEnd  time.Time
	downUntil  map[string]time.Time
	losses     []check.Loss
	jumps      []check.Jump
	lastStamp  time.Time
	// hooked is the webhooks' log.
	hooked []check.Received
	meters map[string]*meter
	// verdict holds what is found apart from the checker.
	verdict check.Verdict
}

// job is one request to the application. All that it does follows from its arguments.
type job func(ctx context.Context, id string, dice *rand.Rand) error

type nothing = struct{}

var errPlanned = errors.New("a planned failure")

// simulate runs one world. Worlds cannot run at the same time in one process, since
// its engines share one gate for the calls that may have crashed it.
func (s *stock) simulate(t *testing.T, p plan) (r report) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go watchForHang(ctx, p.Number)
	synctest.Test(t, func(*testing.T) { r = newWorld(p, s).run() })
	return r
}

// calls counts those of all worlds.
var calls atomic.Int64

// watchForHang ends the process if virtual time stands still. It counts short waits, so
// that a process that gets no CPU for a while is not taken to hang.
func watchForHang(ctx context.Context, number int) {
	for last, idle := calls.Load(), 0; idle < 200; idle++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(100 * time.Millisecond):
		}
		if now := calls.Load(); now != last {
			last, idle = now, 0
		}
	}
	debug.SetTraceback("all")
	panic(fmt.Sprintf("world %d hangs: look for a loop that never waits, or a sync.Mutex that is held during a call", number))
}

func newWorld(p plan, s *stock) *world {
	w := &world{
		plan: p, start: time.Now(), shop: newDatabase(s.shop, s.migrated), partner: newDatabase(s.partner, s.migrated), spare: s.spare,
		brokers: map[string]*broker{}, processes: map[string]*process{}, counts: map[string]int{}, downUntil: map[string]time.Time{},
		meters: map[string]*meter{}, verdict: check.Verdict{Seen: map[string]int{}},
	}
	w.drawSettings()
	if w.endsIdleTransactions {
		w.shop.idleLimit = leaseTime / 4
	}
	w.observer = w.connect(nil, w.shop)
	w.service = w.newProcess(partnerName, w.partner)
	w.service.steady = true
	for _, name := range []string{inboxWork, batchWork} {
		if w.does(name) {
			w.brokers[name] = newBroker(name)
		}
	}
	return w
}

func (w *world) drawSettings() {
	dice := w.dice("settings", 0)
	w.settings = settings{
		work: onlyWork.values, kinds: onlyKinds.values,
		latency: time.Duration(anyOf(dice, 5, 10, 20)) * time.Millisecond, harshness: anyOf(dice, 0.5, 1, 1, 1.5),
		partitioned: dice.IntN(2) == 0, endsIdleTransactions: dice.IntN(4) != 0, noHistory: dice.IntN(8) == 0,
		// These take turns, so that a short run has both.
		rollsBack: w.Number%3 == 1, jumpsClock: w.Number%2 == 1,
	}
	if w.Work != nil {
		w.work, w.kinds = w.Work, w.Kinds
	}
	if w.kinds == nil {
		w.kinds = faultKinds
	}
	if w.work != nil {
		return
	}
	// Each kind of work comes up in turn, and limits need something to hold back.
	w.work = []string{allWork[w.Number%(len(allWork)-1)]}
	for _, work := range allWork {
		if dice.IntN(3) == 0 && !w.does(work) {
			w.work = append(w.work, work)
		}
	}
}

func (w *world) does(work string) bool { return slices.Contains(w.work, work) }

func (w *world) run() report {
	w.sendPoison()
	w.setScenes()
	var clients sync.WaitGroup
	for _, name := range engineNames {
		go w.supervise(name)
		clients.Go(func() { w.client(name) })
	}
	clients.Wait()
	w.mu.Lock()
	w.calm = true
	faultsEnd := w.faultsEnd
	w.mu.Unlock()

	// By then every engine has noticed the last fault.
	time.Sleep(max(time.Until(faultsEnd), 0) + leaseTime + callTimeout)
	var calmSince time.Time
	if w.settle() && w.does(relayWork) {
		calmSince = time.Now()
		w.sendInCalm()
		w.settle()
	}
	verdict := w.judge(calmSince)
	virtual := time.Since(w.start)

	w.mu.Lock()
	w.over = true
	for _, p := range w.processes {
		p.end()
	}
	w.mu.Unlock()
	time.Sleep(10 * time.Minute) // a goroutine that is left after this has leaked, and fails the test
	w.service.stop()
	w.shop.close()
	w.partner.close()
	return w.report(verdict, virtual)
}

// client gives jobs to one process, at times that do not depend on how they fare.
func (w *world) client(name string) {
	for n := 1; ; n++ {
		dice := w.dice(name+"'s job", n)
		time.Sleep(time.Duration(dice.Int64N(int64(2 * jobPause))))
		if time.Since(w.start) > stormTime {
			return
		}
		w.mu.Lock()
		p := w.processes[name]
		w.mu.Unlock()
		if p == nil || len(p.jobs) == 0 {
			continue
		}
		go func() {
			ctx, cancel := context.WithTimeout(p.life, 2*leaseTime)
			defer cancel()
			_ = anyOf(dice, p.jobs...)(ctx, fmt.Sprint(name, n), dice) // the tables say what came of it
		}()
	}
}

// settle waits until nothing is left to do, and reports whether that happened in time.
// No goroutine runs when it returns.
func (w *world) settle() bool {
	for deadline := time.Now().Add(settleTime); ; time.Sleep(370 * time.Millisecond) {
		synctest.Wait()
		unfinished := w.unfinished()
		if len(unfinished) == 0 {
			return true
		}
		if time.Now().After(deadline) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.broke("P7", "work did not end after the faults had", "%s", strings.Join(unfinished, "; "))
			return false
		}
	}
}

func (w *world) unfinished() []string {
	what := selectAll(w.shop, `
		SELECT id || ' in the outbox' FROM surety_outbox
		UNION ALL SELECT format('%s parked as %s for %s in partition %d, due in %.1fs', id, state, route, part, due_at / 1e6 - unixepoch('now'))
			FROM surety_parked WHERE state <> 'dead' AND (lane, route, COALESCE(gate, '')) NOT IN
				(SELECT lane, route, gate FROM surety_parked WHERE state = 'dead' AND gate IS NOT NULL)
		UNION ALL SELECT format('%s %s is %s in %q, due in %.1fs', name, id, state, lane, due_at / 1e6 - unixepoch('now'))
			FROM surety_txn WHERE state NOT IN ('completed', 'compensated', 'stuck')
		LIMIT 5`,
		func(what *string) []any { return []any{what} })
	what = append(what, selectAll(w.partner, `SELECT id || ' in an adopted table' FROM events LIMIT 5`, oneText)...)
	for name, b := range w.brokers {
		if !b.isEmpty() {
			what = append(what, "the broker of "+name)
		}
	}
	if w.does(scheduleWork) && !slices.ContainsFunc(w.ticks(), func(tick time.Time) bool { return time.Since(tick) < 2*time.Second }) {
		what = append(what, "the schedule")
	}
	return what
}

// broke records a violation. The caller holds the lock.
func (w *world) broke(promise, kind, format string, args ...any) {
	w.verdict.Violations = append(w.verdict.Violations, check.Violation{Promise: promise, Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

// stamp is the true time, and is never the same twice.
func (w *world) stamp() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); now.After(w.lastStamp) {
		w.lastStamp = now
	} else {
		w.lastStamp = w.lastStamp.Add(time.Nanosecond)
	}
	return w.lastStamp
}

func (w *world) report(verdict check.Verdict, virtual time.Duration) report {
	r := report{
		Number: w.Number, Settings: w.describe(), Struck: map[faultKind]map[string]int{},
		Seen: verdict.Seen, Violations: verdict.Violations, Virtual: virtual,
	}
	for _, f := range w.struck {
		if r.Struck[f.Kind] == nil {
			r.Struck[f.Kind] = map[string]int{}
		}
		r.Struck[f.Kind][callKinds[f.On].name]++
	}
	if len(r.Violations) > 0 || w.Traced {
		r.Story, r.Trace = w.struck, w.trace.tell(w.start)
	}
	return r
}

func (w *world) describe() string {
	text := fmt.Sprintf("%s; calls take about %s each way", strings.Join(w.work, ", "), w.latency)
	if w.partitioned {
		text += "; the engines share partitions"
	}
	if w.endsIdleTransactions {
		text += "; the database ends idle transactions"
	}
	return text
}
