package store

import (
	"context"
	"time"
)

// defaultConns caps an engine whose pool has no limit of its own.
const defaultConns = 16

// limit caps the connections that an engine's work holds at once. It travels
// in the context, so that it also covers the transactions of handlers and
// steps, and none of the application's.
type limit struct {
	store *Store
	all   chan struct{}
	// users has one slot fewer, so that hung handlers cannot stop the relay.
	users  chan struct{}
	waited func(time.Duration)
}

type limitKey struct{}

// WithLimit caps the connections used under the returned context at conns,
// less one that is kept for renewing leases. Zero means the pool's size.
// waited, if not nil, hears of each wait for a connection.
func (s *Store) WithLimit(ctx context.Context, conns int, waited func(time.Duration)) context.Context {
	if s.invalid != nil {
		return ctx
	}
	if size := s.pool.MaxConns(); conns <= 0 || (size > 0 && size < conns) {
		conns = size
	}
	if conns <= 0 {
		conns = defaultConns
	}
	users := max(1, conns-2)
	if s.dialect.SingleWriter {
		users = 1 // more would only queue, with their timeouts running
	}
	return context.WithValue(ctx, limitKey{}, &limit{
		store:  s,
		all:    make(chan struct{}, max(1, conns-1)),
		users:  make(chan struct{}, users),
		waited: waited,
	})
}

// WithoutLimit lifts the cap. Code that holds a connection runs under it, since
// waiting for a second one could wait for ever.
func WithoutLimit(ctx context.Context) context.Context {
	if ctx.Value(limitKey{}) == nil {
		return ctx
	}
	return context.WithValue(ctx, limitKey{}, nil)
}

// ReserveUserTx waits for a turn among the transactions that run users' code.
// Under the returned context, one at a time begins without that wait.
func (s *Store) ReserveUserTx(ctx context.Context) (reserved context.Context, release func(), err error) {
	l, _ := ctx.Value(limitKey{}).(*limit)
	if l == nil || l.store != s {
		return ctx, func() {}, nil
	}
	if err := l.take(ctx, l.users); err != nil {
		return nil, nil, err
	}
	own := *l
	own.users = make(chan struct{}, 1)
	return context.WithValue(ctx, limitKey{}, &own), func() { <-l.users }, nil
}

func (s *Store) takeSlot(ctx context.Context, user bool) (release func(), err error) {
	l, _ := ctx.Value(limitKey{}).(*limit)
	if l == nil || l.store != s {
		return func() {}, nil
	}
	if !user {
		return func() { <-l.all }, l.take(ctx, l.all)
	}
	if err := l.take(ctx, l.users); err != nil {
		return nil, err
	}
	if err := l.take(ctx, l.all); err != nil {
		<-l.users
		return nil, err
	}
	return func() { <-l.all; <-l.users }, nil
}

func (l *limit) take(ctx context.Context, slots chan struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	if start := time.Now(); l.waited != nil {
		defer func() { l.waited(time.Since(start)) }()
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
