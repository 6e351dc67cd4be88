package surety

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/suggest"
)

// Errors of sagas, TCC and XA transactions, to match with [errors.Is].
var (
	// ErrTxnNotFound means that a transaction has not been started, or has been deleted.
	ErrTxnNotFound = executor.ErrNotFound
	// ErrTxnState means that it is too late, or too early, for what was asked.
	ErrTxnState = executor.ErrState
	// ErrInvalidTxn means that an id, state or signal breaks a limit or does not
	// fit. Nothing was written, and the caller's transaction can go on.
	ErrInvalidTxn = executor.ErrInvalid
)

// TxnState is where a saga, TCC or XA transaction stands.
type TxnState string

// The states. Completed and compensated are final.
const (
	// TxnOpen is a TCC or XA transaction that is not decided yet.
	TxnOpen         TxnState = "open"
	TxnRunning      TxnState = "running"
	TxnCompensating TxnState = "compensating"
	// TxnStuck needs an operator, or a service to be repaired.
	TxnStuck       TxnState = "stuck"
	TxnCompleted   TxnState = "completed"
	TxnCompensated TxnState = "compensated"
)

// Txn is a saga, TCC or XA transaction, as an operator sees it.
type Txn struct {
	// Handle tells it from others with its ID.
	Handle string `json:"handle"`
	// Kind is "saga", "tcc" or "xa". Kind, Name and ID identify it.
	Kind          string   `json:"kind"`
	Name          string   `json:"name"`
	ID            string   `json:"id"`
	Version       int      `json:"version"`
	CorrelationID string   `json:"correlation_id"`
	State         TxnState `json:"state"`
	// Error is why it is stuck, or else why it turned back, or else the failure
	// that it is retrying.
	Error string `json:"error,omitempty"`
	// Unattended means that it has not finished and that no live process has
	// its definition, in its version.
	Unattended bool      `json:"unattended,omitempty"`
	StartedAt  time.Time `json:"started_at"`
	UpdatedAt  time.Time `json:"updated_at"`
	// Deadline is when it times out, or zero.
	Deadline time.Time `json:"deadline,omitzero"`
	Steps    []TxnStep `json:"steps"`

	// Data, which is a saga's state, and Log are filled in by [Store.Txn] only.
	Data json.RawMessage `json:"data,omitempty"`
	Log  []TxnEvent      `json:"log,omitempty"`
}

// TxnStep is a step or a branch.
type TxnStep struct {
	Name string `json:"name"`
	// Type is "local", "remote", "sleep", "await" or "command".
	Type string `json:"type"`
	// After names the steps that come just before it.
	After           []string `json:"after,omitempty"`
	HasCompensation bool     `json:"has_compensation,omitempty"`
	PointOfNoReturn bool     `json:"point_of_no_return,omitempty"`
	// State is "pending", "running", "waiting", "retrying", "done", "failed",
	// "compensating", "compensated" or "stuck".
	State string `json:"state"`
	// Attempts counts the failures of its action, or else of its compensation.
	Attempts int    `json:"attempts,omitempty"`
	Error    string `json:"error,omitempty"`
	// DueAt is when it is tried again or its wait ends, or zero.
	DueAt time.Time `json:"due_at,omitzero"`
}

// TxnEvent is a line of a transaction's log.
type TxnEvent struct {
	At    time.Time `json:"at"`
	Event string    `json:"event"`
	// Step is empty for an event of the whole transaction.
	Step   string `json:"step,omitempty"`
	Detail string `json:"detail,omitempty"`
	// By is who asked for it, if an operator did.
	By string `json:"by,omitempty"`
}

// TxnFilter selects transactions. A zero field selects all.
type TxnFilter struct {
	Handle                        string
	Kind, Name, ID, CorrelationID string
	// Search matches the ID or the correlation id.
	Search string
	State  TxnState

	// Page is the Next of the previous page.
	Page string
	// Limit is at most 1,000 for a list, where it defaults to 100. An action has
	// no limit by default.
	Limit int
}

// TxnPage is a part of a list.
type TxnPage struct {
	Txns []Txn `json:"transactions"`
	// Next continues the list, and is empty at its end.
	Next string `json:"next,omitempty"`
}

const (
	defaultTxnPage = 100
	maxTxnPage     = 1000
)

