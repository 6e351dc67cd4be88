package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/surety-tx/surety/bench/internal/tally"
	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/kafka"
	"github.com/surety-tx/surety/transport/rabbitmq"
)

// A bare client has the relay's settings: one message in flight for each key,
// and the same headers. The broker's own count checks both.

type broker interface {
	transport.Transport
	transport.Batcher
}

// confirmed tallies what a broker confirms.
type confirmed struct {
	broker
	all *tally.Tally
}

func (c confirmed) Publish(ctx context.Context, batch []transport.Message) []transport.Outcome {
	outcomes := c.broker.Publish(ctx, batch)
	for i, outcome := range outcomes {
		if outcome.Status == transport.Confirmed {
			c.all.Receive(batch[i].Payload)
		}
	}
	return outcomes
}

func (d drain) toBroker(ctx context.Context, t *trial, b broker) error {
	all := tally.New(t.scaled(d.count), d.keys)
	return d.to(ctx, t, confirmed{b, all}, all.Wait)
}

// attributes are the CloudEvents attributes that the relay would send.
func attributes(n int, now time.Time) [7][2]string {
	return [...][2]string{
		{"specversion", "1.0"}, {"id", fmt.Sprintf("%036d", n)}, {"source", "surety-benchmark"}, {"type", topic}, {"subject", topic},
		{"time", now.UTC().Format(time.RFC3339Nano)}, {"partitionkey", keyOf(n)},
	}
}

func expectStored(got, want int, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("the broker has %d messages, and should have %d", got, want)
	}
	return err
}

// withQueue runs publish beside a durable queue, which must then hold count messages.
func withQueue(t *trial, count int, publish func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(t.Servers["rabbitmq"].URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := channel.QueueDeclare(topic, true, false, false, false, nil); err != nil {
		return err
	}
	if err := errors.Join(channel.QueueBind(topic, topic, "amq.topic", false, nil), channel.Confirm(false)); err != nil {
		return err
	}
	published := publish(channel)
	stored, err := channel.QueueDelete(topic, false, false, false)
	return errors.Join(published, expectStored(stored, count, err))
}

func drainToRabbitMQ(d drain) runner {
	return func(ctx context.Context, t *trial) error {
		to, err := rabbitmq.New(t.Servers["rabbitmq"].URL, rabbitmq.Options{})
		if err != nil {
			return err
		}
		defer to.Close()
		return withQueue(t, t.scaled(d.count), func(*amqp.Channel) error { return d.toBroker(ctx, t, to) })
	}
}

func bareRabbitMQ(count int) runner {
	return func(ctx context.Context, t *trial) error {
		t.database = ""
		count := t.scaled(count)
		return withQueue(t, count, func(channel *amqp.Channel) error {
			return t.measure(ctx, count, func() (err error) {
				var flying [keys]*amqp.DeferredConfirmation
				for n := 0; n < count+keys && err == nil; n++ {
					if last := flying[n%keys]; last != nil && !last.Wait() {
						return errors.New("RabbitMQ rejected a message")
					}
					if n < count {
						flying[n%keys], err = channel.PublishWithDeferredConfirmWithContext(ctx, "amq.topic", topic, true, false, publishing(n))
					}
				}
				return err
			})
		})
	}
}

func publishing(n int) amqp.Publishing {
	p := amqp.Publishing{DeliveryMode: amqp.Persistent, Type: topic, ContentType: "application/json", Timestamp: time.Now(), Body: tally.Payload(n), Headers: amqp.Table{}}
	for _, a := range attributes(n, p.Timestamp) {
		p.Headers["cloudEvents_"+a[0]] = a[1]
	}
	p.MessageId, _ = p.Headers["cloudEvents_id"].(string)
	return p
}

// withTopic runs produce beside a topic of one partition, which must then have
// grown by count.
func withTopic(ctx context.Context, t *trial, count int, produce func(*kgo.Client) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.TrimPrefix(t.Servers["kafka"].URL, "kafka://")),
		kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(keys))
	if err != nil {
		return err
	}
	defer client.Close()
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}
	if _, err := create.RequestWith(ctx, client); err != nil { // that it exists is no error here
		return err
	}
	mark := func() (int, error) {
		record, err := client.ProduceSync(ctx, &kgo.Record{Topic: topic}).First()
		return int(record.Offset), err
	}
	before, err := mark()
	if err != nil {
		return err
	}
	produced := produce(client)
	after, err := mark()
	return errors.Join(produced, expectStored(after-before-1, count, err))
}

func drainToKafka(d drain) runner {
	return func(ctx context.Context, t *trial) error {
		to, err := kafka.New(t.Servers["kafka"].URL, kafka.Options{})
		if err != nil {
			return err
		}
		defer to.Close()
		return withTopic(ctx, t, t.scaled(d.count), func(*kgo.Client) error { return d.toBroker(ctx, t, to) })
	}
}

func bareKafka(count int) runner {
	return func(ctx context.Context, t *trial) error {
		t.database = ""
		count := t.scaled(count)
		return withTopic(ctx, t, count, func(client *kgo.Client) error {
			return t.measure(ctx, count, func() error {
				for n := range count {
					client.Produce(ctx, record(n), nil)
				}
				return client.Flush(ctx)
			})
		})
	}
}

func record(n int) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: []byte(keyOf(n)), Value: tally.Payload(n), Headers: make([]kgo.RecordHeader, 0, 8)}
	for _, a := range attributes(n, time.Now()) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: "ce_" + a[0], Value: []byte(a[1])})
	}
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: "content-type", Value: []byte("application/json")})
	return r
}
