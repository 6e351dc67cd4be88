package xa

import (
	"context"
	"fmt"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/twophase"
)

// idleSlack is how long past the timeout a server keeps the session of a caller
// that has frozen or vanished. Until it closes, nobody else can end its branch.
const idleSlack = 2 * time.Second

// Result is where a transaction stands.
type Result struct {
	// Committed means that every branch is or will be committed. Otherwise every
	// branch is or will be rolled back, unless State is [surety.TxnOpen].
	Committed bool
	// State is completed or compensated once every database has answered.
	// Running, compensating and stuck mean that it is decided and still finishing.
	State surety.TxnState
	// Error is why it is stuck, or else why it rolled back, or else the failure
	// that it is retrying.
	Error string
	// Cause is the error that made this call of [Run] roll it back, for errors.Is.
	Cause error
}

// Run prepares the branches, stores the decision, and commits or rolls back each
// branch. The engine, which must have registered the definition, repeats what
// fails. The id is up to 200 bytes. If a transaction has it already, Run does no
// work and does what [Wait] does.
//
// The input is not stored. It goes to each branch as it is, so through a pointer
// one branch can pass values to the next.
//
// The error is about the call, not the transaction: look at [Result.Committed].
// After an error, ask [Wait] or run it again with the same id. If ctx ends before
// the decision, the transaction rolls back, which may take two seconds more.
func Run[S any](ctx context.Context, engine *surety.Engine, d *Definition[S], id string, input S) (Result, error) {
	if err := kind.Ready(engine, d.inner()); err != nil {
		return Result{}, err
	}
	databases, r := databasesOf((*core.Engine)(engine)), d.runner(engine)
	t := twophase.Transaction{ID: id, Runner: r}
	var branches []*Branch[S]
	connections := map[store.Pool]int{}
	for i := range d.branches {
		if b := &d.branches[i]; b.when == nil || b.when(input) {
			if err := databases.check(ctx, b.store); err != nil {
				return Result{}, fmt.Errorf("branch %q of xa %s cannot start: %w", b.name, d.shared.Name, err)
			}
			branches, t.Branches = append(branches, b), append(t.Branches, twophase.Branch{Name: b.name, Stage: i, Spec: newSpec()})
			connections[b.pool]++
		}
	}
	leave, err := databases.admit(ctx, connections)
	if err != nil {
		return Result{}, err
	}
	defer leave()

	r.prepared = map[string]prepared{}
	t.First = func(ctx context.Context, t *executor.Txn, step int) error {
		xid, err := xidOf(ctx, r.log, t, step)
		if err != nil {
			return err
		}
		pinned, err := branches[step].prepare(ctx, xid, t.Timeout+idleSlack, input)
		if err == nil {
			r.keep(xid, prepared{branches[step].store, pinned})
		}
		return err
	}
	result, err := d.shared.Run(ctx, engine, t)
	r.close(ctx, result.State == surety.TxnCompensated)
	return Result(result), err
}

// Wait returns once a transaction is completed, compensated or stuck.
func Wait[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string) (Result, error) {
	result, err := kind.Find(ctx, executor.Wait, s, d.inner(), id)
	return Result(result), err
}

// Get returns where a transaction stands now, or [surety.ErrTxnNotFound].
func Get[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string) (Result, error) {
	result, err := kind.Find(ctx, executor.Read, s, d.inner(), id)
	return Result(result), err
}

// Inspect returns a transaction's branches and its log.
func Inspect[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string) (surety.Txn, error) {
	return kind.Inspect(ctx, s, d.inner(), id)
}
