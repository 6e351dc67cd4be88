package rabbitmq

import (
	"context"
	"fmt"
	"math"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/surety-tx/surety/transport"
)

// stream consumes one queue on a link of its own.
type stream struct {
	transport    *Transport
	link         *link
	queue, topic string

	channel    *amqp.Channel
	deliveries <-chan amqp.Delivery
	closed     chan *amqp.Error

	// acks has room for the whole prefetch, so that Ack never waits.
	acks chan uint64
	// stop asks acknowledge to finish; it sets err and closes done when it has.
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// Subscribe consumes the subscription's queue. With Options.Create it first
// declares and binds the queue, which gets the messages from then on.
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Stream, error) {
	queue, err := t.queueName(sub)
	if err != nil {
		return nil, err
	}
	l, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &stream{
		transport: t, link: l, queue: queue, topic: sub.Topic,
		acks: make(chan uint64, min(max(sub.Prefetch, 1), math.MaxUint16)), done: make(chan struct{}),
	}
	running, stop := context.WithCancel(l.alive)
	s.stop = stop
	err = t.await(ctx, func() error {
		if err := s.consume(); err != nil {
			return t.explain(err)
		}
		go s.acknowledge(running)
		return nil
	})
	if err != nil {
		l.end()
		return nil, err
	}
	return s, nil
}

func (s *stream) consume() (err error) {
	if s.transport.opts.Create {
		if err := s.transport.createQueue(s.link.conn, s.queue, s.topic); err != nil {
			return err
		}
	}
	if s.channel, err = s.link.conn.Channel(); err != nil {
		return err
	}
	s.closed = s.channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = s.channel.Qos(cap(s.acks), 0, false); err == nil {
		s.deliveries, err = s.channel.Consume(s.queue, "", false, false, false, false, nil)
	}
	if err != nil {
		_ = s.channel.Close()
	}
	return err
}

// acknowledge passes acknowledgements on until running ends. Closing the
// channel then gives the other deliveries back.
func (s *stream) acknowledge(running context.Context) {
	defer close(s.done)
	for running.Err() == nil || len(s.acks) > 0 {
		select {
		case tag := <-s.acks:
			// A failure breaks the channel, which Receive reports.
			_ = s.channel.Ack(tag, false)
		case <-running.Done():
		}
	}
	s.err = s.channel.Close()
}

func (s *stream) Receive(ctx context.Context) ([]transport.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var batch []transport.Delivery
	select {
	case d, ok := <-s.deliveries:
		if !ok {
			return nil, s.broken()
		}
		batch = append(batch, s.delivery(&d))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for len(batch) < cap(s.acks) {
		select {
		case d, ok := <-s.deliveries:
			if !ok {
				return batch, nil
			}
			batch = append(batch, s.delivery(&d))
		default:
			return batch, nil
		}
	}
	return batch, nil
}

func (s *stream) delivery(d *amqp.Delivery) transport.Delivery {
	m, err := decode(d, s.topic)
	tag := d.DeliveryTag
	// The broker closes the channel on a second acknowledgement of one tag.
	return transport.Delivery{Message: m, Err: err, Ack: sync.OnceFunc(func() {
		select {
		case s.acks <- tag:
		case <-s.done:
		}
	})}
}

func (s *stream) broken() error {
	select {
	case reason := <-s.closed:
		if reason != nil {
			return s.transport.explain(reason)
		}
		return s.transport.explain(amqp.ErrClosed)
	default:
		return s.transport.explain(fmt.Errorf("queue %q was deleted or is unavailable", s.queue))
	}
}

func (s *stream) Close(ctx context.Context) error {
	defer s.link.end()
	s.stop()
	select {
	case <-s.done:
		return s.transport.explain(s.err)
	case <-ctx.Done():
		return s.transport.silent(ctx)
	}
}
