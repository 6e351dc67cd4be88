package executor

import (
	"context"
	"slices"
	"time"
)

// Runs reports whether a lane has been registered.
func (e *Executor) Runs(name string) bool {
	lanes, _ := e.registered()
	return slices.ContainsFunc(lanes, func(l *lane) bool { return l.name == name })
}

// CallFirst makes the first phase of a branch of an open transaction, inside
// the hooks and guarded as any other call.
func (e *Executor) CallFirst(ctx context.Context, t *Txn, step int, timeout time.Duration, fn func(context.Context) error) error {
	r := &run{Executor: e}
	_, r.hooks = e.registered()
	call := Call{Step: step, First: true, Attempt: 1, Timeout: timeout}
	_, err := r.guarded(t.context(ctx), t, call, func(ctx context.Context) (DataChange, error) { return nil, fn(ctx) })
	return err
}
