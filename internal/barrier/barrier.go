// Package barrier is the participant's half of a saga step or a TCC branch. It
// makes an action, and then its undoing or its confirmation, take effect once,
// however often and in whatever order they arrive.
//
// A key has two rows of [store.Barrier]. The mark of the first says who came
// first: the action, its refusal or its undoing. The mark of the second says how
// it ended: undone or confirmed.
package barrier

import (
	"context"
	"errors"
	"fmt"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// Words are a pattern's marks, which are stored and so are fixed, and its errors.
type Words struct {
	Action, Refusal, Undo, Confirm                   string
	ErrUndone, ErrRefused, ErrConfirmed, ErrNoAction error
}

// Barrier guards one participant's keys in its own database. Its functions run
// again, in a new transaction, after a deadlock.
type Barrier[T any] struct {
	DB   *core.DB[T]
	Name string
	Words
}

func (b *Barrier[T]) start(key string) store.Barrier {
	return store.Barrier{Subscriber: b.Name, Source: b.Action, ID: key}
}

func (b *Barrier[T]) end(key string) store.Barrier {
	return store.Barrier{Subscriber: b.Name, Source: b.Words.Undo, ID: key}
}

// InTx runs fn in a transaction for a key.
func (b *Barrier[T]) InTx(ctx context.Context, key string, fn func(context.Context, T, store.Conn) error) error {
	switch {
	case b.DB == nil:
		return fmt.Errorf("participant %q has a nil DB: open the database first", b.Name)
	case key == "":
		return fmt.Errorf("%w: the idempotency key is empty: pass on Call.Key", retry.ErrPermanent)
	}
	err := b.DB.InTxRetrying(ctx, fn)
	if b.DB.Store().IsUnwritable(err) && !errors.Is(err, retry.ErrPermanent) {
		return fmt.Errorf("%w: %w", retry.ErrUnavailable, err)
	}
	return err
}

// Do runs the action, or else repeats the answer that the key has had. A
// refusal is kept, so that a repeat cannot succeed after it was heard of.
func (b *Barrier[T]) Do(ctx context.Context, key string, action func(context.Context, T) error) error {
	var acted bool
	refusal := b.InTx(ctx, key, func(ctx context.Context, tx T, c store.Conn) (err error) {
		if acted, err = b.DB.Store().Claim(ctx, c, b.start(key), b.Action); err != nil {
			return err
		}
		if !acted {
			return b.earlierAnswer(ctx, c, key)
		}
		return action(ctx, tx)
	})
	if !acted || !errors.Is(refusal, retry.ErrPermanent) {
		return refusal
	}
	var kept bool
	err := b.InTx(ctx, key, func(ctx context.Context, _ T, c store.Conn) (err error) {
		if kept, err = b.DB.Store().Claim(ctx, c, b.start(key), b.Refusal); err != nil || kept {
			return err
		}
		return b.earlierAnswer(ctx, c, key)
	})
	if err != nil || !kept {
		return err
	}
	return refusal
}

func (b *Barrier[T]) earlierAnswer(ctx context.Context, c store.Conn, key string) error {
	first, _, err := b.DB.Store().Mark(ctx, c, b.start(key))
	if err != nil {
		return err
	}
	last, _, err := b.DB.Store().Mark(ctx, c, b.end(key))
	switch {
	case err != nil:
		return err
	case last == b.Words.Undo:
		return b.ErrUndone
	case first == b.Refusal:
		return b.ErrRefused
	}
	return nil
}

// Undo runs undo if the action took effect and has not ended, and bars the
// action if it has not come.
func (b *Barrier[T]) Undo(ctx context.Context, key string, undo func(context.Context, T) error) error {
	return b.InTx(ctx, key, func(ctx context.Context, tx T, c store.Conn) error {
		return b.UndoIn(ctx, c, key, func() error { return undo(ctx, tx) })
	})
}

// UndoIn is Undo in a transaction of [Barrier.InTx].
func (b *Barrier[T]) UndoIn(ctx context.Context, c store.Conn, key string, undo func() error) error {
	// Taking the action's row waits for an action under way, and bars a later one.
	noAction, err := b.DB.Store().Claim(ctx, c, b.start(key), b.Words.Undo)
	if err != nil {
		return err
	}
	if first, err := b.finish(ctx, c, key, b.Words.Undo, b.ErrConfirmed); err != nil || noAction || !first {
		return err
	}
	if mark, _, err := b.DB.Store().Mark(ctx, c, b.start(key)); err != nil || mark != b.Action {
		return err
	}
	return undo()
}

// Confirm runs confirm if the action took effect and has not ended.
func (b *Barrier[T]) Confirm(ctx context.Context, key string, confirm func(context.Context, T) error) error {
	return b.InTx(ctx, key, func(ctx context.Context, tx T, c store.Conn) error {
		// A row never changes once it is there, so only a refusal can be out of
		// date, and that leaves nothing behind.
		switch mark, _, err := b.DB.Store().Mark(ctx, c, b.start(key)); {
		case err != nil:
			return err
		case mark == b.Words.Undo:
			return b.ErrUndone
		case mark != b.Action:
			return b.ErrNoAction
		}
		if first, err := b.finish(ctx, c, key, b.Words.Confirm, b.ErrUndone); err != nil || !first {
			return err
		}
		return confirm(ctx, tx)
	})
}

// finish claims the key's end, and is otherwise if it has ended the other way.
func (b *Barrier[T]) finish(ctx context.Context, c store.Conn, key, as string, otherwise error) (first bool, err error) {
	if first, err = b.DB.Store().Claim(ctx, c, b.end(key), as); err != nil || first {
		return first, err
	}
	mark, _, err := b.DB.Store().Mark(ctx, c, b.end(key))
	if err == nil && mark != as {
		return false, otherwise
	}
	return false, err
}
