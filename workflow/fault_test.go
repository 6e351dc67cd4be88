package workflow_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/handle"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/internal/txn/executor"
	"github.com/surety-tx/surety/workflow"
)

// Each write may fail before or after its commit, while signals and aborts change
// the rows. The function in memory is then often ahead of its row, or behind it.
func TestFailedWritesAndRacesLeaveEachWorkflowWhole(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		const workflows = 12
		r.Exec(`CREATE TABLE ledger (id VARCHAR(50), item VARCHAR(50), amount INT)`)
		book := func(ctx context.Context, tx *sql.Tx, entry string, amount int) error {
			id, item, _ := strings.Cut(entry, " ")
			_, err := tx.ExecContext(ctx, r.Bind(`INSERT INTO ledger VALUES (?, ?, ?)`), id, item, amount)
			return err
		}
		local := workflow.Local(r.DB.DB, "book",
			func(ctx context.Context, tx *sql.Tx, entry string) (string, error) {
				return "", book(ctx, tx, entry, 1)
			},
			func(ctx context.Context, tx *sql.Tx, entry, _ string) error { return book(ctx, tx, entry, -1) },
		).Retry(surety.RetryPolicy{MaxAttempts: 1000})
		child := workflow.Define("child", local.Do)
		d := workflow.Define("f", func(w *workflow.Run, id string) (heard string, err error) {
			err = workflow.Parallel(w, 0, func() error {
				for range 4 {
					text, _ := note.Await(w, 0)
					heard += text
					_, _ = local.Do(w, id+" "+text)
				}
				return nil
			}, func() error {
				_, err := workflow.Each(w, 0, []string{"x", "y", "z"}, r.remote("s").Do)
				return err
			}, func() error {
				_, err := workflow.Each(w, 0, []string{id + " " + workflow.NewID(w), id + " child"}, workflow.Child(child).Do)
				return err
			})
			return heard, err
		})
		engine := r.engine(surety.EngineOptions{}, d, child)
		handle.Of(engine).Executor.AddHooks(executor.Hooks{Write: func(_ context.Context, _ *executor.Txn, do func() error) error {
			switch rand.IntN(8) {
			case 0:
				return errors.New("lost before the commit")
			case 1:
				return errors.Join(do(), errors.New("lost after the commit"))
			}
			return do()
		}})
		dbtest.Run(t, engine)
		for round, text := range []string{"", "a", "b", "c", "d"} {
			for i := range workflows {
				switch id := fmt.Sprint(i); {
				case round == 0:
					r.start(d, id, id)
				case i < 8 && round == 1+i%4:
					dbtest.Must(t, workflow.Abort(t.Context(), r.Store(), d, id, ""))
				case i >= 8 || round <= i%4:
					r.send(d, id, text)
				}
			}
		}
		for i := range workflows {
			id, effects := fmt.Sprint(i), 0
			if i < 8 {
				r.reaches(d, id, "compensated")
			} else {
				r.reaches(d, id, "completed", "abcd")
				effects = 6
			}
			if got := r.Int(`SELECT COALESCE(SUM(amount), 0) FROM ledger WHERE id = ?`, id); got != effects {
				t.Errorf("workflow %s has %d effects, want %d", id, got, effects)
			}
			calls := r.called(id)
			for _, action := range []string{"x", "y", "z"} {
				undone := slices.ContainsFunc(calls, func(call string) bool { return strings.HasPrefix(call, "-"+action) })
				if slices.Contains(calls, action) && undone != (i < 8) {
					t.Errorf("workflow %s made the calls %v", id, calls)
				}
			}
		}
		if twice := r.Int(`SELECT COUNT(*) FROM (SELECT id FROM ledger GROUP BY id, item, amount HAVING COUNT(*) > 1) twice`); twice > 0 {
			t.Errorf("%d effects happened twice", twice)
		}
	})
}

