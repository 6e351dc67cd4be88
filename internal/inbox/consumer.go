package inbox

import (
	"context"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

const (
	// maxHeldBytes stops receiving, as Prefetch does by count.
	maxHeldBytes = 32 << 20
	// firstOpenTimeout is how long an engine's start waits for a broker.
	firstOpenTimeout = 2 * time.Second
	openTimeout      = time.Minute
	closeTimeout     = 5 * time.Second
	// gatherPause lets deliveries gather for one look at the gates.
	gatherPause = 2 * time.Millisecond
)

// consumer keeps a subscription's stream open.
type consumer struct {
	*subscription
	first transport.Stream
}

// start subscribes before the relay sends, so that an in-process source knows
// all of its subscribers by then. If it fails, run tries again.
func (c *consumer) start(ctx context.Context) {
	if stream, err := c.open(ctx, firstOpenTimeout); err == nil {
		c.first = stream
	}
}

func (c *consumer) open(ctx context.Context, timeout time.Duration) (transport.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.Source.Subscribe(ctx, c.Subscription)
}

func (c *consumer) run(ctx, stop context.Context) {
	stream, failures := c.first, 0
	for ; stream != nil || stop.Err() == nil; stream = nil {
		var err error
		if stream == nil {
			stream, err = c.open(stop, openTimeout)
		}
		if err == nil {
			s := &session{subscription: c.subscription, lines: map[string]*line{}, room: make(chan struct{}, 1)}
			if err = s.run(ctx, stop, stream); s.received {
				failures = 0
			}
		}
		if failures++; stop.Err() == nil && retry.Noteworthy(failures) {
			c.warn("cannot receive; subscribing again", err)
		}
		retry.Sleep(stop, c.outageBackoff().Delay(failures))
	}
}

// session is the life of one stream.
type session struct {
	*subscription
	received bool
	working  sync.WaitGroup
	// room is signalled when deliveries have been settled.
	room chan struct{}

	mu                       sync.Mutex
	lines                    map[string]*line
	held, heldBytes, running int
}

// run receives until the stream breaks or stop ends. Handlers that have begun
// may finish; the other deliveries go back to the broker.
func (s *session) run(ctx, stop context.Context, stream transport.Stream) error {
	open, closing := context.WithCancel(stop)
	defer func() {
		closing()
		s.working.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		if err := stream.Close(ctx); err != nil {
			s.relay.Logger.Debug("closing a stream failed", "subscriber", s.Subscriber, "error", err)
		}
	}()
	for s.waitForRoom(open) {
		deliveries, err := stream.Receive(open)
		if err != nil {
			return err
		}
		s.received = true
		// The gates are read after the lines exist. From then on a line knows
		// itself whether it has parked anything, so no parking can be missed.
		fresh := s.lineUp(ctx, deliveries)
		if !s.readGates(open, fresh) {
			break
		}
		for _, l := range fresh {
			s.working.Go(func() { s.work(ctx, open, l) })
		}
	}
	return nil
}

func (s *session) waitForRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		s.mu.Lock()
		full, busy := s.heldBytes > maxHeldBytes, s.running > 4*s.Concurrency
		s.mu.Unlock()
		if !full {
			return !busy || retry.Sleep(ctx, gatherPause)
		}
		select {
		case <-s.room:
		case <-ctx.Done():
		}
	}
	return false
}

// lineUp adds deliveries to their keys' lines, and returns the lines that are new.
func (s *session) lineUp(ctx context.Context, deliveries []transport.Delivery) (fresh []*line) {
	for i := range deliveries {
		if d := &deliveries[i]; d.Err == nil {
			d.Err = s.identify(ctx, &d.Message)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range deliveries {
		l := s.lines[d.Message.Key]
		if l == nil {
			l = &line{key: d.Message.Key}
			if fresh, s.running = append(fresh, l), s.running+1; l.key != "" {
				s.lines[l.key] = l
			}
		}
		l.queue = append(l.queue, d)
		s.held, s.heldBytes = s.held+1, s.heldBytes+len(d.Message.Payload)
	}
	return fresh
}

// readGates finds out which of the lines' keys have parked messages.
func (s *session) readGates(ctx context.Context, lines []*line) bool {
	var groups []store.Group
	for _, l := range lines {
		if l.key != "" {
			groups = append(groups, store.Group{Gate: store.Gate(l.key), Route: s.Topic})
		}
	}
	return len(groups) == 0 || s.persist(ctx, func(ctx context.Context) error {
		gated, err := s.relay.Store.Gated(ctx, s.relay.Lane, groups)
		for _, l := range lines {
			l.gated = gated[store.Group{Gate: store.Gate(l.key), Route: s.Topic}]
		}
		return err
	})
}
