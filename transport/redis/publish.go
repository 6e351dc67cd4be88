package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/surety-tx/surety/internal/wire"
	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/internal/send"
)

var errNoAnswer = errors.New("redis: no answer")

// MaxBatch is the most messages that one Publish should get.
func (t *Transport) MaxBatch() int { return 1000 }

// Publish confirms a message when Redis has added it to its stream. Whether it
// then outlasts a crash depends on the server's appendfsync.
func (t *Transport) Publish(ctx context.Context, batch []transport.Message) []transport.Outcome {
	outcomes := send.NewOutcomes(len(batch))
	pipeline := t.client.Pipeline()
	commands := make([]*redis.StringCmd, len(batch))
	for i, m := range batch {
		args, err := t.encode(m)
		if err != nil {
			outcomes.Set(i, transport.Outcome{Status: transport.Invalid, Err: err})
			continue
		}
		commands[i] = redis.NewStringCmd(ctx, args...)
		_ = pipeline.Process(ctx, commands[i]) // only queues it
	}
	go func() {
		_, err := pipeline.Exec(ctx)
		for i, command := range commands {
			if command != nil {
				outcomes.Set(i, outcomeOf(command, err))
			}
		}
	}()
	return outcomes.Wait(ctx, func() error { return errNoAnswer })
}

// encode sets no MAXLEN, which would drop entries that nobody has read.
func (t *Transport) encode(m transport.Message) ([]any, error) {
	if m.Topic == "" {
		return nil, errors.New("redis: the message has no topic, which names its stream")
	}
	fields, err := wire.Redis.Encode(m)
	if err != nil {
		return nil, err
	}
	args := append(make([]any, 0, 5+2*len(fields)), "xadd", t.prefix+m.Topic, "*")
	for i := range fields {
		args = append(args, &fields[i].Name, &fields[i].Value) // a pointer needs no allocation
	}
	return append(args, wire.RedisPayload, m.Payload), nil
}

// outcomeOf confirms by the entry's id: a command that was never sent may have
// no error of its own.
func outcomeOf(command *redis.StringCmd, pipelineErr error) transport.Outcome {
	if command.Val() != "" {
		return transport.Outcome{Status: transport.Confirmed}
	}
	err := cmp.Or(command.Err(), pipelineErr, errNoAnswer)
	return transport.Outcome{Status: statusOf(err), Err: fmt.Errorf("redis: stream %q: %w", command.Args()[1], err)}
}

func statusOf(err error) transport.Status {
	_, answered := errors.AsType[redis.Error](err)
	switch {
	case !answered, redis.IsLoadingError(err), redis.IsReadOnlyError(err), redis.IsMasterDownError(err),
		redis.IsClusterDownError(err), redis.IsTryAgainError(err), redis.IsNoReplicasError(err),
		redis.IsMaxClientsError(err), redis.HasErrorPrefix(err, "BUSY "), redis.HasErrorPrefix(err, "MISCONF "):
		return transport.Unknown
	case redis.IsOOMError(err):
		return transport.Throttled
	case redis.HasErrorPrefix(err, "WRONGTYPE "):
		return transport.Refused
	}
	return transport.Failed
}
