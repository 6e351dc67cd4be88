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
	// While the handlers have plenty waiting, deliveries gather for one look at
	// the gates, for up to maxGatherPauses.
	gatherPause     = 2 * time.Millisecond
	maxGatherPauses = 12
)

// consumers are all of an engine's.
type consumers struct {
	mu  sync.Mutex
	all []*consumer
}

// start opens every stream before any is read and before the relay sends. So a
// source that stores nothing knows all its subscribers before one acknowledges.
func (cs *consumers) start(ctx context.Context) {
	cs.each(func(c *consumer) {
		if stream, err := c.open(ctx, firstOpenTimeout); err == nil { // otherwise run tries again
			c.first = stream
		}
	})
}

func (cs *consumers) run(ctx, stop context.Context) {
	cs.each(func(c *consumer) { c.run(ctx, stop) })
}

func (cs *consumers) each(fn func(*consumer)) {
	var wg sync.WaitGroup
	cs.mu.Lock()
	for _, c := range cs.all {
		wg.Go(func() { fn(c) })
	}
	cs.mu.Unlock()
	wg.Wait()
}

// consumer keeps a subscription's stream open.
type consumer struct {
	*subscription
	first transport.Stream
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
		s.telemetry.Received(ctx, len(deliveries))
		for i := range deliveries {
			if d := &deliveries[i]; d.Err == nil {
				d.Err = s.identify(ctx, &d.Message)
			}
		}
		// The gates show what any process parked before they were read, and a line
		// knows what it has parked since. So the lines must not end in between.
		lines := s.expect(deliveries)
		gated, ok := s.readGates(open, lines)
		if !ok {
			break
		}
		for _, l := range s.lineUp(deliveries, lines, gated) {
			s.working.Go(func() { s.work(ctx, open, l) })
		}
	}
	return nil
}

func (s *session) waitForRoom(ctx context.Context) bool {
	for pauses := 0; ctx.Err() == nil; {
		s.mu.Lock()
		full, busy := s.heldBytes > maxHeldBytes, s.running > 4*s.Concurrency
		s.mu.Unlock()
		switch {
		case full:
			select {
			case <-s.room:
			case <-ctx.Done():
			}
		case busy && pauses < maxGatherPauses:
			pauses++
			retry.Sleep(ctx, gatherPause)
		default:
			return true
		}
	}
	return false
}

// expect returns each delivery's line, which lasts until the delivery has joined it.
func (s *session) expect(deliveries []transport.Delivery) []*line {
	s.mu.Lock()
	defer s.mu.Unlock()
	lines := make([]*line, len(deliveries))
	for i := range deliveries {
		key := deliveries[i].Message.Key
		if lines[i] = s.lines[key]; lines[i] == nil {
			if lines[i] = (&line{key: key}); key != "" {
				s.lines[key] = lines[i]
			}
		}
		lines[i].expecting = true
	}
	return lines
}

// readGates finds out which of the lines' keys have parked messages.
func (s *session) readGates(ctx context.Context, lines []*line) (gated map[store.Group]bool, ok bool) {
	var groups []store.Group
	for _, l := range lines {
		if l.key != "" {
			groups = append(groups, s.group(l))
		}
	}
	ok = len(groups) == 0 || s.persist(ctx, func(ctx context.Context) (err error) {
		gated, err = s.relay.Store.Gated(ctx, s.relay.Lane, groups)
		return err
	})
	return gated, ok
}

func (s *session) group(l *line) store.Group {
	return store.Group{Gate: store.Gate(l.key), Route: s.Topic}
}

// lineUp adds deliveries to their lines, and returns those that need a goroutine.
func (s *session) lineUp(deliveries []transport.Delivery, lines []*line, gated map[store.Group]bool) (idle []*line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, d := range deliveries {
		l := lines[i]
		if !l.running {
			idle, s.running = append(idle, l), s.running+1
		}
		l.expecting, l.running = false, true
		l.queue = append(l.queue, delivery{d, gated[s.group(l)]})
		s.held, s.heldBytes = s.held+1, s.heldBytes+len(d.Message.Payload)
	}
	return idle
}
