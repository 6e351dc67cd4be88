package saga

import (
	"context"
	"errors"
	"fmt"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
)

// ErrCompensated refuses an action that arrives after its compensation. It is a
// [surety.ErrPermanent].
var ErrCompensated = fmt.Errorf("%w: the step has been compensated", surety.ErrPermanent)

var errRefusedBefore = fmt.Errorf("%w: the step was refused before", surety.ErrPermanent)

// Participant is the service's half of a remote step. For one key, however
// often and in whatever order they arrive, the action takes effect at most once,
// and the compensation once if the action did and never if it did not.
type Participant[T any] struct {
	db   *surety.DB[T]
	name string
}

// NewParticipant returns the participant in the service's own database. Its
// name keeps apart two that get the same key; it is stored, so keep it.
func NewParticipant[T any](db *surety.DB[T], name string) *Participant[T] {
	return &Participant[T]{db: db, name: name}
}

// A key has a barrier row for its action, whose mark says who came first, and
// one for its compensation.
const (
	markAction       = "saga action"
	markCompensation = "saga compensation"
	markRefusal      = "saga refusal"
)

func (p *Participant[T]) barrier(of, key string) store.Barrier {
	return store.Barrier{Subscriber: p.name, Source: of, ID: key}
}

func (p *Participant[T]) inTx(ctx context.Context, key string, fn func(context.Context, T, *store.Store, store.Conn) error) error {
	if key == "" {
		return fmt.Errorf("%w: the idempotency key is empty: pass on the step's Call.Key", surety.ErrPermanent)
	}
	db := (*core.DB[T])(p.db)
	return db.InTxRetrying(ctx, func(ctx context.Context, tx T, c store.Conn) error { return fn(ctx, tx, db.Store(), c) })
}

// Do runs action in a transaction, unless the key's action has been done (it
// returns nil then), refused or compensated ([ErrCompensated]). If action
// returns [surety.ErrPermanent], its writes are rolled back and the refusal is
// kept, so that a repeat cannot succeed after the saga has heard of it.
//
// After a deadlock, action runs again in a new transaction.
func (p *Participant[T]) Do(ctx context.Context, key string, action func(ctx context.Context, tx T) error) error {
	var acted bool
	refusal := p.inTx(ctx, key, func(ctx context.Context, tx T, s *store.Store, c store.Conn) (err error) {
		if acted, err = s.Claim(ctx, c, p.barrier(markAction, key), markAction); err != nil {
			return err
		}
		if !acted {
			return p.earlierAnswer(ctx, s, c, key)
		}
		return action(ctx, tx)
	})
	if !acted || !errors.Is(refusal, surety.ErrPermanent) {
		return refusal
	}
	var kept bool
	err := p.inTx(ctx, key, func(ctx context.Context, _ T, s *store.Store, c store.Conn) (err error) {
		if kept, err = s.Claim(ctx, c, p.barrier(markAction, key), markRefusal); err != nil || kept {
			return err
		}
		return p.earlierAnswer(ctx, s, c, key)
	})
	if err != nil || !kept {
		return err
	}
	return refusal
}

func (p *Participant[T]) earlierAnswer(ctx context.Context, s *store.Store, c store.Conn, key string) error {
	mark, _, err := s.Mark(ctx, c, p.barrier(markAction, key))
	if err != nil {
		return err
	}
	_, compensated, err := s.Mark(ctx, c, p.barrier(markCompensation, key))
	switch {
	case err != nil:
		return err
	case compensated:
		return ErrCompensated
	case mark == markRefusal:
		return errRefusedBefore
	}
	return nil
}

// Undo runs compensate in a transaction if the key's action took effect and has
// not been compensated. In any case the action cannot take effect afterwards.
//
// After a deadlock, compensate runs again in a new transaction.
func (p *Participant[T]) Undo(ctx context.Context, key string, compensate func(ctx context.Context, tx T) error) error {
	return p.inTx(ctx, key, func(ctx context.Context, tx T, s *store.Store, c store.Conn) error {
		return p.undo(ctx, s, c, key, func() error { return compensate(ctx, tx) })
	})
}

func (p *Participant[T]) undo(ctx context.Context, s *store.Store, c store.Conn, key string, compensate func() error) error {
	// Taking the action's row waits for an action under way, and bars a later one.
	noAction, err := s.Claim(ctx, c, p.barrier(markAction, key), markCompensation)
	if err != nil {
		return err
	}
	first, err := s.Claim(ctx, c, p.barrier(markCompensation, key), markCompensation)
	if err != nil || noAction || !first {
		return err
	}
	if mark, _, err := s.Mark(ctx, c, p.barrier(markAction, key)); err != nil || mark != markAction {
		return err
	}
	return compensate()
}
