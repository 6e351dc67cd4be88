package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/store"
)

// The headers of commands, replies and signals. Services in other languages
// write them, so they are fixed.
const (
	headerSaga = "surety-saga"
	// headerID is percent-encoded, since not every protocol carries every byte.
	headerID      = "surety-saga-id"
	headerStep    = "surety-step"
	headerUndo    = "surety-compensate"
	headerKey     = "surety-key"
	headerReplyTo = "surety-reply-to"
	headerRefused = "surety-refused"
)

// Command is a step that sends a message through the outbox, and waits up to
// timeout (0 for no limit) for the reply. Replies go to the topic
// "saga.NAME.replies", with the definition's name; subscribe [Receive] to it.
// [Participant.Subscriber] is the other side.
//
// command makes the message, whose key defaults to the saga's id. receive, which
// may be nil, gets the reply's JSON payload, as in [Await]. compensate, which may
// be nil, makes the message that undoes the command. It is sent unless the
// command was refused, and the saga is stuck if no reply to it comes in time.
// With no receive, write Command[any].
func Command[R, S, T any](db *surety.DB[T], name string, timeout time.Duration,
	command func(state S) (surety.Message, error),
	receive func(ctx context.Context, state *S, reply R) error,
	compensate func(state S) (surety.Message, error),
) Step[S] {
	s := local(db, name, func(ctx context.Context, tx T, undo bool, call Call, state *S) error {
		build := command
		headers := map[string]string{headerReplyTo: "saga." + call.Name + ".replies"}
		if undo {
			build = compensate
		}
		m, err := build(*state)
		if err != nil {
			return err
		}
		maps.Copy(headers, m.Headers)
		headers[headerSaga], headers[headerID], headers[headerStep], headers[headerKey] = call.Name, url.PathEscape(call.ID), call.Step, call.Key
		if delete(headers, headerUndo); undo {
			headers[headerUndo] = "true"
		}
		m.Headers, m.Key = headers, cmp.Or(m.Key, call.ID)
		if err = db.Enqueue(ctx, tx, m); errors.Is(err, surety.ErrInvalidMessage) {
			return fmt.Errorf("%w: %w", surety.ErrPermanent, err)
		}
		return err
	})
	s.typ, s.rules.Wait, s.receive, s.hasUndo = executor.Command, timeout, receiver(receive), compensate != nil
	if command == nil {
		s.mistake = errNoAction
	}
	return s
}

// Receive returns the handler that passes replies and signals on to the sagas in
// db, whatever their definition: db.Inbox("sagas", saga.Receive(db)).
//
// A message names its saga and step in the headers surety-saga, surety-saga-id
// and surety-step. One for a saga that has not been started is tried again, and
// one that fits no step is a dead letter.
func Receive[T any](db *surety.DB[T]) surety.Handler[T] {
	return func(ctx context.Context, tx T, m surety.Message) error {
		id, err := url.PathUnescape(m.Headers[headerID])
		if err != nil || id == "" || m.Headers[headerSaga] == "" || m.Headers[headerStep] == "" {
			return fmt.Errorf("%w: a reply or signal needs the headers %s, %s (percent-encoded) and %s", surety.ErrPermanent, headerSaga, headerID, headerStep)
		}
		undo, undoErr := flagHeader(m, headerUndo)
		refused, refusedErr := flagHeader(m, headerRefused)
		if err := cmp.Or(undoErr, refusedErr); err != nil {
			return err
		}
		signal := executor.Signal{Payload: m.Payload}
		if refused {
			var reason string
			if executor.DecodeData(m.Payload, &reason) != nil {
				reason = string(m.Payload)
			}
			signal = executor.Signal{Refusal: cmp.Or(reason, "refused")}
		}
		err = deliver(ctx, db, tx, executor.Key{Kind: kind, Name: m.Headers[headerSaga], ID: id}, m.Headers[headerStep], undo, signal)
		if errors.Is(err, surety.ErrInvalidTxn) {
			return fmt.Errorf("%w: %w", surety.ErrPermanent, err)
		}
		return err
	}
}

// flagHeader is strict, so that a refusal is never taken for a success.
func flagHeader(m surety.Message, name string) (bool, error) {
	value := m.Headers[name]
	if value != "" && value != "true" && value != "false" {
		return false, fmt.Errorf(`%w: header %s is %q: use "true" or "false"`, surety.ErrPermanent, name, store.Clip(value, 40))
	}
	return value == "true", nil
}

// Subscriber returns the service's half of a [Command] step. Subscribe it to the
// topics of the command and of its compensation. It runs action as
// [Participant.Do] does and compensate as [Participant.Undo] does, and enqueues
// the reply with their writes: action's result as JSON, or a refusal if either
// returns [surety.ErrPermanent]. compensate may be nil.
func (p *Participant[T]) Subscriber(action func(ctx context.Context, tx T, m surety.Message) (reply any, err error), compensate surety.Handler[T]) surety.Subscriber {
	s := p.db.Inbox(p.barrier.Name, nil) // the participant's barrier stands in for the inbox's
	if action == nil {
		return s
	}
	s.Handle = func(ctx context.Context, m surety.Message) error {
		key := m.Headers[headerKey]
		if key == "" || m.Headers[headerReplyTo] == "" {
			return fmt.Errorf("%w: the message is no saga's command: it needs the headers %s and %s", surety.ErrPermanent, headerKey, headerReplyTo)
		}
		undo, err := flagHeader(m, headerUndo)
		if err != nil {
			return err
		}
		ctx = surety.WithCorrelationID(ctx, store.Label(m.CorrelationID, store.MaxName))
		if undo {
			// A repeat is answered too: an operator's retry sends it again.
			err = p.barrier.InTx(ctx, key, func(ctx context.Context, tx T, c store.Conn) error {
				err := p.barrier.UndoIn(ctx, c, key, func() error {
					if compensate == nil {
						return fmt.Errorf("%w: participant %q has no compensation", surety.ErrPermanent, p.barrier.Name)
					}
					return compensate(ctx, tx, m)
				})
				if err != nil {
					return err
				}
				return p.reply(ctx, tx, m, false, nil)
			})
		} else {
			err = p.Do(ctx, key, func(ctx context.Context, tx T) error {
				reply, err := action(ctx, tx, m)
				if err != nil {
					return err
				}
				return p.reply(ctx, tx, m, false, reply)
			})
		}
		if !errors.Is(err, surety.ErrPermanent) {
			return err
		}
		// After a crash before this, the command comes again and is refused again.
		return p.db.InTx(ctx, func(ctx context.Context, tx T) error {
			return p.reply(ctx, tx, m, true, store.Clip(err.Error(), store.MaxError))
		})
	}
	return s
}

func (p *Participant[T]) reply(ctx context.Context, tx T, command surety.Message, refused bool, payload any) error {
	headers := map[string]string{}
	for _, name := range []string{headerSaga, headerID, headerStep, headerUndo} {
		if value := command.Headers[name]; value != "" {
			headers[name] = value
		}
	}
	if refused {
		headers[headerRefused] = "true"
	}
	// The key keeps a success ahead of the refusal of a later repeat.
	return p.db.EnqueueJSON(ctx, tx, surety.Message{Topic: command.Headers[headerReplyTo], Key: command.Headers[headerKey], Headers: headers}, payload)
}
