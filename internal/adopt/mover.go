package adopt

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	// lookRows is the most rows that one look lists. More than a batch, so that a
	// table with no index is not scanned for each, and held rows hide no others.
	lookRows = 5000
	// One transaction takes up to batchRows, and up to batchBytes unless its
	// only row is larger.
	batchRows  = 500
	batchBytes = 4 << 20
	// maxNewSetbacks ends a round in which row after row fails.
	maxNewSetbacks = 16
)

// errHandedOver ends a round: the lease may come back, but no row may be skipped.
var errHandedOver = errors.New("the table has been handed over")

// mover is a worker during one membership.
type mover struct {
	*worker
	lease   *lease.Lease
	part    store.Parts
	mapping *Mapping
	// setbacks are the rows, by handle, that the database refused to mark.
	setbacks map[string]setback
}

type setback struct {
	failures int
	until    time.Time
	err      error
}

// round is the work on one look's rows.
type round struct {
	*mover
	// heldKeys have a row that was passed over, which their later rows wait for.
	heldKeys                 map[string]bool
	taken, held, newSetbacks int
}

// round takes the rows that are pending now, in order, and returns how many.
func (m *mover) round(ctx context.Context) (int, error) {
	rows, err := m.look(ctx)
	if err != nil {
		return 0, err
	}
	r := round{mover: m, heldKeys: map[string]bool{}}
	var trouble error
	known := m.setbacks
	m.setbacks = map[string]setback{}
	for _, row := range rows {
		if s, ok := known[row.Handle]; ok {
			m.setbacks[row.Handle], trouble = s, s.err
		}
	}
	for chunk := range slices.Chunk(rows, batchRows) {
		if err := r.takeByWeight(ctx, chunk); errors.Is(err, errHandedOver) {
			break
		} else if err != nil {
			return r.taken, err
		}
	}
	m.report(r.held, trouble)
	return r.taken, nil
}

func (m *mover) look(ctx context.Context) (rows []store.AppRow, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if m.mapping == nil {
		if m.mapping, err = m.bind(ctx); err != nil {
			return nil, err
		}
	}
	return m.store.PendingRows(ctx, &m.mapping.sql, lookRows)
}

func (r *round) takeByWeight(ctx context.Context, rows []store.AppRow) error {
	weighing, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	weights, err := r.store.WeighRows(weighing, &r.mapping.sql, rows)
	for err == nil && len(rows) > 0 {
		if !r.holdsLease() {
			return errHandedOver
		}
		n, size := 1, weights[rows[0].Handle]
		for ; n < len(rows) && size+weights[rows[n].Handle] <= batchBytes; n++ {
			size += weights[rows[n].Handle]
		}
		err, rows = r.take(ctx, rows[:n]), rows[n:]
	}
	return err
}

// take moves rows in one transaction. If the database refuses that, it halves
// them until it has the row at fault, which then holds back only its key.
func (r *round) take(ctx context.Context, rows []store.AppRow) error {
	err := r.tryTake(ctx, rows)
	if err == nil || errors.Is(err, store.ErrFenced) || !r.answers(ctx) {
		return err
	}
	if half := len(rows) / 2; half > 0 {
		if err := r.take(ctx, rows[:half]); err != nil {
			return err
		}
		return r.take(ctx, rows[half:])
	}
	row := rows[0]
	failures := r.setbacks[row.Handle].failures + 1
	wait := retry.Policy{Min: 250 * time.Millisecond, Max: time.Minute}.Delay(failures)
	r.setbacks[row.Handle] = setback{failures: failures, until: time.Now().Add(wait), err: err}
	r.heldKeys[r.mapping.gate(row)] = true
	r.held++
	if retry.Noteworthy(failures) {
		r.logger.Error("a row cannot be taken; it and its key wait", "row", row.String(), "error", err)
	}
	if failures == 1 {
		r.newSetbacks++
	}
	if r.newSetbacks == maxNewSetbacks {
		return err
	}
	return nil
}

func (r *round) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return answers(ctx, r.store)
}

func (r *round) tryTake(ctx context.Context, rows []store.AppRow) error {
	now := time.Now()
	ready := slices.DeleteFunc(slices.Clone(rows), func(row store.AppRow) bool {
		return now.Before(r.setbacks[row.Handle].until) || r.waits(row)
	})
	var chosen []store.Adopted
	choose := func(locked map[string]store.AppRow) []store.Adopted {
		chosen = nil
		for _, listed := range rows {
			if row, ok := locked[listed.Handle]; ok && !r.waits(row) {
				chosen = append(chosen, r.mapping.message(row))
			} else {
				r.heldKeys[r.mapping.gate(listed)] = true
			}
		}
		return chosen
	}
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if len(ready) == 0 {
		choose(nil)
	} else if err := r.store.TakeRows(ctx, r.lease.Fence(r.part), &r.mapping.sql, ready, choose); err != nil {
		return err
	}
	r.taken, r.held = r.taken+len(chosen), r.held+len(rows)-len(chosen)
	if len(chosen) > 0 {
		r.store.Wake(store.Outbox)
	}
	for _, a := range chosen {
		if a.Fault != "" {
			r.logger.Error("a row is now a dead letter", "id", store.Label(a.ID, store.MaxName), "error", a.Fault)
		}
	}
	return nil
}

func (r *round) waits(row store.AppRow) bool {
	key := r.mapping.gate(row)
	return key != "" && r.heldKeys[key]
}
