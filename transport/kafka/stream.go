package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/internal/send"
)

// maxWaitingBytes of fetched records pause their partition.
const maxWaitingBytes = 1 << 20

// Subscribe joins the consumer group that has the subscriber's name. A group
// with no committed offset starts at the oldest record.
func (t *Transport) Subscribe(ctx context.Context, sub transport.Subscription) (transport.Stream, error) {
	if sub.Subscriber == "" {
		return nil, errors.New("kafka: the subscription needs a subscriber, which names its consumer group")
	}
	if err := checkTopicName(sub.Topic); err != nil {
		return nil, err
	}
	producer, err := t.producer()
	if err != nil {
		return nil, err
	}
	err = send.Within(ctx, func() error {
		_, err := t.ensureTopic(ctx, producer, sub.Topic)
		return err
	})
	if err != nil {
		return nil, err
	}

	s := &stream{
		topic: sub.Topic, prefetch: max(sub.Prefetch, 1),
		changed: make(chan struct{}, 1), acked: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	s.running, s.stop = context.WithCancel(context.Background())
	s.client, err = kgo.NewClient(slices.Concat(
		[]kgo.Opt{
			kgo.SessionTimeout(t.sessionTimeout),
			kgo.HeartbeatInterval(heartbeatEvery),
			// A resumed partition joins the next fetch, so this bounds its wait.
			kgo.FetchMaxWait(250 * time.Millisecond),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()),
			kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
			kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		},
		t.clientOptions,
		[]kgo.Opt{
			kgo.ConsumerGroup(sub.Subscriber),
			kgo.ConsumeTopics(sub.Topic),
			kgo.DisableAutoCommit(),
			kgo.BlockRebalanceOnPoll(),
			kgo.OnPartitionsAssigned(s.assigned),
			kgo.OnPartitionsRevoked(s.revoked),
			kgo.OnPartitionsLost(s.lost),
		})...)
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("kafka: %w", err)
	}
	go s.run()
	return s, nil
}

type stream struct {
	client   *kgo.Client
	topic    string
	prefetch int

	running  context.Context
	stop     context.CancelFunc
	closed   chan struct{}
	closeErr error

	changed    chan struct{} // wakes Receive
	acked      chan struct{} // wakes a handover
	committing sync.Mutex

	mu         sync.Mutex
	partitions []*partition
	turn       int // the index of the partition that is served next
	held       int // includes deliveries of partitions that have left
	err        error
}

func (s *stream) run() {
	defer close(s.closed)
	var committer sync.WaitGroup
	committer.Go(s.commitRegularly)
	for s.running.Err() == nil {
		// No rebalance runs between the poll and the queues. Otherwise records of
		// an old assignment could join a new one, and carry its offset past a gap.
		s.add(s.client.PollFetches(s.running))
		s.client.AllowRebalance()
	}
	committer.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	s.closeErr = s.commit(ctx, s.client, s.owned)
	_ = s.client.LeaveGroupContext(ctx) // failing that, the session times out
	s.client.Close()
}

func (s *stream) add(fetches kgo.Fetches) {
	fetches.EachError(func(_ string, _ int32, err error) {
		// After a truncation the client goes on by itself, from where the logs
		// part. A new subscription would only meet the same truncation.
		if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); !truncated {
			s.fail(fmt.Errorf("kafka: consume topic %q: %w", s.topic, err))
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if p := s.find(fetched.Partition); p != nil && fetched.Topic == s.topic {
			p.add(fetched.Records)
			s.pause(s.client, p, p.waitingBytes > maxWaitingBytes)
		}
	})
	wake(s.changed)
}

func (s *stream) find(id int32) *partition {
	if i := slices.IndexFunc(s.partitions, func(p *partition) bool { return p.id == id }); i >= 0 {
		return s.partitions[i]
	}
	return nil
}

func (s *stream) pause(client *kgo.Client, p *partition, paused bool) {
	if p.paused == paused {
		return
	}
	p.paused = paused
	if which := map[string][]int32{s.topic: {p.id}}; paused {
		client.PauseFetchPartitions(which)
	} else {
		client.ResumeFetchPartitions(which)
	}
}

func (s *stream) Receive(ctx context.Context) ([]transport.Delivery, error) {
	for ctx.Err() == nil {
		if deliveries, err := s.take(); len(deliveries) > 0 || err != nil {
			return deliveries, err
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// take serves the partitions in turn, a record each, until none can give more.
func (s *stream) take() ([]transport.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	var deliveries []transport.Delivery
	for passed := 0; passed < len(s.partitions); {
		s.turn = (s.turn + 1) % len(s.partitions)
		p := s.partitions[s.turn]
		if len(p.waiting) == 0 || !s.hasRoom(p) {
			passed++
			continue
		}
		passed = 0
		record := p.take()
		s.held++
		s.pause(s.client, p, p.waitingBytes > maxWaitingBytes)
		delivery := decode(record)
		delivery.Ack = func() { s.ack(p, record) }
		deliveries = append(deliveries, delivery)
	}
	return deliveries, nil
}

// hasRoom lets one of several partitions hold no more than it leaves free, so
// that the records behind a slow one cannot use up the prefetch.
func (s *stream) hasRoom(p *partition) bool {
	free := s.prefetch - s.held
	if len(s.partitions) == 1 {
		return free > 0
	}
	return free > len(p.held)
}

func (s *stream) ack(p *partition, record *kgo.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := p.held[record]; !held {
		return
	}
	delete(p.held, record)
	p.dirty = true
	s.held--
	wake(s.changed)
	wake(s.acked)
}

func (s *stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
	wake(s.changed)
}

func (s *stream) Close(ctx context.Context) error {
	s.fail(errors.New("kafka: the stream is closed"))
	s.stop()
	select {
	case <-s.closed:
		return s.closeErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}
