package twophase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// grace is how long the second phase goes on after the caller's context has
// ended, so that a caller who gives up holds nothing until the deadline.
const grace = 2 * time.Second

// Result is the Result of packages tcc and xa, which document it.
type Result struct {
	Committed bool
	State     surety.TxnState
	Error     string
	Cause     error
}

func resultOf(t *executor.Txn) Result {
	return Result{Committed: t.Decided, State: surety.TxnState(t.State), Error: t.Trouble()}
}

// Transaction is one call of Run.
type Transaction struct {
	ID       string
	Data     []byte
	Branches []Branch
	// First makes a branch's first phase, and Runner its second.
	First  func(ctx context.Context, t *executor.Txn, step int) error
	Runner executor.Runner
}

// Branch is a branch that takes part. Neighbours with the same Stage make their
// first phases at once.
type Branch struct {
	Name  string
	Stage int
	Spec  []byte
}

// Run takes a transaction as far as it will go without waiting to retry, or
// waits for the one that has its id. The definition must be [Kind.Ready].
func (d *Definition) Run(ctx context.Context, engine *surety.Engine, tx Transaction) (Result, error) {
	c := &coordinator{Definition: d, tx: tx, executor: executor.Of((*core.Engine)(engine)), store: (*core.Engine)(engine).Config().Store}
	started, err := c.start(ctx)
	switch {
	case err != nil:
		return Result{}, err
	case !started:
		return d.kind.Find(ctx, executor.Wait, (*surety.Store)(c.store), d, tx.ID)
	}
	return c.decide(ctx, c.firstPhase(ctx))
}

type coordinator struct {
	*Definition
	tx       Transaction
	executor *executor.Executor
	store    *store.Store
	txn      *executor.Txn
	// outcomes are those of the branches whose first phase was begun.
	outcomes []error
}

// start commits the row, with every branch, before any of them does anything.
func (c *coordinator) start(ctx context.Context) (started bool, err error) {
	t := &executor.Txn{
		Txn:      store.Txn{TxnKey: c.key(c.tx.ID), Lane: c.Lane, Version: c.version, Data: c.tx.Data},
		Progress: executor.Progress{TwoPhase: true, Timeout: c.Timeout},
	}
	for _, b := range c.tx.Branches {
		if err := t.AddBranch(b.Name, b.Spec); err != nil {
			return false, err
		}
	}
	if started, err = executor.Start(ctx, c.store, nil, t); started && err == nil {
		ctx, stop := outlast(ctx)
		defer stop()
		c.txn, err = executor.Read(ctx, c.store, t.TxnKey)
	}
	return started, err
}

// firstPhase returns why the transaction cannot commit, or nil.
func (c *coordinator) firstPhase(ctx context.Context) error {
	for branches := c.tx.Branches; len(c.outcomes) < len(branches); {
		left := time.Duration(c.txn.Deadline()-c.store.TxnNow(&c.txn.Txn)) * time.Microsecond
		if left <= 0 {
			return fmt.Errorf("%w after %s", retry.ErrTimeout, c.Timeout)
		}
		if ctx.Err() != nil {
			break
		}
		from, to := len(c.outcomes), len(c.outcomes)
		for to < len(branches) && branches[to].Stage == branches[from].Stage {
			to++
		}
		outcomes := make([]error, to-from)
		var calls sync.WaitGroup
		for step := from; step < to; step++ {
			calls.Go(func() { outcomes[step-from] = c.callFirst(ctx, step, left) })
		}
		calls.Wait()
		c.outcomes = append(c.outcomes, outcomes...)
		if err := cmp.Or(outcomes...); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("its caller gave up: %w", context.Cause(ctx))
	}
	return nil
}

func (c *coordinator) callFirst(ctx context.Context, step int, left time.Duration) error {
	t := c.txn // a call that outlives its timeout goes on reading it
	timeout := min(left.Truncate(time.Millisecond)+time.Millisecond, cmp.Or(c.Rules(t, step).Timeout, c.Timeout))
	err := c.executor.CallFirst(ctx, t, step, timeout, func(ctx context.Context) error { return c.tx.First(ctx, t, step) })
	if err != nil {
		return fmt.Errorf("branch %q: %w", t.Steps[step].Name, err)
	}
	return nil
}

// decide stores the decision, and makes the second phase.
func (c *coordinator) decide(ctx context.Context, cause error) (Result, error) {
	ctx, stop := outlast(ctx)
	defer stop()
	change := func(t *executor.Txn) error {
		if t.Decided {
			return nil // by an earlier write, whose reply was lost
		}
		c.noteFirstPhase(t)
		if cause == nil && !t.Undoing {
			return t.Commit()
		}
		// Only this caller makes first phases, so the rest have nothing to undo.
		for i := len(c.outcomes); i < len(t.Steps) && !t.Undoing; i++ {
			t.Steps[i].Doubt = false
		}
		return t.Abort(fmt.Sprint(cause), "")
	}
	t, err := c.executor.Drive(ctx, c.txn, c.tx.Runner, change)
	if t.Decided || t.Undoing {
		result := resultOf(t)
		result.Cause = cause
		return result, nil
	}
	return Result{State: surety.TxnOpen, Cause: cause},
		fmt.Errorf("the decision on %s %s %q may or may not be stored: ask %[1]s.Wait for its outcome: %[4]w", t.Kind, t.Name, t.ID, cmp.Or(err, errors.New("it is still open")))
}

func (c *coordinator) noteFirstPhase(t *executor.Txn) {
	for i := 0; i < len(c.outcomes) && !t.Undoing; i++ {
		entry := executor.Entry{Event: "prepared", Step: t.Steps[i].Name}
		if err := c.outcomes[i]; err != nil {
			entry.Event, entry.Detail = "failed", errors.Unwrap(err).Error()
		}
		t.Note(entry)
	}
}

// outlast returns a context that ends a little later than ctx.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { retry.Sleep(longer, grace); cancel() })
	return longer, func() { stop(); cancel() }
}
