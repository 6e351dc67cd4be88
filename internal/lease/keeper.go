package lease

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// Lane is one kind of leased work.
type Lane struct {
	// Name is at most 255 bytes. Only members that list it get a share of it.
	Name string
	// Abilities describes which of the lane's work this process can do, if
	// that can differ between processes.
	Abilities string
	Work      Work
}

// Keeper keeps a process's membership and leases, and runs its lanes' work.
type Keeper struct {
	Store *store.Store
	Lanes []Lane
	// TTL is how long a lease outlives its last renewal.
	TTL time.Duration
	// Drain is how long Run waits for the work to settle when ctx ends.
	Drain time.Duration
	// Info returns JSON that is stored with each renewal, for operators.
	Info   func() string
	Logger *slog.Logger
}

// ErrDrainTimeout means that work was still in flight at the deadline.
var ErrDrainTimeout = errors.New("work was still in flight at the shutdown deadline; it will be done again")

// Run joins, and joins again whenever the membership is lost, until ctx ends.
// The work's context has ctx's values, and lasts until the work has drained.
func (k *Keeper) Run(ctx context.Context) error {
	backoff := retry.Policy{Min: min(100*time.Millisecond, k.TTL/10), Max: min(2*time.Second, k.TTL/2)}
	var previous string
	for failures := 0; ctx.Err() == nil; {
		t, err := k.join(ctx, previous)
		if errors.Is(err, store.ErrSchemaTooNew) {
			return err
		}
		if err != nil {
			if failures++; ctx.Err() == nil && retry.Noteworthy(failures) {
				k.Logger.Warn("cannot reach the database; still trying", "error", err)
			}
			retry.Sleep(ctx, backoff.Delay(failures))
			continue
		}
		failures, previous = 0, t.id
		err = t.serve(ctx)
		if ctx.Err() != nil {
			k.leave(ctx, t.id)
			if errors.Is(err, ErrDrainTimeout) {
				return err
			}
			return nil
		}
		k.Logger.Warn("lost the leases; joining again", "cause", err)
	}
	return nil
}

// leave frees the leases at once. If it fails, they expire.
func (k *Keeper) leave(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(store.WithoutLimit(context.WithoutCancel(ctx)), time.Second)
	defer cancel()
	if err := k.Store.Leave(ctx, id); err != nil {
		k.Logger.Debug("could not give up the leases; they will expire", "error", err)
	}
}