// The database goes back to before a signal, and another signal takes its revision,
// while the function is still in memory.
func TestSignalThatTheDatabaseLostIsNotRead(t *testing.T) {
	r := onSQLite(t)
	d := workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
		for range 40 {
			workflow.NewID(w) // with a long history it stays in memory
		}
		_ = workflow.Sleep(w, time.Hour)
		return note.Await(w, 0)
	})
	engine := r.engine(surety.EngineOptions{}, d)
	var restore atomic.Bool
	handle.Of(engine).Executor.AddHooks(executor.Hooks{Write: func(ctx context.Context, _ *executor.Txn, do func() error) error {
		if !restore.CompareAndSwap(true, false) {
			return do()
		}
		_, err := r.SQL.ExecContext(ctx, `DELETE FROM surety_txn_log WHERE rev > (SELECT rev FROM backup);
			UPDATE surety_txn SET (rev, updated_at, progress) = (SELECT rev, updated_at, progress FROM backup)`)
		r.skip(time.Second)
		if err := errors.Join(err, r.trySend(d, "1", "kept")); err != nil {
			t.Error(err)
		}
		return do()
	}})
	dbtest.Run(t, engine)
	r.start(d, "1", "")
	r.waitsAt(d, "1", 41)
	r.Exec(`CREATE TABLE backup AS SELECT * FROM surety_txn`)
	restore.Store(true)
	r.send(d, "1", "lost")
	testenv.Eventually(t, "the second signal is in", func() bool {
		return r.Int(`SELECT COUNT(*) FROM surety_txn_log WHERE CAST(entries AS TEXT) LIKE '%kept%'`) > 0
	})
	r.skip(time.Hour)
	r.reaches(d, "1", "completed", "kept")
}

// keyLogger is a remote step that logs its idempotency keys under its input.
func (r *rig) keyLogger(name string) step {
	return workflow.Remote(name, func(_ context.Context, call workflow.Call, in string) (string, error) {
		r.log(in, call.Key)
		return "", nil
	}, nil)
}

// After the loss the branches go on in the other order, and the code has a further step.
func TestStepsWhoseProgressTheDatabaseLostKeepTheirKeys(t *testing.T) {
	r := onSQLite(t)
	charge := r.keyLogger("charge")
	define := func(deployed bool) flow {
		return workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
			if deployed && workflow.Changed(w, "insure") {
				if _, err := r.remote("insure").Do(w, "insure"); err != nil {
					return "", err
				}
			}
			_, err := workflow.Each(w, 0, []string{"a", "b"}, func(w *workflow.Run, item string) (string, error) {
				if _, err := workflow.Signal[string](item).Await(w, 0); err != nil {
					return "", err
				}
				return doAll(w, charge, item+"1 "+item+"2")
			})
			return "", err
		})
	}
	finish := func(d flow, order ...string) {
		defer r.run(d)()
		for _, item := range order {
			before := len(r.called(item + "2"))
			dbtest.Must(t, r.tx(func(ctx context.Context, tx *sql.Tx) error {
				return workflow.Send(ctx, r.DB.DB, tx, d, "1", workflow.Signal[string](item), "")
			}))
			testenv.Eventually(t, "the charges for "+item, func() bool { return len(r.called(item+"2")) > before })
		}
		r.reaches(d, "1", "completed")
	}
	r.start(define(false), "1", "")
	restore := r.backUp()
	finish(define(false), "a", "b")
	restore()
	finish(define(true), "b", "a")
	r.wantCalls("1", "insure")
	var all []string
	for _, which := range []string{"a1", "a2", "b1", "b2"} {
		keys := r.called(which)
		if len(keys) < 2 || len(slices.Compact(slices.Clone(keys))) != 1 || slices.Contains(all, keys[0]) {
			t.Errorf("%s was charged with the keys %q, and those before it with %q", which, keys, all)
		}
		all = append(all, keys...)
	}
}

