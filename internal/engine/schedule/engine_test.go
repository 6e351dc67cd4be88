package schedule_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/admin"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/suretytest"
	"github.com/surety-tx/surety/workflow"
)

var everySecond = surety.Schedule{Name: "beat", Cron: "@every 1s"}

// runSchedule runs an engine with no routes, so that its messages stay in the outbox.
func runSchedule(t *testing.T, db *dbtest.DB, s surety.Schedule, topic string) (stop func()) {
	t.Helper()
	engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{})
	dbtest.Must(t, engine.Schedule(s, surety.Message{Topic: topic}))
	return dbtest.Run(t, engine)
}

func await(t *testing.T, db *dbtest.DB, what string, holds func(admin.ScheduleStatus) bool) (status admin.ScheduleStatus) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		all, err := db.Store().Schedules(t.Context())
		dbtest.Must(t, err)
		if len(all) > 0 {
			status = all[0]
		}
		return len(all) > 0 && holds(status)
	})
	return status
}

func awaitTicks(t *testing.T, db *dbtest.DB, more int) {
	t.Helper()
	before := await(t, db, "the schedule", func(admin.ScheduleStatus) bool { return true }).Fired
	await(t, db, "more ticks", func(s admin.ScheduleStatus) bool { return s.Fired >= before+more })
}

func enqueued(t *testing.T, db *dbtest.DB) []string {
	t.Helper()
	ids, err := sqlstore.Column[string](t.Context(), db.Inner(), nil, `SELECT id FROM {outbox} ORDER BY seq`)
	dbtest.Must(t, err)
	return ids
}

func expectEachSecondOnce(t *testing.T, ids []string) {
	t.Helper()
	first, err := time.Parse("beat@"+time.RFC3339, ids[0])
	dbtest.Must(t, err)
	for i, id := range ids {
		if id != "beat@"+first.Add(time.Duration(i)*time.Second).Format(time.RFC3339) {
			t.Fatalf("tick %d is out of line: %q", i, ids)
		}
	}
}

func TestEnginesFireEachTickOnceWhileTheClockJumps(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		db.Exec(`CREATE TABLE clock_error (micros BIGINT NOT NULL)`)
		db.Exec(`INSERT INTO clock_error VALUES (0)`)
		start := func() {
			replica := dbtest.Connect(t, db.URL)
			dialect := replica.Inner().Dialect
			dialect.Macros = maps.Clone(dialect.Macros)
			dialect.Macros["now"] = `(` + dialect.Macros["now"] + ` + (SELECT micros FROM clock_error))`
			runSchedule(t, replica, everySecond, "beats")
		}
		const year = 365 * 24 * time.Hour
		start()
		start()
		awaitTicks(t, db, 1)
		db.Exec(`UPDATE clock_error SET micros = ?`, year.Microseconds())
		start()
		awaitTicks(t, db, 2)
		db.Exec(`UPDATE clock_error SET micros = 0`)
		awaitTicks(t, db, 2)
		expectEachSecondOnce(t, enqueued(t, db))
	})
}

// With a commit for each tick, a schedule on a slow database would never catch up.
func TestLateTicksShareCommits(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, testenv.Postgres(t))
	stop := runSchedule(t, db, everySecond, "beats")
	awaitTicks(t, db, 1)
	stop()
	early := len(enqueued(t, db))
	db.Inner().Advance(100 * time.Second)
	runSchedule(t, db, everySecond, "beats")
	await(t, db, "the late ticks", func(s admin.ScheduleStatus) bool { return s.Fired >= early+100 })
	expectEachSecondOnce(t, enqueued(t, db))
	if n := db.Int(`SELECT COUNT(DISTINCT writer) FROM (SELECT xmin::text AS writer FROM surety_outbox ORDER BY seq OFFSET ? LIMIT 100) late`, early); n > 10 {
		t.Errorf("100 late ticks took %d commits", n)
	}
}

func TestTicksThatAFailoverUndidFireAgainWithTheirIDs(t *testing.T) {
	t.Parallel()
	pair := testenv.StartReplicated(t, "postgres")
	db, primary, replica := dbtest.Open(t, pair.URL), dbtest.Connect(t, pair.Primary.URL), dbtest.Connect(t, pair.Replica.URL)
	runSchedule(t, db, everySecond, "beats")
	awaitTicks(t, primary, 1)
	pair.CutOff()
	awaitTicks(t, primary, 2)
	before := enqueued(t, primary)
	if kept := enqueued(t, replica); len(kept) >= len(before) {
		t.Fatalf("the replica lacks no tick: %q", kept)
	}
	pair.Primary.Kill()
	pair.Promote()
	await(t, replica, "the ticks to fire again", func(s admin.ScheduleStatus) bool { return s.Fired > len(before) })
	after := enqueued(t, replica)
	expectEachSecondOnce(t, after)
	if !slices.Equal(after[:len(before)], before) {
		t.Errorf("before the failover %q fired, and after it %q", before, after)
	}
}

