package executor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// The poll for what other processes make due is quick after news, and slows down.
const (
	quickPoll = 10 * time.Millisecond
	idlePoll  = 500 * time.Millisecond
)

// Executor runs an engine's transactions.
type Executor struct {
	engine   *core.Engine
	config   core.EngineConfig
	store    *store.Store
	hub      *hub
	saves    batcher[store.TxnWrite]
	breakers breakers

	mu    sync.Mutex
	lanes []*lane
	hooks []Hooks
}

// Hooks let tests and telemetry see and bend what an executor does. They are
// called concurrently, and must not change the transaction.
type Hooks struct {
	// Call runs around each call of a step; for a local one, inside its
	// database transaction. What it returns is the call's outcome.
	Call func(ctx context.Context, t *Txn, call Call, do func(context.Context) error) error
	// Write runs around each write; for a local step, around its whole database
	// transaction. An error makes it a write of unknown outcome.
	Write func(ctx context.Context, t *Txn, do func() error) error
	// Saved hears of each write that was made, with its entries in the log.
	Saved func(t *Txn, entries []Entry)
}

type partKey struct{}

// Of returns the engine's executor.
func Of(engine *core.Engine) *Executor {
	return core.Part(engine, partKey{}, func() *Executor {
		config := engine.Config()
		e := &Executor{engine: engine, config: config, store: config.Store, hub: hubOf(config.Store)}
		e.saves.write = func(ctx context.Context, writes []store.TxnWrite) ([]bool, error) {
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			return e.store.SaveTxns(ctx, writes)
		}
		e.instrument()
		return e
	})
}

// AddHooks adds hooks, inside those that were added before.
func (e *Executor) AddHooks(hooks Hooks) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.hooks = append(e.hooks, hooks)
}

// Register makes the engine run the transactions of a lane.
func (e *Executor) Register(name string, runner Runner) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.ContainsFunc(e.lanes, func(l *lane) bool { return l.name == name }) {
		return fmt.Errorf("%s is already registered: register it once", name)
	}
	if len(e.lanes) == 0 {
		if err := e.engine.AddTask(core.Task{Run: func(_, stop context.Context) { e.poll(stop) }}); err != nil {
			return err
		}
	}
	l := &lane{Executor: e, name: name, runner: runner, due: make(chan struct{}, 1), running: map[int64]int{}, reserved: map[Key]bool{}}
	if err := e.engine.AddLane(lease.Lane{Name: name, Work: l.work}); err != nil {
		return err
	}
	e.lanes = append(e.lanes, l)
	return nil
}

func (e *Executor) registered() ([]*lane, []Hooks) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.lanes, e.hooks
}

// poll tells the lanes when they have rows due, with one statement for all.
func (e *Executor) poll(ctx context.Context) {
	heard, stop := e.store.Watch(news)
	defer stop()
	lanes, _ := e.registered()
	for pause, failures := quickPoll, 0; ctx.Err() == nil; {
		var shares []store.TxnShare
		for _, l := range lanes {
			if share, room := l.share(); share.Parts != 0 && room > 0 {
				shares = append(shares, share)
			}
		}
		try, cancel := context.WithTimeout(ctx, writeTimeout)
		waits, err := e.store.NextDueTxns(try, shares)
		cancel()
		if err == nil {
			failures = 0
		} else if failures++; ctx.Err() == nil && retry.Noteworthy(failures) {
			e.config.Logger.Warn("cannot look for transactions that are due; still trying", "error", err)
		}
		pause = min(pause*3/2, idlePoll)
		sleep := pause
		for _, l := range lanes {
			if wait, ok := waits[l.name]; ok && wait <= 0 {
				signal(l.due)
				pause, sleep = quickPoll, 0
			} else if ok {
				sleep = min(sleep, wait)
			}
		}
		retry.Sleep(ctx, quickPoll)
		select {
		case <-heard:
			pause = quickPoll
		case <-time.After(sleep - quickPoll):
		case <-ctx.Done():
		}
	}
}

// Idle reports whether the engine has nothing to do now, supposing that it is
// the only one, and if so how long it is until it has (0 for never). It wakes
// what is due, so ask it again and again after moving the store's clock.
func (e *Executor) Idle(ctx context.Context) (idle bool, next time.Duration, err error) {
	lanes, _ := e.registered()
	shares := make([]store.TxnShare, len(lanes))
	for i, l := range lanes {
		shares[i] = store.TxnShare{Lane: l.name, Parts: e.store.AllParts()}
	}
	// A row stays due while it runs, so the rows alone tell.
	waits, err := e.store.NextDueTxns(ctx, shares)
	idle = err == nil
	for name, wait := range waits {
		if wait <= 0 {
			idle = false
			e.store.Wake(name)
		} else if next == 0 || wait < next {
			next = wait
		}
	}
	return idle, next, err
}

// Drive makes a change to t, as last read or started, and then runs it in the caller until
// it has finished or must wait. It needs no lease: it keeps the row from being
// due for as long as its calls may take. The engine need not be running.
//
// It returns the transaction as last stored, also with an error, which is
// change's or ctx's. While the database is down it goes on trying, so change
// may run again, perhaps on a row that it has already changed.
func (e *Executor) Drive(ctx context.Context, t *Txn, runner Runner, change func(*Txn) error) (*Txn, error) {
	r := &run{Executor: e, runner: runner, txn: t, change: change}
	if t.Seq == 0 { // as Start left it
		if _, err := r.reload(ctx); err != nil {
			return t, err
		}
	}
	err := r.run(ctx)
	return r.txn, err
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