func TestStepKeepsItsKeyHoweverFarAnEarlierRaceCame(t *testing.T) {
	r := onSQLite(t)
	notify := r.keyLogger("notify")
	notifies := func(w *workflow.Run, whom string) func() error {
		return func() error { _, err := notify.Do(w, whom); return err }
	}
	d := workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
		_, err := workflow.First(w, func() error {
			if _, err := note.Await(w, 0); err != nil {
				return err
			}
			return notifies(w, "racer")()
		}, func() error { _, err := workflow.Signal[string]("stop").Await(w, 0); return err })
		return "", errors.Join(err, workflow.Parallel(w, 0, notifies(w, "buyer")))
	})
	r.start(d, "1", "")
	restore := r.backUp()
	for _, signal := range []workflow.Signal[string]{note, "stop"} {
		stop := r.run(d)
		dbtest.Must(t, r.tx(func(ctx context.Context, tx *sql.Tx) error {
			return workflow.Send(ctx, r.DB.DB, tx, d, "1", signal, "")
		}))
		r.reaches(d, "1", "completed")
		stop()
		restore()
	}
	if keys := r.called("buyer"); len(keys) < 2 || len(slices.Compact(slices.Clone(keys))) != 1 || keys[0] == r.called("racer")[0] {
		t.Errorf("the buyer's keys are %q, and the racer's %q", keys, r.called("racer"))
	}
}

func TestChildWhoseStartTheDatabaseLostKeepsItsKeys(t *testing.T) {
	r := onSQLite(t)
	ship := r.keyLogger("ship")
	child := workflow.Define("child", ship.Do)
	parent := workflow.Define("parent", func(w *workflow.Run, _ string) (string, error) {
		if _, err := workflow.Detached(child).Do(w, "detached"); err != nil {
			return "", err
		}
		id := workflow.NewID(w)
		return workflow.Child(child).ID(func(string) string { return id }).Do(w, "awaited")
	})
	finish := func() {
		defer r.run(parent, child)()
		testenv.Eventually(t, "all three to end", func() bool { return r.Int(`SELECT COUNT(*) FROM surety_txn WHERE state = 'completed'`) == 3 })
	}
	r.start(parent, "1", "")
	restore := r.backUp()
	finish()
	restore()
	finish()
	for _, which := range []string{"detached", "awaited"} {
		if keys := r.called(which); len(keys) < 2 || len(slices.Compact(slices.Clone(keys))) != 1 {
			t.Errorf("the %s child called with the keys %q", which, keys)
		}
	}
	if r.called("detached")[0] == r.called("awaited")[0] {
		t.Error("two children share a key")
	}
}

func TestSleepKeepsItsLengthWhenTheClockIsPutBack(t *testing.T) {
	r := onSQLite(t)
	d := workflow.Define("f", func(w *workflow.Run, _ string) (string, error) { return "", workflow.Sleep(w, time.Hour) })
	r.skip(1000 * time.Hour)
	stop := r.run(d)
	r.start(d, "asleep", "")
	dbtest.Must(t, r.tx(func(ctx context.Context, tx *sql.Tx) error {
		return workflow.StartAfter(ctx, r.DB.DB, tx, d, "delayed", "", time.Hour)
	}))
	r.waitsAt(d, "asleep", 1)
	stop()
	r.skip(-1000 * time.Hour)
	r.run(d)
	testenv.Eventually(t, "both are due in about an hour", func() bool {
		return r.Int(`SELECT COUNT(*) FROM surety_txn WHERE due_at BETWEEN ? AND ?`, time.Now().Add(50*time.Minute).UnixMicro(), time.Now().Add(time.Hour).UnixMicro()) == 2
	})
	r.skip(time.Hour)
	r.reaches(d, "asleep", "completed")
	r.waitsAt(d, "delayed", 1)
}

const workerURL = "WORKFLOW_TEST_WORKER"

func TestFunctionThatEndsTheProcessIsLeftStuck(t *testing.T) {
	deadly := func(r *rig) flow {
		return workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
			_, _ = r.remote("s").Do(w, "a")
			os.Exit(3)
			return "", nil
		})
	}
	if url := os.Getenv(workerURL); url != "" {
		r := newRig(t, dbtest.Connect(t, url))
		ctx := testenv.Context(t)
		dbtest.Must(t, r.engine(surety.EngineOptions{Lease: 500 * time.Millisecond}, deadly(r)).Run(ctx))
		return
	}
	r := onSQLite(t)
	d := deadly(r)
	r.start(d, "1", "")
	for deaths := 0; deaths < 10 && r.get(d, "1").State != "stuck"; deaths++ {
		cmd := exec.Command(os.Args[0], "-test.run=^TestFunctionThatEndsTheProcessIsLeftStuck$")
		cmd.Env = append(os.Environ(), workerURL+"="+r.URL)
		worker := testenv.StartProcess(t, cmd)
		testenv.Eventually(t, "the worker dies or gives up", func() bool { return worker.Exited() || r.get(d, "1").State == "stuck" })
	}
	r.reaches(d, "1", "stuck", "the workflow's function: it ended the process")
}

