package core

import "context"

// CommitHook runs in place of a commit. If it does not call commit, the
// transaction is rolled back.
type CommitHook func(ctx context.Context, commit func() error) error

type commitHookKey struct{}

// WithCommitHook sets the hook, or with nil removes it, for the transactions
// that an intercepted DB begins under ctx.
func WithCommitHook(ctx context.Context, hook CommitHook) context.Context {
	return context.WithValue(ctx, commitHookKey{}, hook)
}

// Intercept makes the DB heed [WithCommitHook], for tests. It must not be in use.
func (db *DB[T]) Intercept() {
	if _, done := db.driver.(intercepted[T]); !done && db.driver != nil {
		db.driver = intercepted[T]{db.driver}
	}
}

type intercepted[T any] struct{ Driver[T] }

func (d intercepted[T]) Begin(ctx context.Context) (T, Tx, error) {
	user, tx, err := d.Driver.Begin(ctx)
	if hook, _ := ctx.Value(commitHookKey{}).(CommitHook); hook != nil && err == nil {
		tx = hookedTx{tx, hook}
	}
	return user, tx, err
}

type hookedTx struct {
	Tx
	hook CommitHook
}

func (t hookedTx) Commit(ctx context.Context) error {
	ended := false
	err := t.hook(ctx, func() error {
		ended = true
		return t.Tx.Commit(ctx)
	})
	if !ended {
		_ = t.Rollback(context.WithoutCancel(ctx))
	}
	return err
}
