package nats

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A heritage is what an earlier process left unacknowledged. If that process
// crashed, the server holds those messages back until their ack wait is over,
// and sends newer ones meanwhile, which must not be handed on first.
type heritage struct {
	missing int                      // how many have not come yet
	last    uint64                   // no inherited message has a higher sequence
	came    map[uint64]jetstream.Msg // by sequence, since one may come twice
}

func (h *heritage) sorted() []jetstream.Msg {
	return slices.SortedFunc(maps.Values(h.came), func(a, b jetstream.Msg) int { return cmp.Compare(sequence(a), sequence(b)) })
}

// awaitHeritage returns when all of it has come, or when the rest has outlasted
// its ack wait and so is in the hands of a living process.
func (c *consumer) awaitHeritage(ctx context.Context) error {
	expired := time.After(c.ackWait + c.ackWait/4)
	if err := c.collect(ctx); err != nil {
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
			return c.collect(ctx)
		case <-keep.C:
			if err := c.each(ctx, c.heritage.sorted(), jetstream.Msg.InProgress); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// collect asks for as many messages as are missing. Redeliveries come first.
func (c *consumer) collect(ctx context.Context) error {
	h := &c.heritage
	for wanted := h.missing; wanted > 0 && ctx.Err() == nil; {
		answered := false
		err := c.pull(ctx, wanted, func(msg jetstream.Msg) {
			if h.came[sequence(msg)] == nil {
				if wanted--; sequence(msg) <= h.last {
					h.missing--
				}
			}
			h.came[sequence(msg)], answered = msg, true
		})
		if err != nil || !answered {
			return err
		}
	}
	return ctx.Err()
}