func TestLastEngineToStartDefinesAScheduleWhileItRuns(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		// The old engine waits for its own lease before it takes the schedule back.
		old := dbtest.Engine(t, db.Store(), surety.EngineOptions{Lease: 2 * time.Second})
		dbtest.Must(t, old.Schedule(everySecond, surety.Message{Topic: "old"}))
		dbtest.Run(t, old)
		awaitTicks(t, db, 1)
		stop := runSchedule(t, dbtest.Connect(t, db.URL), everySecond, "new")
		await(t, db, "both engines", func(s admin.ScheduleStatus) bool { return s.Target == "new" && s.Engines == 1 && s.Differing == 1 })
		testenv.Eventually(t, "a new tick", func() bool { return db.Int(`SELECT COUNT(*) FROM surety_outbox WHERE topic = 'new'`) > 0 })
		stop()
		await(t, db, "the old definition", func(s admin.ScheduleStatus) bool { return s.Target == "old" })
		awaitTicks(t, db, 1)
		expectEachSecondOnce(t, enqueued(t, db))
	})
}

func TestAnotherTenantMakesAnotherDefinition(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, testenv.SQLite(t))
	runSchedule(t, db, everySecond, "beat")
	engine := dbtest.Engine(t, dbtest.Connect(t, db.URL).Store(), surety.EngineOptions{})
	dbtest.Must(t, engine.Schedule(everySecond, surety.Message{Topic: "beat", Tenant: "acme"}))
	dbtest.Run(t, engine)
	await(t, db, "two definitions", func(s admin.ScheduleStatus) bool { return s.Differing == 1 })
}

func TestOperatorPausesTriggersResumesAndRemovesASchedule(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		store, a := db.Store(), admin.ScheduleAction{Schedule: "beat", By: "ann", Reason: "audit"}
		do := func(act func(context.Context, admin.ScheduleAction) (admin.ActionResult, error), want int) {
			t.Helper()
			if result, err := act(t.Context(), a); err != nil || result.Changed != want {
				t.Fatalf("got %+v, %v, want %d changed", result, err, want)
			}
		}
		stop := runSchedule(t, db, surety.Schedule{Name: "beat", Cron: "@every 1000000h", CatchUp: 1 << 62}, "beats")
		await(t, db, "an engine", func(s admin.ScheduleStatus) bool { return s.State == "active" && !s.NextAt.IsZero() })
		do(store.PauseSchedule, 1)
		do(store.PauseSchedule, 0)
		db.Inner().Advance(1_000_000 * time.Hour)
		do(store.TriggerSchedule, 1)
		await(t, db, "the trigger", func(s admin.ScheduleStatus) bool { return s.Fired == 1 && s.Paused && s.By == "ann" })
		do(store.ResumeSchedule, 1)
		await(t, db, "the next tick", func(s admin.ScheduleStatus) bool { return !s.NextAt.IsZero() && s.LateSeconds == 0 })
		if ids := enqueued(t, db); len(ids) != 1 || !strings.HasSuffix(ids[0], "-manual") {
			t.Errorf("only the trigger should have fired: %q", ids)
		}
		await(t, db, "an engine", func(s admin.ScheduleStatus) bool { return s.Engines == 1 })
		if _, err := store.RemoveSchedule(t.Context(), a); !errors.Is(err, admin.ErrScheduleInUse) {
			t.Errorf("removing it under an engine: %v", err)
		}
		stop()
		await(t, db, "no engine", func(s admin.ScheduleStatus) bool { return s.State == "unattended" })
		do(store.RemoveSchedule, 1)
		if _, err := store.PauseSchedule(t.Context(), a); !errors.Is(err, admin.ErrScheduleNotFound) {
			t.Errorf("pausing it once it is removed: %v", err)
		}
	})
}

func TestTickThatWaitedBeforeAPauseFiresAfterIt(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		const period = 1_000_000 * time.Hour
		beat, a := surety.Schedule{Name: "beat", Cron: "@every 1000000h"}, admin.ScheduleAction{Schedule: "beat"}
		stop := runSchedule(t, db, beat, "beats")
		await(t, db, "an engine", func(s admin.ScheduleStatus) bool { return !s.NextAt.IsZero() })
		stop()
		db.Inner().Advance(period)
		_, err := db.Store().PauseSchedule(t.Context(), a)
		dbtest.Must(t, err)
		db.Inner().Advance(time.Hour)
		_, err = db.Store().ResumeSchedule(t.Context(), a)
		dbtest.Must(t, err)
		runSchedule(t, db, beat, "beats")
		await(t, db, "the next tick", func(s admin.ScheduleStatus) bool { return !s.NextAt.IsZero() && s.LateSeconds == 0 })
		if ids, want := enqueued(t, db), "beat@"+time.Unix(0, 0).Add(period).UTC().Format(time.RFC3339); len(ids) != 1 || ids[0] != want {
			t.Errorf("fired %q, want %s", ids, want)
		}
	})
}

