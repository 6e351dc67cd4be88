package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// settleBytes bounds the payloads that one transaction moves.
	settleBytes = 64 << 20
	// settleLinger gathers a trickle of confirms into one commit.
	settleLinger = 10 * time.Millisecond
)

// settle writes the changes to parked rows that are waiting. If it fails they
// stay, and nothing is read until they have been written.
func (p *pump) settle(ctx context.Context) error {
	p.mu.Lock()
	pending := slices.Clone(p.window.writes)
	p.mu.Unlock()
	for len(pending) > 0 {
		writes := pending[:fitting(pending, func(wr write) int { return wr.size })]
		if err := p.Store.Settle(ctx, p.settlement(writes)); err != nil {
			return err
		}
		pending = pending[len(writes):]
		p.settled(writes)
	}
	return nil
}

// fitting returns how many of the first elements fit one transaction.
func fitting[E any](list []E, size func(E) int) int {
	total := 0
	for i, e := range list {
		if total += size(e); i > 0 && total > settleBytes {
			return i
		}
	}
	return len(list)
}

func (p *pump) settlement(writes []write) store.Settlement {
	var parts store.Parts
	changes, wake := map[store.Change][]int64{}, map[store.Group]bool{}
	for _, wr := range writes {
		parts |= store.Part(wr.part)
		changes[wr.Change] = append(changes[wr.Change], wr.seq)
		if wr.wake.Gate == "" {
			continue
		}
		wake[wr.wake] = true
		if wr.Op == store.Purge && wr.wake.Route == "" {
			// A row with no route held its key back on all of them.
			for _, route := range p.Routes {
				wake[store.Group{Gate: wr.wake.Gate, Route: route.Name}] = true
			}
		}
	}
	return store.Settlement{Fence: p.lease.Fence(parts), Changes: changes, Wake: slices.Collect(maps.Keys(wake)), History: p.History}
}

func (p *pump) settled(writes []write) {
	// The look also learns whether any key is gated, before the outbox is read.
	p.nextLook = time.Time{}
	onlyReleases := true
	for _, wr := range writes {
		onlyReleases = onlyReleases && wr.Op == store.Release
		switch {
		case wr.Op == store.Release:
			p.scan.wake(time.Now())
		case wr.Op == store.Fail && wr.State == store.Dead:
			p.Died(Death{Lane: p.Lane, Route: wr.item.route.Name, Message: wr.item.Message, Attempts: wr.Attempts, Error: wr.Error})
		}
	}
	if onlyReleases {
		// One that is being cancelled stays due, and must not make us spin.
		p.nextLook = time.Now().Add(busyPoll)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, wr := range writes {
		if wr.item != nil {
			p.window.unref(wr.item)
		}
	}
	p.window.writes = slices.Delete(p.window.writes, 0, len(writes))
}

// finishDelivered deletes confirmed rows from the outbox, beside the loop's
// reads. That is safe in any order, since those rows hold nothing back.
func (p *pump) finishDelivered(ctx context.Context) {
	for {
		select {
		case <-p.confirmed:
		case <-ctx.Done():
			return
		}
		var few bool
		if p.locked(func() { few = len(p.window.delivered) < readBatch/2 }); few {
			retry.Sleep(ctx, settleLinger)
		}
		byRoute := map[*route][]*item{}
		p.locked(func() {
			for _, it := range p.window.delivered {
				byRoute[it.route] = append(byRoute[it.route], it)
			}
			p.window.delivered = nil
		})
		for rt, items := range byRoute {
			var finishing sync.WaitGroup
			for _, share := range inShares(items) {
				finishing.Go(func() { p.finishAll(ctx, rt, share) })
			}
			finishing.Wait()
		}
	}
}

// inShares splits a large batch for two connections, since writing the history
// takes one longer than the rest of the relay takes to keep it busy. It splits
// by partition, so that a key's history stays in order.
func inShares(items []*item) [][]*item {
	if len(items) < readBatch {
		return [][]*item{items}
	}
	shares := make([][]*item, 2)
	for _, it := range items {
		shares[it.Part%2] = append(shares[it.Part%2], it)
	}
	return shares
}

func (p *pump) finishAll(ctx context.Context, rt *route, items []*item) {
	for len(items) > 0 {
		n := fitting(items, func(it *item) int { return it.Size })
		if !p.finish(ctx, rt, items[:n]) {
			return
		}
		items = items[n:]
	}
}

func (p *pump) finish(ctx context.Context, rt *route, items []*item) bool {
	var parts store.Parts
	seqs := make([]int64, len(items))
	for i, it := range items {
		parts, seqs[i] = parts|store.Part(it.Part), it.Seq
	}
	slices.Sort(seqs)
	if !p.persist(ctx, func(ctx context.Context) error {
		return p.Store.Finish(ctx, p.lease.Fence(parts), rt.Name, seqs, p.History)
	}) {
		return false
	}
	p.locked(func() {
		for _, it := range items {
			p.window.unref(it)
		}
	})
	signal(p.news)
	return true
}