func (f TxnFilter) page(limit int) (store.TxnFilter, error) {
	states := []string{executor.Open, executor.Running, executor.Compensating, executor.Stuck, executor.Completed, executor.Compensated}
	if state := string(f.State); state != "" && !slices.Contains(states, state) {
		return store.TxnFilter{}, fmt.Errorf("%w: %q is not a transaction's state: %s", ErrInvalidFilter, store.Clip(state, 60), suggest.Hint(state, states))
	}
	if f.Limit < 0 || limit > maxTxnPage {
		return store.TxnFilter{}, fmt.Errorf("%w: a limit of %d is out of range: list 1 to %d transactions at a time", ErrInvalidFilter, f.Limit, maxTxnPage)
	}
	seq, err := parseTxnHandle(f.Handle)
	before, pageErr := parseTxnHandle(f.Page)
	return store.TxnFilter{
		Seq: seq, Kind: f.Kind, Name: f.Name, ID: f.ID, CorrelationID: f.CorrelationID, State: string(f.State),
		Any: f.Search, Before: before, Limit: limit,
	}, cmp.Or(err, pageErr)
}

func parseTxnHandle(handle string) (int64, error) {
	seq, ok := executor.ParseHandle(handle)
	if !ok && handle != "" {
		return 0, fmt.Errorf("%w: %q is not a transaction's handle, such as t12: take one from a list", ErrInvalidFilter, store.Clip(handle, 60))
	}
	return seq, nil
}

// Txns lists transactions, newest first.
func (s *Store) Txns(ctx context.Context, filter TxnFilter) (TxnPage, error) {
	limit := cmp.Or(filter.Limit, defaultTxnPage)
	query, err := filter.page(limit)
	if err != nil {
		return TxnPage{}, err
	}
	query.Limit++
	rows, err := s.inner().ListTxns(ctx, query)
	if err != nil {
		return TxnPage{}, err
	}
	attended, err := executor.Attended(ctx, s.inner())
	if err != nil {
		return TxnPage{}, err
	}
	page := TxnPage{Txns: make([]Txn, min(len(rows), limit))}
	for i := range page.Txns {
		page.Txns[i] = publicTxn(executor.Decode(rows[i]), attended)
	}
	if len(rows) > limit {
		page.Next = page.Txns[limit-1].Handle
	}
	return page, nil
}

// Txn returns the transaction with a handle, with its data and its log.
func (s *Store) Txn(ctx context.Context, handle string) (Txn, error) {
	seq, err := parseTxnHandle(handle)
	if err != nil {
		return Txn{}, err
	}
	rows, err := s.inner().ListTxns(ctx, store.TxnFilter{Seq: cmp.Or(seq, -1), Limit: 1, WithData: true})
	if err != nil {
		return Txn{}, err
	}
	if len(rows) == 0 {
		return Txn{}, fmt.Errorf("%w: none has the handle %q", ErrTxnNotFound, handle)
	}
	attended, err := executor.Attended(ctx, s.inner())
	if err != nil {
		return Txn{}, err
	}
	inner := executor.Decode(rows[0])
	t := publicTxn(inner, attended)
	if t.Data = inner.Data; len(t.Data) > 0 && !json.Valid(t.Data) {
		t.Data, _ = json.Marshal(string(inner.Data)) // damaged, and still worth seeing
	}
	log, err := executor.Log(ctx, s.inner(), inner)
	for _, e := range log {
		t.Log = append(t.Log, TxnEvent{At: store.Time(e.At), Event: e.Event, Step: e.Step, Detail: e.Detail, By: e.By})
	}
	return t, err
}

func publicTxn(t *executor.Txn, attended map[string]bool) Txn {
	steps := make([]TxnStep, len(t.Steps))
	for i, s := range t.Steps {
		steps[i] = TxnStep{
			Name: s.Name, Type: string(s.Type), HasCompensation: s.Undo, PointOfNoReturn: s.Pivot,
			State: s.Status(), Attempts: s.Attempts, Error: s.Error,
		}
		if !t.Finished() && !s.Over {
			steps[i].DueAt = timeOrZero(cmp.Or(s.Due, s.Until))
		}
		for _, j := range s.After {
			steps[i].After = append(steps[i].After, t.Steps[j].Name)
		}
	}
	return Txn{
		Handle: executor.Handle(t.Seq), Kind: t.Kind, Name: t.Name, ID: t.ID, Version: t.Version, CorrelationID: t.CorrelationID,
		State: TxnState(t.State), Error: t.Trouble(), Unattended: !t.Finished() && !attended[t.Lane],
		StartedAt: store.Time(t.CreatedAt), UpdatedAt: store.Time(t.UpdatedAt), Deadline: timeOrZero(t.Deadline()), Steps: steps,
	}
}
