package surety

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
)

// Handler applies a message in a transaction. What it writes and enqueues in tx
// commits together with the record that the message was handled. It may run
// again if that does not commit, so it must have no other effect.
type Handler[T any] func(ctx context.Context, tx T, m Message) error

// Inbox returns a subscriber whose handler takes effect once for each source and
// id, however often and however concurrently the message arrives, for as long
// as the inbox retains it.
func (db *DB[T]) Inbox(name string, handler Handler[T]) Subscriber {
	if handler == nil {
		return Subscriber{Name: name, txIn: db.core().Store()}
	}
	return Subscriber{Name: name, txIn: db.core().Store(), Handle: func(ctx context.Context, m Message) error {
		barrier, err := inboxBarrier(name, m)
		if err != nil {
			return err
		}
		lost, err := db.apply(ctx, barrier, handler, m)
		if lost {
			// The database may be back already, so that nothing else would show
			// that this failure is not the message's.
			_, err = db.apply(ctx, barrier, handler, m)
		}
		return err
	}}
}

// apply runs the handler behind the barrier. lost says that the connection or
// the commit failed, and not the handler.
func (db *DB[T]) apply(ctx context.Context, barrier store.Barrier, handler Handler[T], m Message) (lost bool, err error) {
	s := db.core().Store()
	err = db.core().InTxRetrying(inherit(ctx, m), func(ctx context.Context, tx T, c store.Conn) error {
		first, err := s.Claim(ctx, c, barrier, "")
		if err != nil {
			return &core.StoreError{Err: err}
		}
		if first {
			err = handler(ctx, tx, m)
		}
		lost = err == nil || (!errors.Is(err, ErrPermanent) && ctx.Err() == nil && !s.Answers(ctx, c))
		return err
	})
	if errors.Is(err, core.ErrTxEnded) {
		// A retry could find the barrier, and hide that only a part was done.
		return false, fmt.Errorf("%w: %w", ErrPermanent, err)
	}
	return lost && err != nil && ctx.Err() == nil, err
}

// Claim is the inbox for a transaction of the caller's own. It records in tx
// that the subscriber has handled m's Source and ID, and reports whether that is
// the first time. Call it before any other write; on false, do nothing more. If
// another transaction is handling the same message, it waits for that one.
func (db *DB[T]) Claim(ctx context.Context, tx T, subscriber string, m Message) (first bool, err error) {
	barrier, err := inboxBarrier(subscriber, m)
	if err != nil {
		return false, err
	}
	conn, err := db.core().Conn(tx)
	if err != nil {
		return false, err
	}
	return db.core().Store().Claim(ctx, conn, barrier, "")
}

// InboxCall returns a subscriber for work that calls out, to a payment gateway
// say. call runs with no transaction open. It may run more than once, always
// with the same idempotency key, which the other side must honour. commit then
// stores the result, and takes effect once, as an [DB.Inbox] handler does.
func InboxCall[T, R any](db *DB[T], name string,
	call func(ctx context.Context, idempotencyKey string, m Message) (R, error),
	commit func(ctx context.Context, tx T, m Message, result R) error,
) Subscriber {
	if call == nil || commit == nil {
		return Subscriber{Name: name}
	}
	return Subscriber{Name: name, Handle: func(ctx context.Context, m Message) error {
		barrier, err := inboxBarrier(name, m)
		if err != nil {
			return err
		}
		// This look only saves a call. The key and the barrier make a repeat safe.
		_, done, err := db.core().Store().Mark(ctx, nil, barrier)
		if err != nil {
			return &core.StoreError{Err: err}
		}
		if done {
			return nil
		}
		key := sha256.Sum256(fmt.Appendf(nil, "%d:%s%d:%s%s", len(name), name, len(m.Source), m.Source, m.ID))
		result, err := call(inherit(ctx, m), hex.EncodeToString(key[:16]), m)
		if err != nil {
			return err
		}
		return db.Inbox(name, func(ctx context.Context, tx T, m Message) error { return commit(ctx, tx, m, result) }).Handle(ctx, m)
	}}
}

func inboxBarrier(subscriber string, m Message) (store.Barrier, error) {
	if subscriber == "" || m.ID == "" {
		return store.Barrier{}, fmt.Errorf("%w: the inbox needs a subscriber's name and a message's ID to recognise a repeat", ErrInvalidMessage)
	}
	return store.Barrier{Subscriber: subscriber, Source: m.Source, ID: m.ID}, nil
}

// inherit passes a message's correlation id on to what its handler starts.
func inherit(ctx context.Context, m Message) context.Context {
	if m.CorrelationID == "" {
		return ctx
	}
	return core.WithCorrelationID(ctx, store.Label(m.CorrelationID, store.MaxName))
}
