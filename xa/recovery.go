package xa

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// sweepsPerLease makes a sweep a second by default.
	sweepsPerLease = 10
	sweepsPerPrune = 30
	sweepTimeout   = time.Minute
	receiptsAtOnce = 500
	// A receipt that is not in the log may be that of another installation with
	// the same source, which has long been done with it after this.
	strayReceiptAge = 30 * 24 * time.Hour
)

// recovery compares one database's prepared branches with the log. The executor
// ends the branches of transactions that have not finished; this is what ends one
// that was prepared after its transaction had, or that came back with a restore.
// It only repeats stored decisions, so every process runs it, with no lease.
type recovery struct {
	config   core.EngineConfig
	database *store.Store
	// sightings counts the sweeps in a row that found each branch.
	sightings map[string]int
}

func (r *recovery) run(ctx context.Context) {
	for sweeps, failures := 1, 0; ctx.Err() == nil; sweeps++ {
		try, cancel := context.WithTimeout(ctx, sweepTimeout)
		err := r.sweep(try)
		if sweeps%sweepsPerPrune == 0 {
			err = errors.Join(err, r.prune(try))
		}
		cancel()
		if err == nil {
			failures = 0
		} else if failures++; ctx.Err() == nil && retry.Noteworthy(failures) {
			r.config.Logger.Warn("cannot recover XA branches; still trying", "dialect", r.database.Dialect(), "error", err)
		}
		retry.Sleep(ctx, r.config.Lease/sweepsPerLease)
	}
}

func (r *recovery) sweep(ctx context.Context) error {
	prefix, err := xidPrefix(ctx, r.config.Store)
	if err != nil {
		return err
	}
	xids, err := r.database.PreparedBranches(ctx, prefix)
	if err != nil {
		if explained := r.database.CheckXA(ctx); explained != nil {
			return explained
		}
		return err
	}
	// A branch that is seen for the first time is most likely its caller's to end.
	var lingering []string
	sightings := make(map[string]int, len(xids))
	for _, xid := range xids {
		if sightings[xid] = r.sightings[xid] + 1; sightings[xid] > 1 {
			lingering = append(lingering, xid)
		}
	}
	r.sightings = sightings
	txns, err := owners(ctx, r.config.Store, lingering)
	if err != nil {
		return err
	}
	for _, xid := range lingering {
		if t := txns[xid]; t != nil {
			err = errors.Join(err, r.settle(ctx, xid, t))
		} else if n := sightings[xid]; n >= sweepsPerPrune && retry.Noteworthy(n) {
			r.config.Logger.Warn("a prepared XA branch has this installation's source and is not in its log, so it is left alone: end it by hand, unless another installation has the same source",
				"dialect", r.database.Dialect(), "xid", store.Clip(xid, store.MaxName))
		}
	}
	return err
}

// settle ends a branch as was decided. It rolls back only after an abort has won
// the row, and makes that abort itself in case no process has the definition.
func (r *recovery) settle(ctx context.Context, xid string, t *executor.Txn) (err error) {
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	if !t.Decided && !t.Undoing {
		if r.config.Store.TxnNow(&t.Txn) < t.Deadline() {
			return nil
		}
		seq := t.Seq
		t, err = executor.Update(ctx, r.config.Store, nil, t.TxnKey, func(t *executor.Txn) error {
			if t.Seq != seq {
				return executor.ErrNotFound
			}
			if t.Decided {
				return nil
			}
			return t.Abort(fmt.Sprintf("timed out after %s", t.Timeout), "")
		})
		if err != nil {
			return err
		}
	}
	if _, err := (prepared{store: r.database}).end(ctx, xid, t.Decided); err != nil {
		return fmt.Errorf("ending a branch of xa %s %q: %w", t.Name, t.ID, err)
	}
	return nil
}

// prune deletes the receipts of transactions that have finished.
func (r *recovery) prune(ctx context.Context) error {
	prefix, err := xidPrefix(ctx, r.config.Store)
	for after := ""; err == nil; {
		var receipts []store.BranchReceipt
		if receipts, err = r.database.BranchReceipts(ctx, prefix, after, receiptsAtOnce); err != nil || len(receipts) == 0 {
			break
		}
		after, err = receipts[len(receipts)-1].XID, r.pruneSome(ctx, receipts)
	}
	return err
}

func (r *recovery) pruneSome(ctx context.Context, receipts []store.BranchReceipt) error {
	xids := make([]string, len(receipts))
	for i, receipt := range receipts {
		xids[i] = receipt.XID
	}
	txns, err := owners(ctx, r.config.Store, xids)
	if err != nil {
		return err
	}
	var spent []string
	for _, receipt := range receipts {
		t := txns[receipt.XID]
		if (t == nil && receipt.Age < strayReceiptAge) || (t != nil && !t.Finished()) {
			continue
		}
		if spent = append(spent, receipt.XID); t != nil && t.Undoing && t.Resolved == "" {
			r.config.Logger.Error("heuristic outcome: an XA branch was committed outside Surety after its transaction had rolled back: undo its writes by hand",
				"name", t.Name, "id", t.ID, "xid", receipt.XID)
		}
	}
	return r.database.DeleteBranchReceipts(ctx, spent)
}