// As when the first resume did not help, and every turn of the engine failed until the second pause.
func TestTickBetweenTwoPausesThatNoEngineHasSeenFires(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		const period = 500_000 * time.Hour
		beat, a := surety.Schedule{Name: "beat", Cron: "@every 500000h"}, admin.ScheduleAction{Schedule: "beat"}
		stop := runSchedule(t, db, beat, "beats")
		await(t, db, "an engine", func(s admin.ScheduleStatus) bool { return !s.NextAt.IsZero() })
		stop()
		between := time.Unix(0, 0).Add(time.Since(time.Unix(0, 0)).Truncate(period) + 2*period)
		pauseFor := func(d time.Duration) {
			_, err := db.Store().PauseSchedule(t.Context(), a)
			dbtest.Must(t, err)
			db.Inner().Advance(d)
			_, err = db.Store().ResumeSchedule(t.Context(), a)
			dbtest.Must(t, err)
		}
		pauseFor(period)
		db.Inner().Advance(period)
		pauseFor(time.Hour)
		runSchedule(t, db, beat, "beats")
		await(t, db, "the next tick", func(s admin.ScheduleStatus) bool { return !s.NextAt.IsZero() && s.LateSeconds == 0 })
		if ids := enqueued(t, db); len(ids) != 1 || ids[0] != "beat@"+between.UTC().Format(time.RFC3339) {
			t.Errorf("fired %q, want the tick of %s", ids, between)
		}
	})
}

func TestTickWhoseInputPanicsIsReportedAndFiresLater(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		var mended atomic.Bool
		echo := workflow.Define("echo", func(_ *workflow.Run, tick time.Time) (time.Time, error) { return tick, nil })
		engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{})
		dbtest.Must(t, workflow.Register(engine, echo))
		dbtest.Must(t, workflow.Schedule(engine, surety.Schedule{Name: "beat", Cron: "@every 1s", Overlap: surety.OverlapWait}, echo, func(tick time.Time) time.Time {
			if !mended.Load() {
				panic("no rates")
			}
			return tick
		}))
		dbtest.Run(t, engine)
		failed := await(t, db, "the error", func(s admin.ScheduleStatus) bool {
			return s.State == "failing" && strings.Contains(s.Error, "no rates")
		})
		mended.Store(true)
		await(t, db, "two ticks", func(s admin.ScheduleStatus) bool { return s.Error == "" && s.Fired >= 2 })
		result, err := workflow.Get(t.Context(), db.Store(), echo, "beat@"+failed.NextAt.Format(time.RFC3339))
		if err != nil || !result.Output.Equal(failed.NextAt) {
			t.Errorf("the tick that had failed: %+v, %v", result, err)
		}
	})
}

func TestTickWhoseInputBlocksIsReported(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, testenv.SQLite(t))
	echo := workflow.Define("echo", func(_ *workflow.Run, n int) (int, error) { return n, nil })
	engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{})
	dbtest.Must(t, workflow.Schedule(engine, surety.Schedule{Name: "beat", Cron: "@every 1s"}, echo, func(time.Time) int { <-t.Context().Done(); return 0 }))
	dbtest.Run(t, engine)
	await(t, db, "the error", func(s admin.ScheduleStatus) bool { return strings.Contains(s.Error, "making the input") })
}

func TestOverlappingTicksAreAllowedSkippedOrKeptWaiting(t *testing.T) {
	t.Parallel()
	// A saga that starts in the first move of the clock ends in the second.
	for overlap, want := range map[string][3]int{surety.OverlapAllow: {3, 6, 0}, surety.OverlapSkip: {1, 2, 4}, surety.OverlapWait: {1, 2, 0}} {
		kit, slow := suretytest.New(t), saga.Define("slow", 1, saga.Sleep[int]("rest", 60*time.Hour))
		kit.Register(func(e *surety.Engine) error {
			return errors.Join(saga.Register(e, slow), saga.Schedule(e, surety.Schedule{Name: "a", Cron: "@every 24h", Overlap: overlap}, slow, nil))
		})
		var got [3]int
		for i := range 2 {
			kit.Advance(72 * time.Hour)
			all, err := kit.DB.Store().Schedules(t.Context())
			dbtest.Must(t, err)
			got[i], got[2] = all[0].Fired, all[0].Skipped
		}
		if got != want {
			t.Errorf("%s: fired after three days and six, and skipped: got %v, want %v", overlap, got, want)
		}
	}
}

func TestKitFiresEveryTickThatItAdvancesOver(t *testing.T) {
	t.Parallel()
	kit := suretytest.New(t)
	kit.Register(func(e *surety.Engine) error {
		return e.Schedule(surety.Schedule{Name: "report", Cron: "30 2 * * *"}, surety.Message{Topic: "reports", Payload: []byte(`{"a":1}`)})
	})
	kit.Advance(7 * 24 * time.Hour)
	kit.Finish()
	sent := kit.Published()
	if len(sent) != 7 || !strings.HasSuffix(sent[0].ID, "T02:30:00Z") || sent[0].ID >= sent[6].ID || string(sent[6].Payload) != `{"a":1}` {
		t.Errorf("in a week, it sent %+v", sent)
	}
}
