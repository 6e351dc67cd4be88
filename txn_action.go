package surety

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/store"
)

// TxnAction is an operator's request for the transactions that its filter
// selects. Those whose state does not allow it are passed over; but if the
// filter has a Handle or an ID and nothing could be done, the error says why
// ([ErrTxnNotFound], [ErrTxnState]).
type TxnAction struct {
	Filter TxnFilter
	// All must be set to act with an empty filter, which a variable that was
	// never set would otherwise give.
	All bool
	// By and Reason go into each transaction's log.
	By, Reason string
	// DryRun changes nothing, and counts what would be changed.
	DryRun bool
}

// RetryTxns gives steps that are stuck, or wait to be tried again, new attempts
// at once.
func (s *Store) RetryTxns(ctx context.Context, a TxnAction) (ActionResult, error) {
	return s.actOnTxns(ctx, a, func(t *executor.Txn) error { return t.Retry(a.Reason, a.By) })
}

// AbortTxns makes transactions compensate. It cannot turn back one that is past
// its point of no return, or was decided.
func (s *Store) AbortTxns(ctx context.Context, a TxnAction) (ActionResult, error) {
	return s.actOnTxns(ctx, a, func(t *executor.Txn) error {
		if t.Undoing {
			return fmt.Errorf("%w: %q has already turned back, and is %s", ErrTxnState, t.ID, t.State)
		}
		return t.Abort(cmp.Or(a.Reason, "aborted by an operator"), a.By)
	})
}

// ResolveTxns ends stuck or unattended transactions as [TxnCompleted] or
// [TxnCompensated], and calls nothing: it records that the work was done by
// hand. A TCC or XA transaction can only be resolved the way it was decided.
func (s *Store) ResolveTxns(ctx context.Context, a TxnAction, as TxnState) (ActionResult, error) {
	if as != TxnCompleted && as != TxnCompensated {
		return ActionResult{}, fmt.Errorf("a transaction cannot be resolved as %q: use %s or %s", store.Clip(string(as), 60), TxnCompleted, TxnCompensated)
	}
	attended, err := executor.Attended(ctx, s.inner())
	if err != nil {
		return ActionResult{}, err
	}
	return s.actOnTxns(ctx, a, func(t *executor.Txn) error {
		if t.State != executor.Stuck && !t.Finished() && attended[t.Lane] {
			return fmt.Errorf("%w: %q is %s, and only a stuck or unattended transaction can be resolved: abort it, or let it go on", ErrTxnState, t.ID, t.State)
		}
		return t.Resolve(string(as), a.Reason, a.By)
	})
}

func (s *Store) actOnTxns(ctx context.Context, a TxnAction, change func(*executor.Txn) error) (result ActionResult, err error) {
	if !a.All && a.Filter == (TxnFilter{Page: a.Filter.Page, Limit: a.Filter.Limit}) {
		return result, errEmptyFilter
	}
	page, err := a.Filter.page(defaultTxnPage)
	if err != nil {
		return result, err
	}
	before := page.Before
	one := a.Filter.Handle != "" || a.Filter.ID != ""
	states := []string{page.State}
	if page.State == "" && !one {
		// Only these can change, and each has an index. An action moves a
		// transaction towards the front of the list, so none is met twice.
		states = []string{executor.Compensating, executor.Running, executor.Open, executor.Stuck}
	}
	refusal := fmt.Errorf("%w: none matches", ErrTxnNotFound)
	for _, page.State = range states {
		for page.Before = before; ; {
			rows, err := s.inner().ListTxns(ctx, page)
			if err != nil {
				return result, err
			}
			for _, row := range rows {
				if err = change(executor.Decode(row)); err == nil && !a.DryRun {
					_, err = executor.Update(ctx, s.inner(), nil, row.TxnKey, change)
				}
				if page.Before = row.Seq; errors.Is(err, ErrTxnState) || errors.Is(err, ErrTxnNotFound) {
					refusal = err
				} else if err != nil {
					return result, err
				} else if result.Changed++; result.Changed == a.Filter.Limit {
					return result, nil
				}
			}
			if len(rows) < page.Limit {
				break
			}
		}
	}
	if one && result.Changed == 0 {
		return result, refusal
	}
	return result, nil
}
