package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/internal/send"
)

var errNoKey = errors.New("a compacted topic takes no message without a key")

// MaxBatch is the most messages that one Publish should get.
func (t *Transport) MaxBatch() int { return 1000 }

// Publish confirms a message when all in-sync replicas have it.
func (t *Transport) Publish(ctx context.Context, batch []transport.Message) []transport.Outcome {
	outcomes := send.NewOutcomes(len(batch))
	records := make([]*kgo.Record, len(batch))
	byTopic := map[string][]int{}
	for i, m := range batch {
		var err error
		if records[i], err = encode(m); err != nil {
			outcomes.Set(i, transport.Outcome{Status: transport.Invalid, Err: err})
			continue
		}
		byTopic[m.Topic] = append(byTopic[m.Topic], i)
	}
	for topic, indexes := range byTopic {
		go t.produce(ctx, topic, indexes, records, outcomes)
	}

	results := outcomes.Wait(ctx, t.trouble.explain)
	for i, result := range results {
		if result.Status != transport.Confirmed {
			t.doubtRules(batch[i].Topic)
		}
	}
	return results
}

// produce sends the records that have the indexes, which share the topic.
func (t *Transport) produce(ctx context.Context, topic string, indexes []int, records []*kgo.Record, outcomes *send.Outcomes) {
	rules, known := t.knownRules(topic)
	client, err := t.producer()
	if err == nil && (!known || rules.stale) {
		rules, err = t.learnRules(ctx, client, topic)
	}
	for _, i := range indexes {
		switch {
		case err != nil:
			outcomes.Set(i, transport.Outcome{Status: statusOf(err), Err: err})
		case rules.needsKey && records[i].Key == nil:
			outcomes.Set(i, t.outcomeOf(topic, errNoKey))
		default:
			client.Produce(ctx, records[i], func(_ *kgo.Record, err error) { outcomes.Set(i, t.outcomeOf(topic, err)) })
		}
	}
}

func (t *Transport) outcomeOf(topic string, err error) transport.Outcome {
	switch {
	case err == nil:
		return transport.Outcome{Status: transport.Confirmed}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return transport.Outcome{Err: fmt.Errorf("%w: %w", t.trouble.explain(), err)}
	case errors.Is(err, kerr.MessageTooLarge):
		err = fmt.Errorf("too large: raise the topic's max.message.bytes, or offload large payloads: %w", err)
	}
	return transport.Outcome{Status: statusOf(err), Err: fmt.Errorf("kafka: topic %q: %w", topic, err)}
}

func statusOf(err error) transport.Status {
	if errors.Is(err, errNoTopic) || errors.Is(err, errNoKey) {
		return transport.Refused
	}
	answer, answered := errors.AsType[*kerr.Error](err)
	if !answered {
		return transport.Unknown
	}
	switch answer.Code {
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code, kerr.InvalidRecord.Code, kerr.InvalidTopicException.Code:
		return transport.Refused
	case kerr.ThrottlingQuotaExceeded.Code:
		return transport.Throttled
	}
	if answer.Retriable {
		return transport.Unknown
	}
	return transport.Failed
}

// trouble remembers why the last connection failed. The client retries in
// silence, so a timeout would otherwise have no reason to show.
type trouble struct{ last atomic.Pointer[error] }

func (t *trouble) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	t.last.Store(&err)
}

func (t *trouble) explain() error {
	if last := t.last.Load(); last != nil && *last != nil {
		return fmt.Errorf("kafka: no answer (%w)", *last)
	}
	return errors.New("kafka: no answer")
}
