package core

import (
	"context"
	"sync"

	"github.com/surety-tx/surety/internal/store"
)

// txScope is a transaction of [DB.InTx], as the code inside it finds it in its context.
type txScope struct {
	store *store.Store
	outer *txScope

	mu    sync.Mutex
	ended bool
	hints []func()
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *txScope {
	scope, _ := ctx.Value(scopeKey{}).(*txScope)
	return scope
}

// end returns the hints that waited for the commit.
func (s *txScope) end() (hints []func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended, s.hints, hints = true, nil, s.hints
	return hints
}

// AfterCommit runs a hint such as [store.Store.Wake] once the transaction of
// [DB.InTx] has committed. In any other transaction it runs at once, and the
// worker that it wakes polls quickly for a while.
func AfterCommit(ctx context.Context, hint func()) {
	if s := scopeOf(ctx); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.ended {
			s.hints = append(s.hints, hint)
			return
		}
	}
	hint()
}

// IsInTx reports whether ctx comes from inside a transaction of the DB that is still open.
func (db *DB[T]) IsInTx(ctx context.Context) bool {
	for s := scopeOf(ctx); s != nil; s = s.outer {
		s.mu.Lock()
		open := !s.ended
		s.mu.Unlock()
		if open && s.store == db.store {
			return true
		}
	}
	return false
}
