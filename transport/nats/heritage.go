package nats

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A heritage is what an earlier process left unacknowledged. If that process
// crashed, the server holds those messages back until their ack wait is over,
// and sends newer ones meanwhile, which must not be handed on first.
type heritage struct {
	missing int    // how many have not come yet
	last    uint64 // no inherited message has a higher sequence
	came    []jetstream.Msg
}

func (h *heritage) sorted() []jetstream.Msg {
	slices.SortFunc(h.came, func(a, b jetstream.Msg) int { return cmp.Compare(sequence(a), sequence(b)) })
	return h.came
}

// awaitHeritage returns when all of it has come, or when the rest has outlasted
// its ack wait and so is in the hands of a living process.
func (c *consumer) awaitHeritage(ctx context.Context) error {
	expired := time.After(c.ackWait + c.ackWait/4)
	if err := c.collect(); err != nil {
		return err
	}
	keep := time.NewTicker(min(c.keepEvery(), time.Second))
	defer keep.Stop()
	for c.heritage.missing > 0 {
		// Acknowledgements that were still under way make the heritage smaller.
		info, err := c.durable.Info(ctx)
		if err != nil || info.NumAckPending <= len(c.heritage.came) {
			return err
		}
		select {
		case <-expired:
			return c.collect()
		case <-keep.C:
			if err := c.each(ctx, c.heritage.came, jetstream.Msg.InProgress); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// collect asks for as many messages as are missing. Redeliveries come first.
func (c *consumer) collect() error {
	h := &c.heritage
	for wanted := h.missing; wanted > 0; wanted -= c.fit(wanted) {
		batch, err := c.durable.Fetch(c.fit(wanted), jetstream.FetchMaxWait(pullWait))
		if err != nil {
			return err
		}
		before := len(h.came)
		for msg := range batch.Messages() {
			h.came = append(h.came, msg)
			if sequence(msg) <= h.last {
				h.missing--
			}
		}
		if err := batch.Error(); err != nil || len(h.came) == before {
			return err
		}
	}
	return nil
}
