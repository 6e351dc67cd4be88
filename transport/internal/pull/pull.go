// Package pull makes a [transport.Stream] of a broker that lends out messages
// one by one and takes back those that it hears nothing of, as JetStream and
// Redis do.
package pull

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/transport"
)

// callTimeout bounds one acknowledgement, renewal or release.
const callTimeout = 10 * time.Second

var errClosed = errors.New("the stream is closed")

// A Consumer is the broker's side of a stream. R is the broker's receipt for a
// message. Fetch runs beside Ack and Keep; Release comes last, and once.
type Consumer[R any] interface {
	// Fetch asks for room messages and puts those that come, oldest first. It
	// may put none. The id tells one stored message from another.
	Fetch(ctx context.Context, room int, put Put[R]) error
	// Ack acknowledges messages.
	Ack(ctx context.Context, receipts []R) error
	// Keep tells the broker that messages are still being worked on.
	Keep(ctx context.Context, receipts []R) error
	// Release gives messages back, oldest first, and ends the consumer.
	Release(ctx context.Context, receipts []R) error
}

// Put adds a message to the stream. The stream supplies the delivery's Ack.
type Put[R any] func(id string, receipt R, delivery transport.Delivery)

type loan[R any] struct {
	arrival uint64
	receipt R
}

type stream[R any] struct {
	consumer Consumer[R]
	prefetch int
	stop     context.CancelFunc
	closed   chan struct{}
	closeErr error

	canReceive, canFetch, canAck signal

	mu       sync.Mutex
	arrivals uint64
	held     map[string]*loan[R]  // unacknowledged, whether waiting or received
	waiting  []transport.Delivery // not yet received
	acked    []R                  // not yet passed on
	err      error
}

// Open starts a stream that renews what it holds at every keepEvery.
func Open[R any](consumer Consumer[R], prefetch int, keepEvery time.Duration) transport.Stream {
	ctx, stop := context.WithCancel(context.Background())
	s := &stream[R]{
		consumer: consumer, prefetch: max(prefetch, 1), stop: stop, closed: make(chan struct{}),
		canReceive: make(signal, 1), canFetch: make(signal, 1), canAck: make(signal, 1),
		held: map[string]*loan[R]{},
	}
	go func() {
		defer close(s.closed)
		var fetching sync.WaitGroup
		fetching.Go(func() { s.fetch(ctx) })
		s.tend(ctx, keepEvery)
		ackErr := s.passOnAcks()
		fetching.Wait()
		s.closeErr = errors.Join(ackErr, call(consumer.Release, s.receipts()))
	}()
	return s
}

func (s *stream[R]) fetch(ctx context.Context) {
	for ctx.Err() == nil {
		s.mu.Lock()
		room := s.prefetch - len(s.held)
		s.mu.Unlock()
		if room <= 0 {
			s.canFetch.wait(ctx)
		} else if err := s.consumer.Fetch(ctx, room, s.put); err != nil {
			s.fail(err)
			return
		}
	}
}

func (s *stream[R]) put(id string, receipt R, delivery transport.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := s.held[id]; held {
		return // a renewal came late, and the broker sent the message again
	}
	s.arrivals++
	lent := &loan[R]{s.arrivals, receipt}
	s.held[id] = lent
	delivery.Ack = func() { s.ack(id, lent) }
	s.waiting = append(s.waiting, delivery)
	s.canReceive.raise()
}

func (s *stream[R]) ack(id string, lent *loan[R]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[id] != lent {
		return
	}
	delete(s.held, id)
	s.acked = append(s.acked, lent.receipt)
	s.canAck.raise()
	s.canFetch.raise()
	if len(s.waiting) > 0 {
		s.canReceive.raise()
	}
}

// tend goes on after the stream has broken, because handlers still run.
func (s *stream[R]) tend(ctx context.Context, keepEvery time.Duration) {
	keep := time.NewTicker(keepEvery)
	defer keep.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-s.canAck:
			err = s.passOnAcks()
		case <-keep.C:
			if receipts := s.receipts(); len(receipts) > 0 {
				err = call(s.consumer.Keep, receipts)
			}
		}
		if err != nil {
			s.fail(err)
		}
	}
}

func (s *stream[R]) passOnAcks() error {
	s.mu.Lock()
	acked := s.acked
	s.acked = nil
	s.mu.Unlock()
	if len(acked) == 0 {
		return nil
	}
	return call(s.consumer.Ack, acked)
}

// receipts lists what is unacknowledged, in the order of arrival.
func (s *stream[R]) receipts() []R {
	s.mu.Lock()
	loans := slices.Collect(maps.Values(s.held))
	s.mu.Unlock()
	slices.SortFunc(loans, func(a, b *loan[R]) int { return cmp.Compare(a.arrival, b.arrival) })
	receipts := make([]R, len(loans))
	for i, lent := range loans {
		receipts[i] = lent.receipt
	}
	return receipts
}

func (s *stream[R]) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
	s.canReceive.raise()
}

func (s *stream[R]) Receive(ctx context.Context) ([]transport.Delivery, error) {
	for ctx.Err() == nil {
		if deliveries, err := s.take(); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
		s.canReceive.wait(ctx)
	}
	return nil, ctx.Err()
}

func (s *stream[R]) take() ([]transport.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	// A consumer that recovers a predecessor's messages may put more than fit.
	received := len(s.held) - len(s.waiting)
	n := min(len(s.waiting), s.prefetch-received)
	deliveries := slices.Clone(s.waiting[:n])
	s.waiting = slices.Delete(s.waiting, 0, n)
	return deliveries, nil
}

func (s *stream[R]) Close(ctx context.Context) error {
	s.fail(errClosed)
	s.stop()
	select {
	case <-s.closed:
		return s.closeErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func call[R any](method func(context.Context, []R) error, receipts []R) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return method(ctx, receipts)
}

// A signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) wait(ctx context.Context) {
	select {
	case <-s:
	case <-ctx.Done():
	}
}
