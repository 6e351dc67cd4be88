package adopt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// The pause between looks grows from busyPoll to idlePoll while a table is quiet.
	busyPoll = 10 * time.Millisecond
	idlePoll = 400 * time.Millisecond
	// slowestPoll bounds the pause that a slow look earns.
	slowestPoll = 5 * time.Second

	startTimeout = 10 * time.Second
	// statementTimeout ends a wait on a connection that died without a word.
	statementTimeout = time.Minute
)

// Attach has the engine take over the tables. A config that does not fit its
// table is an [ErrConfig]. If the database is down, the check comes when it is back.
func Attach(ctx context.Context, engine *core.Engine, configs []Config) error {
	var workers []*worker
	tables, sources := map[string]bool{}, map[string]bool{}
	for _, c := range configs {
		w := &worker{store: engine.Config().Store, config: c, logger: engine.Config().Logger.With("table", c.Table)}
		table, err := w.check(ctx)
		switch {
		case err != nil:
		case tables[table]:
			err = misfit("it is adopted twice: keep one of the two")
		case c.Source != "" && sources[c.Source]:
			err = misfit("another table has the source %q, so receivers would take one's rows for repeats of the other's: give each its own", c.Source)
		default:
			err = engine.AddLane(lease.Lane{Name: store.AdoptLane(c.Table), Work: w.work})
		}
		if err != nil {
			return fmt.Errorf("adopt %q: %w", c.Table, err)
		}
		workers, tables[table], sources[c.Source] = append(workers, w), true, true
	}
	return engine.AddReport(store.AdoptReport, func() any {
		health := make([]store.AdoptHealth, len(workers))
		for i, w := range workers {
			health[i] = *w.health.Load()
		}
		return health
	})
}

// worker moves one table's rows. One partition of its lane stands for the whole
// table: a single mover is what keeps the rows in order.
type worker struct {
	store  *store.Store
	config Config
	logger *slog.Logger
	health atomic.Pointer[store.AdoptHealth]
}

// check returns the table's shortest name, as far as it can be known now.
func (w *worker) check(ctx context.Context) (table string, err error) {
	w.report(0, nil)
	if err := w.config.check(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	m, err := w.bind(ctx)
	switch {
	case err == nil:
		return m.sql.Table.Label(), nil
	case errors.Is(err, ErrConfig):
		return "", err
	}
	return w.config.Table, nil
}

func (w *worker) bind(ctx context.Context) (*Mapping, error) {
	source, err := w.store.Source(ctx, nil)
	if err != nil {
		return nil, err
	}
	m, err := Bind(ctx, w.store, w.config, source)
	if err == nil && w.config.Delete && m.recycledIDs() != "" {
		return nil, misfit("%s", m.recycledIDs())
	}
	return m, err
}

func (w *worker) report(held int, err error) {
	health := store.AdoptHealth{Table: w.config.Table, Held: held}
	if err != nil {
		health.Error = store.Clip(err.Error(), 300)
	}
	w.health.Store(&health)
}

func (w *worker) work(ctx context.Context, l *lease.Lease) {
	mover := &mover{worker: w, lease: l, part: store.Part(w.store.PartOf(w.config.Table))}
	backoff := retry.Policy{Min: 50 * time.Millisecond, Max: slowestPoll}
	failures, lastBusy := 0, time.Now()
	for ctx.Err() == nil {
		var next <-chan time.Time
		if mover.holdsLease() {
			start := time.Now()
			taken, err := mover.round(ctx)
			// A look that is slow, as on a table with no index, gets a pause to match.
			pause := max(busyPoll, min(start.Sub(lastBusy)/8, idlePoll), min(4*time.Since(start), slowestPoll))
			switch {
			case errors.Is(err, store.ErrFenced):
				l.Lost()
				return
			case err != nil:
				if failures++; ctx.Err() == nil && retry.Noteworthy(failures) {
					w.logger.Error("cannot take rows from the adopted table; still trying", "error", err)
				}
				w.report(0, err)
				pause, mover.mapping = backoff.Delay(failures), nil // the table may have been altered
			case taken >= batchRows:
				pause, failures, lastBusy = 0, 0, time.Now()
			case taken > 0:
				pause, failures, lastBusy = busyPoll, 0, time.Now()
			default:
				failures = 0
			}
			next = time.After(pause)
		} else {
			w.report(0, nil)
		}
		select {
		case <-next:
		case <-l.Changed():
		case <-ctx.Done():
		}
	}
}

// holdsLease first hands over what is leaving: it is called between transactions.
func (m *mover) holdsLease() bool {
	active, leaving := m.lease.Parts()
	m.lease.Release(leaving)
	return active&m.part != 0
}
