package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/engine/barrier"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/wake"
)

const (
	// settleBytes bounds the payloads that one transaction moves.
	settleBytes = 64 << 20
	// settleLinger gathers a trickle of confirms into one commit. A full window needs
	// the room sooner.
	settleLinger = 50 * time.Millisecond
	fullLinger   = 10 * time.Millisecond
)

// settle writes the changes to parked rows that are waiting. If it fails they
// stay, and nothing is read until they have been written.
func (p *pump) settle(ctx context.Context) error {
	p.mu.Lock()
	pending := slices.Clone(p.window.writes)
	p.mu.Unlock()
	for len(pending) > 0 {
		writes := pending[:fitting(pending, func(wr write) int { return wr.size })]
		start := time.Now()
		if err := msgstore.Settle(ctx, p.Store, p.settlement(writes)); err != nil {
			return err
		}
		if len(writes) >= leastParkBatch {
			p.parkBatch = int(time.Duration(len(writes)) * parkFor / max(time.Since(start), time.Millisecond))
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
		total += size(e)
		if i > 0 && total > settleBytes {
			return i
		}
	}
	return len(list)
}

func (p *pump) settlement(writes []write) msgstore.Settlement {
	var parts sqlstore.Parts
	changes, wake := map[msgstore.Change][]sqlstore.Ref{}, map[msgstore.Group]bool{}
	var partings []*msgstore.Parting
	var handled []barrier.Barrier
	for _, wr := range writes {
		parts |= sqlstore.Part(wr.part)
		if wr.parting != nil {
			partings = append(partings, wr.parting)
			for _, it := range wr.message.items {
				if it.parkAs != "" && it.Group.Gate != "" {
					wake[it.Group] = true
				}
			}
			continue
		}
		changes[wr.Change] = append(changes[wr.Change], wr.ref)
		if wr.Op == msgstore.Deliver && wr.item.inboxRow != nil {
			handled = append(handled, *wr.item.inboxRow)
		}
		if wr.wake.Gate == "" {
			continue
		}
		wake[wr.wake] = true
		if wr.Op == msgstore.Purge && wr.wake.Route == "" {
			// A row with no route held its key back on all of them.
			for _, route := range p.Routes {
				wake[msgstore.Group{Gate: wr.wake.Gate, Route: route.Name}] = true
			}
		}
	}
	fence := p.lease.Fence(parts)
	if slices.ContainsFunc(writes, write.parks) {
		// If a failover loses a parking, its rows are back in the outbox, behind the scan.
		// Later rows of their keys would be parked or sent ahead of them.
		fence = p.lease.StampedFence(parts)
	}
	return msgstore.Settlement{
		Fence: fence, Partings: partings, Changes: changes, Wake: slices.Collect(maps.Keys(wake)), History: p.History, Handled: handled,
	}
}

func (p *pump) settled(writes []write) {
	// Look at the parked rows again before the outbox is read, to learn whether
	// any key is gated.
	p.nextLook = time.Time{}
	onlyReleases := true
	for _, wr := range writes {
		onlyReleases = onlyReleases && wr.Op == msgstore.Release
		switch {
		case wr.State == msgstore.Unrouted && wr.RoutedBy < p.window.table.Version:
			p.copyUnrouted = true
		case wr.Op == msgstore.Release:
			p.scan.wake(time.Now())
		case wr.Op == msgstore.Fail && wr.State == msgstore.Dead:
			p.Died(Death{Lane: p.Lane, Route: wr.item.route.Name, Message: wr.item.Message, Attempts: wr.Attempts, Error: wr.Error, Stored: wr.item.route.stored})
		}
	}
	if onlyReleases {
		// A delayed row that is being cancelled stays due. Pause, or the loop would spin.
		p.nextLook = time.Now().Add(busyPoll)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, wr := range writes {
		if wr.item != nil {
			p.window.unref(wr.item)
		}
		if wr.message != nil {
			p.window.dropMessage(wr.message)
		}
	}
	p.window.writes = slices.Delete(p.window.writes, 0, len(writes))
}

// finishDelivered deletes confirmed rows from the outbox, beside the loop's
// reads. That is safe in any order, since those rows hold nothing back.
func (p *pump) finishDelivered(ctx context.Context) {
	var spreader msgstore.Spreader
	for {
		select {
		case <-p.wakeFinisher:
		case <-ctx.Done():
			return
		}
		p.linger(ctx)
		var rows []delivered
		p.locked(func() { rows, p.window.delivered = p.window.delivered, nil })
		slices.SortFunc(rows, func(a, b delivered) int { return bySeq(a.Ref, b.Seq) })
		var finishing sync.WaitGroup
		for _, share := range inShares(rows) {
			finishing.Go(func() { p.finishAll(ctx, share) })
		}
		finishing.Wait()
		p.spreadIndex(ctx, &spreader, len(rows))
	}
}

// linger waits for more confirms, until there are enough for a large batch.
func (p *pump) linger(ctx context.Context) {
	wait := settleLinger
	p.locked(func() {
		if p.full() {
			wait = fullLinger
		}
	})
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for {
		var enough bool
		p.locked(func() { enough = len(p.window.delivered) >= readBatch/2 })
		if enough {
			return
		}
		select {
		case <-p.wakeFinisher:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (p *pump) spreadIndex(ctx context.Context, spreader *msgstore.Spreader, finished int) {
	if !p.History {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if err := spreader.Finished(bounded, p.Store, finished); err != nil && ctx.Err() == nil {
		p.Logger.Warn("cannot rearrange the history's index; searches are slower until that succeeds", "error", err)
	}
}

// inShares splits a large batch between two connections, since one cannot write
// the history as fast as the relay sends. It splits by partition, so that a key's
// history stays in order.
func inShares(rows []delivered) [][]delivered {
	if len(rows) < readBatch {
		return [][]delivered{rows}
	}
	shares := make([][]delivered, 2)
	for _, row := range rows {
		shares[row.part%2] = append(shares[row.part%2], row)
	}
	return shares
}

func (p *pump) finishAll(ctx context.Context, rows []delivered) {
	for len(rows) > 0 {
		n := fitting(rows, func(row delivered) int { return row.size })
		if !p.finish(ctx, rows[:n]) {
			return
		}
		rows = rows[n:]
	}
}

func (row *delivered) read() *msgstore.Row {
	if row.message != nil {
		return &row.message.items[0].Row
	}
	return &row.item.Row
}

func (p *pump) finish(ctx context.Context, rows []delivered) bool {
	var parts sqlstore.Parts
	sent := make([]msgstore.Sent, len(rows))
	for i, row := range rows {
		parts, sent[i] = parts|sqlstore.Part(row.part), row.Sent
		sent[i].Read = row.read()
	}
	finished := p.persist(ctx, func(ctx context.Context) error {
		return msgstore.Finish(ctx, p.Store, p.lease.Fence(parts), sent, p.History)
	})
	if !finished {
		return false
	}
	p.locked(func() {
		for _, row := range rows {
			if row.message != nil {
				p.window.dropMessage(row.message)
			} else {
				p.window.unref(row.item)
			}
		}
	})
	wake.Signal(p.wakeLoop)
	return true
}
