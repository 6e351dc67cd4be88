package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/surety-tx/surety/internal/wire"
	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/internal/pull"
	"github.com/surety-tx/surety/transport/internal/send"
)

const (
	// maxAckPending bounds what all processes of one subscriber hold together.
	maxAckPending = 20_000
	// pullWait is how long one pull stays open. It is short, and Close waits it
	// out, because the server may still serve a pull that nobody listens to. Not
	// waiting would not do: older servers then overlook messages due for redelivery.
	pullWait = 250 * time.Millisecond
)

// Subscribe pulls from the durable consumer SUBSCRIBER__TOPIC, with dots as
// underscores. A new one starts at the oldest message of the stream.
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Stream, error) {
	if sub.Subscriber == "" {
		return nil, errors.New("nats: the subscription needs a subscriber, which names its consumer")
	}
	if err := checkSubject(sub.Topic); err != nil {
		return nil, err
	}
	link, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	var durable jetstream.Consumer
	if err := send.Within(ctx, func() (err error) {
		if durable, err = t.ensureConsumer(ctx, link, sub); err == nil && durable.CachedInfo().NumWaiting > 0 {
			time.Sleep(2 * pullWait) // a pull that is open after this is a living process's
			_, err = durable.Info(ctx)
		}
		return err
	}); err != nil {
		return nil, err
	}

	info := durable.CachedInfo()
	c := &consumer{link: link, durable: durable, topic: sub.Topic, ackWait: info.Config.AckWait, maxBatch: info.Config.MaxRequestBatch}
	if info.NumWaiting == 0 { // else another process is at work, and no order is kept
		c.heritage = heritage{missing: min(info.NumAckPending, maxAckPending), last: info.Delivered.Stream, came: map[uint64]jetstream.Msg{}}
	}
	return pull.Open(c, sub.Prefetch, c.keepEvery()), nil
}

func (t *Transport) ensureConsumer(ctx context.Context, js jetstream.JetStream, sub transport.Subscription) (jetstream.Consumer, error) {
	stream, err := t.ensureStream(ctx, js, sub.Topic)
	if err != nil {
		return nil, err
	}
	name := consumerName(sub.Subscriber, sub.Topic)
	durable, err := js.Consumer(ctx, stream, name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if !t.create {
			return nil, fmt.Errorf("nats: stream %q has no consumer %q: create it, or add create=true to the URL", stream, name)
		}
		durable, err = js.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{
			Durable: name, FilterSubject: sub.Topic, DeliverPolicy: jetstream.DeliverAllPolicy,
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: t.ackWait, MaxAckPending: maxAckPending,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("nats: consumer %q of stream %q: %w", name, stream, err)
	}
	if need := unmetNeed(durable.CachedInfo(), sub.Topic); need != "" {
		return nil, fmt.Errorf("nats: consumer %q of stream %q must have %s: change it", name, stream, need)
	}
	return durable, nil
}

// unmetNeed finds a setting by which someone else's consumer would lose messages.
func unmetNeed(info *jetstream.ConsumerInfo, topic string) string {
	config := info.Config
	switch {
	case config.AckPolicy != jetstream.AckExplicitPolicy:
		return "explicit acknowledgements"
	case config.MaxDeliver > 0 || len(config.BackOff) > 0:
		return "no limit on deliveries and no backoff"
	case config.HeadersOnly:
		return "payloads, not headers only"
	case config.FilterSubject != topic && !slices.Equal(config.FilterSubjects, []string{topic}):
		return fmt.Sprintf("the filter %q", topic)
	}
	return ""
}

type consumer struct {
	link     *link
	durable  jetstream.Consumer
	topic    string
	ackWait  time.Duration
	maxBatch int // the consumer's limit on one request, or 0
	heritage heritage
}

func (c *consumer) keepEvery() time.Duration { return max(c.ackWait/4, time.Millisecond) }

func (c *consumer) Fetch(ctx context.Context, room int, put pull.Put[jetstream.Msg]) error {
	hand := func(msg jetstream.Msg) { put(strconv.FormatUint(sequence(msg), 10), msg, c.decode(msg)) }
	if c.heritage.missing > 0 {
		if err := c.awaitHeritage(ctx); err != nil {
			return c.failure(err) // what came meanwhile must not be handed on
		}
		for _, msg := range c.heritage.sorted() {
			hand(msg)
		}
		c.heritage = heritage{}
		return nil
	}
	return c.failure(c.pull(ctx, room, hand))
}

// errPullLost breaks the stream. The server may have sent messages that nobody
// heard, and only a new stream waits for those before it hands on newer ones.
var errPullLost = errors.New("a pull got no answer in time")

// pull asks once for up to n messages.
func (c *consumer) pull(ctx context.Context, n int, each func(jetstream.Msg)) error {
	began := time.Now()
	batch, err := c.durable.Fetch(c.fit(n), jetstream.FetchMaxWait(pullWait))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		each(msg)
	}
	switch err = batch.Error(); {
	case c.link.isLost():
		return nats.ErrConnectionClosed
	case err == nil && time.Since(began) >= pullWait+time.Second:
		// The client gave up on an answer, as it also does when the consumer is gone.
		_, err = c.durable.Info(ctx)
		return cmp.Or(err, errPullLost)
	}
	return err
}

// fit keeps a request within the consumer's limit.
func (c *consumer) fit(n int) int {
	return min(n, cmp.Or(c.maxBatch, n))
}

func (c *consumer) Ack(ctx context.Context, msgs []jetstream.Msg) error {
	return c.failure(c.each(ctx, msgs, jetstream.Msg.Ack))
}

func (c *consumer) Keep(ctx context.Context, msgs []jetstream.Msg) error {
	return c.failure(c.each(ctx, msgs, jetstream.Msg.InProgress))
}

// Release relies on the server to deliver again in the order of the refusals.
// Messages that wait for a heritage are left to expire, after it.
func (c *consumer) Release(ctx context.Context, msgs []jetstream.Msg) error {
	if err := c.each(ctx, msgs, jetstream.Msg.Nak); err != nil {
		return c.failure(err)
	}
	return c.failure(c.link.Conn().FlushWithContext(ctx))
}

func (c *consumer) each(ctx context.Context, msgs []jetstream.Msg, answer func(jetstream.Msg) error) error {
	for _, msg := range msgs {
		if err := cmp.Or(ctx.Err(), answer(msg)); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("nats: consume subject %q: %w", c.topic, err)
}

func (c *consumer) decode(msg jetstream.Msg) transport.Delivery {
	headers := make([]wire.Header, 0, len(msg.Headers()))
	for name, values := range msg.Headers() {
		for _, value := range values {
			headers = append(headers, wire.Header{Name: name, Value: value})
		}
	}
	native := transport.Message{Topic: c.topic, ID: msg.Headers().Get(jetstream.MsgIDHeader), Payload: msg.Data()}
	m, err := wire.NATS.Decode(native, headers)
	return transport.Delivery{Message: m, Err: err}
}

// sequence is the message's place in its stream. A message that does not say
// ends its fetch with an error.
func sequence(msg jetstream.Msg) uint64 {
	metadata, err := msg.Metadata()
	if err != nil {
		return 0
	}
	return metadata.Sequence.Stream
}
