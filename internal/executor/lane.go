package executor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// MaxRunning bounds the transactions of one lane that are in memory.
	MaxRunning = 1024
	fetchRows  = 256
	// A lane that is busy pauses after a read, by fetchPause for each transaction
	// running, so that its reads are few and full.
	fetchPause    = 150 * time.Microsecond
	maxFetchPause = 5 * time.Millisecond
)

// lane takes up the rows that are due in its partitions, a goroutine for each.
type lane struct {
	*Executor
	name   string
	runner Runner
	due    chan struct{}

	mu    sync.Mutex
	parts store.Parts
	// launch starts a run under the present lease.
	launch func(t *Txn, claimed bool)
	// running maps rows to their partitions.
	running map[int64]int
	// reserved are being inserted, to be adopted.
	reserved map[Key]bool
}

func (l *lane) share() (share store.TxnShare, room int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return store.TxnShare{Lane: l.name, Parts: l.parts, Except: slices.Collect(maps.Keys(l.running))}, l.room()
}

func (l *lane) room() int { return MaxRunning - len(l.running) - len(l.reserved) }

func (l *lane) holds(part int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.parts.Has(part)
}

// hold sets the partitions to work on, and returns those with rows running.
func (l *lane) hold(parts store.Parts, launch func(*Txn, bool)) (busy store.Parts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parts, l.launch = parts, launch
	for _, part := range l.running {
		busy |= store.Part(part)
	}
	return busy
}

// reserve keeps a row that is about to be inserted for [lane.adopt]. It leaves
// half of the room to the rows that wait in the table.
func (l *lane) reserve(key Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reserved[key] || l.room() <= MaxRunning/2 {
		return false
	}
	l.reserved[key] = true
	return true
}

// adopt ends a reservation, and reports whether it runs the row.
func (l *lane) adopt(t *Txn, inserted bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.reserved, t.TxnKey)
	return inserted && l.begin(t, true)
}

// begin runs a row unless it is running or is not ours. l.mu is held.
func (l *lane) begin(t *Txn, claimed bool) bool {
	if _, running := l.running[t.Seq]; running || l.reserved[t.TxnKey] || !l.parts.Has(t.Part) {
		return false
	}
	l.running[t.Seq] = t.Part
	l.launch(t, claimed)
	return true
}

func (l *lane) work(ctx context.Context, held *lease.Lease) {
	woken, stop := l.store.Watch(l.name)
	defer stop()
	var runs sync.WaitGroup
	defer runs.Wait()
	defer l.hold(0, nil)
	ended := make(chan struct{}, 1)
	launch := func(t *Txn, claimed bool) {
		r := &run{Executor: l.Executor, runner: l.runner, txn: t, claimed: claimed, lease: held, token: held.Fence(store.Part(t.Part)).TokenSum}
		runs.Go(func() {
			_ = r.run(ctx) // the row stays due, for whoever holds the lease next
			l.mu.Lock()
			delete(l.running, t.Seq)
			l.mu.Unlock()
			if signal(ended); !r.txn.Finished() {
				l.store.Wake(news)
			}
		})
	}
	for more := true; ; {
		active, leaving := held.Parts()
		if held.Release(leaving &^ l.hold(active, launch)); active != 0 {
			l.hub.setHolder(l)
		}
		if share, room := l.share(); more && active != 0 && room > 0 {
			if more = l.fetch(ctx, share, min(room, fetchRows)); !more {
				retry.Sleep(ctx, min(time.Duration(len(share.Except))*fetchPause, maxFetchPause))
			} else if room > fetchRows {
				continue
			}
		}
		// An end matters only if it makes room, or lets a partition go.
		var end <-chan struct{}
		if more || leaving != 0 {
			end = ended
		}
		select {
		case <-end:
		case <-woken:
			more = true
		case <-l.due:
			more = true
		case <-held.Changed():
			more = true
			l.store.Wake(news)
		case <-ctx.Done():
			return
		}
	}
}

// fetch runs the rows that are due, and reports whether there may be more. It
// leaves a failure to the poll, which reports it and asks again.
func (l *lane) fetch(ctx context.Context, share store.TxnShare, limit int) (more bool) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	rows, err := l.store.DueTxns(ctx, share, limit)
	if err != nil {
		l.config.Logger.Debug("could not read the transactions that are due", "lane", l.name, "error", err)
		return false
	}
	for _, row := range rows {
		t := Decode(row)
		l.mu.Lock()
		l.begin(t, false)
		l.mu.Unlock()
	}
	return len(rows) == limit
}
