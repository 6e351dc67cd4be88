package saga

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// Step is a step of a saga whose state has the type S, or a group of steps. Its
// methods return a changed copy. A mistake in it is reported by [Register].
type Step[S any] struct {
	name     string
	typ      executor.StepType
	rules    executor.Rules
	pivot    bool
	writes   []string
	mistake  error
	children []Step[S]
	group    group

	// A step has those of these that its type needs.
	action, undo func(ctx context.Context, call Call, state *S) error
	receive      func(ctx context.Context, state *S, payload []byte) error
	fits         func(payload []byte) error
	inTx         func(ctx context.Context, undo bool, body txBody[S]) error
	store        *store.Store
	hasUndo      bool
}

// txBody runs in a local step's transaction, to which fn is bound.
type txBody[S any] func(ctx context.Context, c store.Conn, fn func(context.Context, Call, *S) error) error

type group int

const (
	single group = iota
	sequence
	parallel
)

// Call tells a remote step what it is being called for.
type Call struct {
	// Key is the idempotency key to pass to the service: 32 hexadecimal digits,
	// the same for every attempt of one step of one saga and for its
	// compensation, and different for any other.
	Key string
	// Name is the definition's name, ID the saga's, and Step the step's name.
	Name, ID, Step string
	// Attempt counts from 1.
	Attempt int
}

var errNoAction = errors.New("it has no action: give it a function")

// Local is a step in the saga's own database. Its writes, the messages that it
// enqueues and the saga's progress commit together, so it takes effect once.
// The same holds for compensate, which may be nil.
func Local[S, T any](db *surety.DB[T], name string, action, compensate func(ctx context.Context, tx T, state *S) error) Step[S] {
	s := local(db, name, func(ctx context.Context, tx T, undo bool, _ Call, state *S) error {
		if undo {
			return compensate(ctx, tx, state)
		}
		return action(ctx, tx, state)
	})
	if s.typ, s.hasUndo = executor.Local, compensate != nil; action == nil {
		s.mistake = errNoAction
	}
	return s
}

func local[S, T any](db *surety.DB[T], name string, fn func(ctx context.Context, tx T, undo bool, call Call, state *S) error) Step[S] {
	if db == nil {
		return Step[S]{name: name, mistake: errors.New("its DB is nil: open the database before defining the saga")}
	}
	inner := (*core.DB[T])(db)
	return Step[S]{name: name, store: inner.Store(), inTx: func(ctx context.Context, undo bool, body txBody[S]) error {
		return inner.InTx(ctx, func(ctx context.Context, tx T, c store.Conn) error {
			return body(ctx, c, func(ctx context.Context, call Call, state *S) error { return fn(ctx, tx, undo, call, state) })
		})
	}}
}

// Remote is a step outside the saga's database. Either function may be called
// more than once, and compensate, which may be nil, also when the action failed
// without saying whether it had its effect. [Call.Key] lets the service tell.
func Remote[S any](name string, action, compensate func(ctx context.Context, call Call, state *S) error) Step[S] {
	s := Step[S]{name: name, typ: executor.Remote, action: action, undo: compensate, hasUndo: compensate != nil}
	if action == nil {
		s.mistake = errNoAction
	}
	return s
}

// Sleep is a step that lets time pass, by the database's clock.
func Sleep[S any](name string, d time.Duration) Step[S] {
	return Step[S]{name: name, typ: executor.Sleep, rules: executor.Rules{Wait: d}}
}

// Await is a step that waits for the [Signal] of its name. If none comes within
// timeout (0 for no limit), the saga compensates.
//
// receive, which may be nil, gets the signal's JSON payload as a P, to note in
// the state or to refuse. It may run more than once. A signal that is no P is
// refused by [Signal], and logged and dropped if it comes as a message. With no
// receive, write Await[S, any].
func Await[S, P any](name string, timeout time.Duration, receive func(ctx context.Context, state *S, payload P) error) Step[S] {
	s := Step[S]{name: name, typ: executor.Await, rules: executor.Rules{Wait: timeout}, receive: receiver(receive)}
	s.fits = func(payload []byte) error { return executor.DecodeData(payload, new(P)) }
	return s
}

func receiver[S, P any](receive func(context.Context, *S, P) error) func(context.Context, *S, []byte) error {
	return func(ctx context.Context, state *S, text []byte) error {
		if receive == nil {
			return nil
		}
		var payload P
		if len(text) > 0 {
			if err := executor.DecodeData(json.RawMessage(text), &payload); err != nil {
				return fmt.Errorf("%w: its payload is no %T: %w", executor.ErrBadSignal, payload, err)
			}
		}
		return receive(ctx, state, payload)
	}
}

// Parallel runs its branches at the same time, and is done when all are. If one
// fails, the others end the calls that they are in, and all are compensated.
//
// A step inside it may change only the fields that it names with [Step.Writes],
// and no two branches may name the same one, so they cannot conflict.
func Parallel[S any](branches ...Step[S]) Step[S] {
	return Step[S]{group: parallel, children: slices.Clone(branches)}
}

// Sequence makes several steps one branch of [Parallel].
func Sequence[S any](steps ...Step[S]) Step[S] {
	return Step[S]{group: sequence, children: slices.Clone(steps)}
}

// Retry sets the policy of the step's action and compensation. Its zero fields
// take the engine's.
func (s Step[S]) Retry(policy surety.RetryPolicy) Step[S] {
	s.rules.Retry = retry.Policy(policy)
	return s
}

// Timeout bounds each call of the step's action and compensation. The default
// is 30 seconds.
func (s Step[S]) Timeout(d time.Duration) Step[S] {
	s.rules.Timeout = d
	return s
}

// Writes names the fields of the state, as in Go, that a step inside [Parallel]
// may change. If it changes another, it fails.
func (s Step[S]) Writes(fields ...string) Step[S] {
	s.writes = slices.Concat(s.writes, fields)
	return s
}

// PointOfNoReturn makes the step's success final. After it the saga cannot be
// aborted or time out, and a step that fails is tried until it succeeds; the
// saga shows as stuck once that step has refused or run out of attempts.
//
// If the step itself has no compensation, the same holds while its outcome is
// unknown. Only its refusal turns the saga back then.
func (s Step[S]) PointOfNoReturn() Step[S] {
	s.pivot = true
	return s
}
