package housekeeping

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// Bounds on one batch, which is one short transaction.
const (
	batchRows  = 1800
	batchTxns  = 200
	batchBytes = 16 << 20
	// batchTimeout is generous: the first look at the inbox passes every barrier.
	batchTimeout = 5 * time.Minute
)

// Cleaner deletes expired rows. One goroutine uses it.
type Cleaner struct {
	Store  *store.Store
	Policy Policy

	history, inbox, barriers, completed, compensated cursor
	// window is the deduplication window that was last recorded.
	window time.Duration
}

// cursor is how far a table has been cleaned. It lets a round skip the rows
// that must stay, and dead index entries.
type cursor struct {
	at int64
	// rewindAt is when to look from the start again, for what has been let go
	// since. The dearer that look was, the later it is.
	rewindAt time.Time
}

// rewindCost is how many times as long as a look from the start takes passes before the next.
const rewindCost = 100

// job is one table's part of a round. batch deletes the first rows from a place
// on, and says where to go on from, now or in a later round.
type job struct {
	what      string
	retention time.Duration
	cursor    *cursor
	batch     func(ctx context.Context, from int64, retention time.Duration) (next int64, more bool, err error)
}

// Clean deletes all that has expired, and reports whether that was much. The
// tables take turns, so that neither a backlog nor a failure of one holds up another.
func (c *Cleaner) Clean(ctx context.Context) (busy bool, err error) {
	jobs, err := c.plan(ctx)
	for _, j := range jobs {
		if time.Now().After(j.cursor.rewindAt) {
			*j.cursor = cursor{}
		}
	}
	for turn := 0; len(jobs) > 0; turn++ {
		start, unfinished := time.Now(), jobs[:0]
		for _, j := range jobs {
			more, failure := j.run(ctx)
			if err = errors.Join(err, failure); more {
				unfinished = append(unfinished, j)
			}
		}
		if jobs, busy = unfinished, turn > 1; len(jobs) > 0 && !retry.Sleep(ctx, c.pause(time.Since(start))) {
			return busy, ctx.Err()
		}
	}
	return busy, err
}

func (j job) run(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	start := time.Now()
	next, more, err := j.batch(ctx, j.cursor.at, j.retention)
	if err != nil {
		return false, fmt.Errorf("%s: %w", j.what, err)
	}
	if j.cursor.at == 0 {
		j.cursor.rewindAt = start.Add(rewindCost * time.Since(start))
	}
	j.cursor.at = next
	return more, nil
}

// pause leaves the database to others after a turn. SQLite's other writers get
// in only if they happen to try while we are out.
func (c *Cleaner) pause(worked time.Duration) time.Duration {
	if c.Store.Dialect() == "sqlite" {
		return min(worked, time.Second)
	}
	return min(worked/4, time.Second)
}

func (c *Cleaner) plan(ctx context.Context) ([]job, error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	own, err := c.Policy.resolve(c.Store)
	if err != nil {
		return nil, err
	}
	policy, now, err := own.agreed(ctx, c.Store)
	if err != nil || policy.Archive != own.Archive {
		return nil, err
	}
	if c.window != policy.Inbox {
		if err := c.Store.SetDedupWindow(ctx, policy.Inbox); err != nil {
			return nil, err
		}
		c.window = policy.Inbox
	}
	r := round{store: c.Store, now: now, archives: policy.Archive}
	var jobs []job
	for _, j := range [...]job{
		{"history", policy.History, &c.history, r.history},
		{"inbox rows", policy.Inbox, &c.inbox, r.inbox(false)},
		{"barriers", policy.Barriers, &c.barriers, r.inbox(true)},
		{"completed transactions", policy.Transactions, &c.completed, r.txns(executor.Completed)},
		{"compensated transactions", policy.Transactions, &c.compensated, r.txns(executor.Compensated)},
	} {
		if j.retention != Forever {
			jobs = append(jobs, j)
		}
	}
	return jobs, nil
}

// round is what the batches of one [Cleaner.Clean] share.
type round struct {
	store    *store.Store
	now      int64
	archives bool
}

func (r round) history(ctx context.Context, after int64, retention time.Duration) (int64, bool, error) {
	expired, next, more, err := r.store.ExpiredHistory(ctx, after, cutoff(r.now, retention), batchRows)
	for len(expired) > 0 && err == nil {
		n := 1
		for size := expired[0].Size; n < len(expired) && size+expired[n].Size <= batchBytes; n++ {
			size += expired[n].Size
		}
		batch := expired[:n]
		expired = expired[n:]
		err = r.archive(ctx, "history", func(each func(store.Record) error) error { return r.store.ExportHistory(ctx, batch, each) })
		if err == nil {
			err = r.store.DeleteHistory(ctx, batch)
		}
	}
	return next, more, err
}

func (r round) inbox(barriers bool) func(context.Context, int64, time.Duration) (int64, bool, error) {
	return func(ctx context.Context, from int64, retention time.Duration) (int64, bool, error) {
		end := cutoff(r.now, retention)
		span, found, err := r.store.NarrowInbox(ctx, store.InboxSpan{From: from, To: end - 1, Barriers: barriers}, batchRows)
		if err != nil || !found {
			return end, false, err
		}
		err = r.archive(ctx, "inbox", func(each func(store.Record) error) error { return r.store.ExportInbox(ctx, span, each) })
		// Rows of one instant can make a span larger than a batch.
		for deleted := int64(batchRows + 1); err == nil && deleted > batchRows; {
			deleted, err = r.store.DeleteInbox(ctx, span, batchRows+1)
		}
		return span.To + 1, true, err
	}
}

func (r round) txns(state string) func(context.Context, int64, time.Duration) (int64, bool, error) {
	return func(ctx context.Context, after int64, retention time.Duration) (int64, bool, error) {
		expired, next, err := r.store.ExpiredTxns(ctx, state, retention, after, batchTxns)
		if err == nil && len(expired) > 0 {
			err = r.archive(ctx, "txn", func(each func(store.Record) error) error { return r.store.ExportTxns(ctx, expired, each) })
			if err == nil {
				_, err = r.store.DeleteTxns(ctx, state, expired)
			}
		}
		return next, next != 0, err
	}
}
