package nats

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A link is one connection, from the attempt to make it until it is lost.
type link struct {
	jetstream.JetStream
	err   error
	ready chan struct{} // closed when one of the above is set
	lost  chan struct{} // closed when the link is of no more use
	close context.CancelFunc
}

// connect returns the current link, or makes the next.
func (t *Transport) connect(ctx context.Context) (*link, error) {
	t.mu.Lock()
	if t.closed {
		t.mu.Unlock()
		return nil, errClosed
	}
	if t.link == nil || t.link.isLost() {
		wanted, cancel := context.WithCancel(context.Background())
		t.link = &link{ready: make(chan struct{}), lost: make(chan struct{}), close: cancel}
		go t.hold(wanted, t.link)
	}
	l := t.link
	t.mu.Unlock()

	select {
	case <-l.ready:
		return l, l.err
	case <-ctx.Done():
		return nil, fmt.Errorf("nats: connect to %s: %w", t.servers, ctx.Err())
	}
}

// hold connects, and watches the connection for as long as it is wanted.
func (t *Transport) hold(wanted context.Context, l *link) {
	defer l.close()
	var err error
	conn := t.borrowed
	if conn == nil {
		conn, err = nats.Connect(t.servers, t.connectOptions...)
		if err == nil {
			defer conn.Close()
		}
	}
	if err == nil {
		l.JetStream, err = t.jetStream(conn)
	}
	if err != nil {
		l.err = fmt.Errorf("nats: connect to %s: %w", t.servers, err)
		close(l.lost)
		close(l.ready)
		return
	}
	t.complaint.Store(nil)

	// A connection that reconnects by itself has still lost what was under way.
	broken := conn.StatusChanged(nats.RECONNECTING, nats.CLOSED)
	defer conn.RemoveStatusListener(broken)
	defer l.CleanupPublisher()
	defer close(l.lost)
	close(l.ready)
	if conn.IsConnected() {
		select {
		case <-broken:
		case <-wanted.Done():
		}
	}
}

func (t *Transport) jetStream(conn *nats.Conn) (jetstream.JetStream, error) {
	options := []jetstream.JetStreamOpt{
		jetstream.WithPublishAsyncMaxPending(1 << 16),
		jetstream.WithPublishAsyncTimeout(time.Minute), // forget what is never answered
	}
	if t.domain != "" {
		return jetstream.NewWithDomain(conn, t.domain, options...)
	}
	return jetstream.New(conn, options...)
}

func (l *link) isLost() bool {
	select {
	case <-l.lost:
		return true
	default:
		return false
	}
}
