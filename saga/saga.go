package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/store"
)

// ErrExists means that a saga with the definition's name and the id had been
// started before. Nothing was written, and the caller's transaction can go on.
var ErrExists = errors.New("the saga already exists")

// Result is where a saga stands.
type Result[S any] struct {
	State surety.TxnState
	// Data is as the last step or compensation that succeeded left it.
	Data S
	// Error is why it is stuck, or else why it turned back, or else the failure
	// that it is retrying.
	Error string
}

// Start starts a saga if and only if tx commits. Any engine on the database
// that has registered the definition runs it. The id is up to 200 bytes, and is
// the default correlation id of what its steps enqueue.
func Start[S, T any](ctx context.Context, db *surety.DB[T], tx T, d *Definition[S], id string, state S) error {
	t, err := d.newTxn(id, state)
	if err != nil {
		return err
	}
	inner := (*core.DB[T])(db)
	conn, err := inner.Conn(tx)
	if err != nil {
		return err
	}
	started, err := executor.Start(ctx, inner.Store(), conn, t)
	if err == nil && !started {
		return fmt.Errorf("%w: %s %q", ErrExists, d.name, id)
	}
	return err
}

// Run starts a saga that belongs to no transaction of the caller's, unless it
// exists, and then does what [Wait] does. If ctx ends, the saga goes on.
func Run[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string, state S) (Result[S], error) {
	t, err := d.newTxn(id, state)
	if err = cmp.Or(err, d.usableOn(s)); err != nil {
		return Result[S]{}, err
	}
	return resultOf[S](executor.Run(ctx, (*store.Store)(s), t))
}

// Wait returns once a saga is completed, compensated or stuck. The error is
// about the waiting, not the saga: look at [Result.State].
func Wait[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string) (Result[S], error) {
	if err := d.usableOn(s); err != nil {
		return Result[S]{}, err
	}
	return resultOf[S](executor.Wait(ctx, (*store.Store)(s), d.key(id)))
}

// Get returns where a saga stands now, or [surety.ErrTxnNotFound].
func Get[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string) (Result[S], error) {
	if err := d.usableOn(s); err != nil {
		return Result[S]{}, err
	}
	return resultOf[S](executor.Read(ctx, (*store.Store)(s), d.key(id)))
}

// Inspect returns a saga's steps and its log.
func Inspect[S any](ctx context.Context, s *surety.Store, d *Definition[S], id string) (surety.Txn, error) {
	if err := d.usableOn(s); err != nil {
		return surety.Txn{}, err
	}
	t, err := executor.Read(ctx, (*store.Store)(s), d.key(id))
	if err != nil {
		return surety.Txn{}, err
	}
	return s.Txn(ctx, executor.Handle(t.Seq))
}

// Abort makes a saga compensate, once the calls that it is in have ended. If it
// returns nil, the saga will not complete. It is [surety.ErrTxnState] if the
// saga has completed or is past its point of no return.
func Abort[S any](ctx context.Context, s *surety.Store, d *Definition[S], id, reason string) error {
	if err := d.usableOn(s); err != nil {
		return err
	}
	_, err := executor.Update(ctx, (*store.Store)(s), nil, d.key(id), func(t *executor.Txn) error {
		return t.Abort(cmp.Or(reason, "aborted"), "")
	})
	return err
}

// Signal gives a payload, as JSON, to a saga's [Await] step of that name, if and
// only if tx commits. It is kept if the saga has not reached the step yet. Only
// a step's first signal counts, and one that comes too late is dropped.
//
// The saga must have been started ([surety.ErrTxnNotFound]), and it waits for tx
// to end.
func Signal[S, T any](ctx context.Context, db *surety.DB[T], tx T, d *Definition[S], id, name string, payload any) error {
	if err := d.usable(); err != nil {
		return err
	}
	text, err := executor.EncodeData(payload)
	for _, s := range d.steps {
		if err == nil && s.name == name && s.fits != nil {
			err = s.fits(text)
		}
	}
	if err != nil {
		return fmt.Errorf("%w: the payload of signal %q: %w", surety.ErrInvalidTxn, name, err)
	}
	return deliver(ctx, db, tx, d.key(id), name, false, executor.Signal{Payload: text})
}

func deliver[T any](ctx context.Context, db *surety.DB[T], tx T, key executor.Key, step string, undo bool, signal executor.Signal) error {
	inner := (*core.DB[T])(db)
	conn, err := inner.Conn(tx)
	if err == nil {
		_, err = executor.Update(ctx, inner.Store(), conn, key, func(t *executor.Txn) error { return t.Deliver(step, undo, signal) })
	}
	return err
}

func (d *Definition[S]) usableOn(s *surety.Store) error {
	if s == nil {
		return errors.New("the store is nil: pass db.Store()")
	}
	return d.usable()
}

func (d *Definition[S]) key(id string) executor.Key {
	return executor.Key{Kind: kind, Name: d.name, ID: id}
}

func (d *Definition[S]) newTxn(id string, state S) (*executor.Txn, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	data, err := executor.EncodeData(&state)
	if err != nil {
		return nil, fmt.Errorf("%w: the state of saga %s %q: %w", surety.ErrInvalidTxn, d.name, store.Clip(id, 80), err)
	}
	return &executor.Txn{
		Txn:      store.Txn{TxnKey: d.key(id), Lane: d.lane, Version: d.version, Data: data},
		Progress: executor.Progress{Steps: d.plan, Timeout: d.timeout},
	}, nil
}

func resultOf[S any](t *executor.Txn, err error) (Result[S], error) {
	if err != nil {
		return Result[S]{}, err
	}
	r := Result[S]{State: surety.TxnState(t.State), Error: t.Trouble()}
	if err := executor.DecodeData(t.Data, &r.Data); err != nil {
		return r, fmt.Errorf("saga %s %q is %s, but its state does not decode as %T: %w", t.Name, t.ID, t.State, r.Data, err)
	}
	return r, nil
}
