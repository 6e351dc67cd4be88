package executor

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// maxRunning bounds the transactions of one lane that are in memory.
	maxRunning = 1024
	fetchRows  = 256
)

// lane takes up the rows that are due in its partitions, a goroutine for each.
type lane struct {
	*Executor
	name   string
	runner Runner
	due    chan struct{}

	mu    sync.Mutex
	parts store.Parts
	// running maps rows to their partitions.
	running map[int64]int
}

func (l *lane) share() (share store.TxnShare, room int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return store.TxnShare{Lane: l.name, Parts: l.parts, Except: slices.Collect(maps.Keys(l.running))}, maxRunning - len(l.running)
}

// hold sets the partitions to work on, and returns those with rows running.
func (l *lane) hold(parts store.Parts) (busy store.Parts) {
	l.hub.hold(l.name, parts)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parts = parts
	for _, part := range l.running {
		busy |= store.Part(part)
	}
	return busy
}

func (l *lane) work(ctx context.Context, held *lease.Lease) {
	woken, stop := l.store.Watch(l.name)
	defer stop()
	var runs sync.WaitGroup
	defer runs.Wait()
	defer l.hold(0)
	ended := make(chan struct{}, 1)
	for more := true; ; {
		active, leaving := held.Parts()
		held.Release(leaving &^ l.hold(active))
		if share, room := l.share(); more && active != 0 && room > 0 {
			limit := min(room, fetchRows)
			rows := l.fetch(ctx, share, limit)
			for _, row := range rows {
				l.track(row, true)
				runs.Go(func() {
					r := &run{Executor: l.Executor, runner: l.runner, txn: Decode(row), lease: held, token: held.Fence(store.Part(row.Part)).TokenSum}
					_ = r.run(ctx) // the row stays due, for whoever holds the lease next
					l.track(row, false)
					if signal(ended); !r.txn.Finished() {
						l.store.Wake(news)
					}
				})
			}
			if more = len(rows) == limit; more {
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

// fetch leaves a failure to the poll, which reports it and asks again.
func (l *lane) fetch(ctx context.Context, share store.TxnShare, limit int) []store.Txn {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	rows, err := l.store.DueTxns(ctx, share, limit)
	if err != nil {
		l.config.Logger.Debug("could not read the transactions that are due", "lane", l.name, "error", err)
		return nil
	}
	return rows
}

func (l *lane) track(row store.Txn, running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil {
		l.running = map[int64]int{}
	}
	if running {
		l.running[row.Seq] = row.Part
	} else {
		delete(l.running, row.Seq)
	}
}