func TestFunctionThatBlocksIsStuckUntilItStops(t *testing.T) {
	r := onSQLite(t)
	release := make(chan struct{})
	d := workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
		_, _ = r.remote("s").Do(w, "a")
		<-release
		return r.remote("s").Do(w, "b")
	})
	r.run(d)
	r.start(d, "1", "")
	r.reaches(d, "1", "stuck", "without reaching a step")
	close(release)
	r.reaches(d, "1", "completed", "B")
	r.wantCalls("1", "a b")
}

func TestCompensationAfterAReplaySeesWhatTheFunctionLeft(t *testing.T) {
	r := onSQLite(t)
	var mended atomic.Bool
	d := workflow.Define("f", func(w *workflow.Run, _ string) (booking string, _ error) {
		book := workflow.Remote("book", func(context.Context, workflow.Call, string) (string, error) { return "b1", nil },
			func(context.Context, workflow.Call, string, string) error {
				if !mended.Load() {
					return surety.ErrUnavailable
				}
				r.log("1", "cancel "+booking)
				return nil
			})
		w.SetStatus("booking")
		booking, _ = book.Do(w, "")
		w.SetStatus("declined")
		return booking, errFlow
	})
	stop := r.run(d)
	r.start(d, "1", "")
	r.reaches(d, "1", "compensating")
	stop()
	mended.Store(true)
	r.run(d)
	r.reaches(d, "1", "compensated")
	if r.wantCalls("1", "cancel b1"); string(r.get(d, "1").Status) != `"declined"` {
		t.Errorf("the status is %s", r.get(d, "1").Status)
	}
}

func TestFunctionThatHangsRunsOnlyOnceAndCanBeAborted(t *testing.T) {
	r := onSQLite(t)
	var hanging atomic.Int32
	d := workflow.Define("f", func(w *workflow.Run, _ string) (string, error) {
		_, _ = r.remote("s").Do(w, "a")
		hanging.Add(1)
		<-t.Context().Done()
		return "", nil
	})
	r.run(d)
	r.start(d, "1", "")
	r.reaches(d, "1", "stuck", "without reaching a step")
	rev := r.Int(`SELECT rev FROM surety_txn`)
	testenv.Eventually(t, "another look at it", func() bool { return r.Int(`SELECT rev FROM surety_txn`) > rev })
	dbtest.Must(t, workflow.Abort(t.Context(), r.Store(), d, "1", ""))
	r.reaches(d, "1", "compensated")
	if r.wantCalls("1", "a -a=A"); hanging.Load() != 1 {
		t.Errorf("%d goroutines hang", hanging.Load())
	}
}

func TestChildTellsItsParentAndRestsInOneCommit(t *testing.T) {
	r := onSQLite(t)
	child := workflow.Define("child", func(*workflow.Run, string) (string, error) { return "", nil })
	parent := workflow.Define("parent", workflow.Child(child).Do)
	// The child cannot stop being due, so its parent must not have heard from it.
	r.Exec(`CREATE TRIGGER restless BEFORE UPDATE ON surety_txn WHEN NEW.name = 'child' AND NEW.state = 'completed' AND NEW.due_at IS NULL
		BEGIN SELECT RAISE(ABORT, 'planned'); END`)
	r.start(parent, "1", "")
	r.run(parent, child)
	completed := func() int { return r.Int(`SELECT COUNT(*) FROM surety_txn WHERE state = 'completed'`) }
	testenv.Eventually(t, "the child to end", func() bool { return completed() > 0 })
	time.Sleep(300 * time.Millisecond) // for what must not happen
	if completed() != 1 {
		t.Error("the parent heard from its child in a commit of its own")
	}
	r.Exec(`DROP TRIGGER restless`)
	testenv.Eventually(t, "the parent to end", func() bool { return completed() == 2 })
}
