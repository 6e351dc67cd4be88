package saga

import (
	"context"
	"fmt"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/barrier"
	"github.com/surety-tx/surety/internal/core"
)

// ErrCompensated refuses an action that arrives after its compensation. It is a
// [surety.ErrPermanent].
var ErrCompensated = fmt.Errorf("%w: the step has been compensated", surety.ErrPermanent)

// Participant is the service's half of a remote step. For one key, however
// often and in whatever order they arrive, the action takes effect at most once,
// and the compensation once if the action did and never if it did not.
type Participant[T any] struct {
	db      *surety.DB[T]
	barrier barrier.Barrier[T]
}

// NewParticipant returns the participant in the service's own database. Its
// name keeps apart two that get the same key; it is stored, so keep it.
func NewParticipant[T any](db *surety.DB[T], name string) *Participant[T] {
	return &Participant[T]{db, barrier.Barrier[T]{DB: (*core.DB[T])(db), Name: name, Words: barrier.Words{
		Action: "saga action", Refusal: "saga refusal", Undo: "saga compensation",
		ErrUndone: ErrCompensated, ErrRefused: fmt.Errorf("%w: the step was refused before", surety.ErrPermanent),
	}}}
}

// Do runs action in a transaction, unless the key's action has been done (it
// returns nil then), refused or compensated ([ErrCompensated]). If action
// returns [surety.ErrPermanent], its writes are rolled back and the refusal is
// kept, so that a repeat cannot succeed after the saga has heard of it.
//
// After a deadlock, action runs again in a new transaction.
func (p *Participant[T]) Do(ctx context.Context, key string, action func(ctx context.Context, tx T) error) error {
	return p.barrier.Do(ctx, key, action)
}

// Undo runs compensate in a transaction if the key's action took effect and has
// not been compensated. In any case the action cannot take effect afterwards.
//
// After a deadlock, compensate runs again in a new transaction.
func (p *Participant[T]) Undo(ctx context.Context, key string, compensate func(ctx context.Context, tx T) error) error {
	return p.barrier.Undo(ctx, key, compensate)
}
