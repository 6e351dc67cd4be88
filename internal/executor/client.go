package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
)

// news is the lane to [store.Store.Wake] when any transaction may be due.
const news = "transactions"

func wake(s *store.Store, lane string) {
	s.Wake(lane)
	s.Wake(news)
}

// Start stores a new transaction in c's transaction, or at once if c is nil,
// and reports false if one with its key exists. The caller sets the key, Lane,
// Data, Progress and perhaps Version.
func Start(ctx context.Context, s *store.Store, c store.Conn, t *Txn) (started bool, err error) {
	if err := t.prepare(ctx); err != nil {
		return false, err
	}
	if t.undecided() {
		return s.InsertTxn(ctx, c, &t.Txn, t.Timeout)
	}
	if started, err = s.InsertTxn(ctx, c, &t.Txn, 0); started {
		lane := t.Lane
		hubOf(s).expect(t.TxnKey, lane)
		afterCommit(ctx, c, func() { wake(s, lane) })
	}
	return started, err
}

func afterCommit(ctx context.Context, c store.Conn, hint func()) {
	if c == nil {
		hint()
	} else {
		core.AfterCommit(ctx, hint)
	}
}

// prepare checks here what the database would, since a failed statement spoils
// the caller's transaction.
func (t *Txn) prepare(ctx context.Context) (err error) {
	t.CorrelationID = cmp.Or(t.CorrelationID, core.CorrelationID(ctx), t.ID)
	err = cmp.Or(
		store.CheckText("its id", t.ID, store.MaxName), store.CheckText("its name", t.Name, store.MaxName),
		store.CheckText("its correlation id", t.CorrelationID, store.MaxName), t.checkLimits())
	switch {
	case t.ID == "":
		err = errors.New("its id is empty: give it one, such as the order's")
	case t.TwoPhase && t.Timeout <= 0:
		err = errors.New("it has no timeout: give it one, so that it ends if its caller dies")
	}
	if err != nil {
		return fmt.Errorf("%w: %s: %w", ErrInvalid, describe(t.TxnKey), err)
	}
	carrier := propagation.MapCarrier{}
	if (propagation.TraceContext{}).Inject(ctx, carrier); len(carrier) > 0 {
		trace, _ := json.Marshal(carrier) // strings always encode
		t.Trace = string(trace)
	}
	if t.State = Running; t.undecided() {
		t.State = Open
	}
	t.Txn.Progress, err = json.Marshal(&t.Progress)
	return err
}

// context gives ctx the correlation id and trace that the transaction began with.
func (t *Txn) context(ctx context.Context) context.Context {
	var carrier propagation.MapCarrier
	if t.Trace != "" && json.Unmarshal([]byte(t.Trace), &carrier) == nil {
		ctx = propagation.TraceContext{}.Extract(ctx, carrier)
	}
	return core.WithCorrelationID(ctx, t.CorrelationID)
}

// Read returns a transaction, or [ErrNotFound].
func Read(ctx context.Context, s *store.Store, key Key) (*Txn, error) { return read(ctx, s, nil, key) }

func read(ctx context.Context, s *store.Store, c store.Conn, key Key) (*Txn, error) {
	row, found, err := s.ReadTxn(ctx, c, key)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("%w: %s has not been started, or was deleted after it finished", ErrNotFound, describe(key))
	}
	return Decode(row), nil
}

// Log returns a transaction's log, up to the moment at which it was read.
func Log(ctx context.Context, s *store.Store, t *Txn) ([]Entry, error) {
	log := []Entry{{At: t.CreatedAt, Event: "started"}}
	err := s.TxnLog(ctx, &t.Txn, func(at int64, text []byte) error {
		var entries []Entry
		err := json.Unmarshal(text, &entries)
		for _, e := range entries {
			e.At = at
			log = append(log, e)
		}
		return err
	})
	return log, err
}

// Update changes a transaction under its row's lock, in c's transaction or, if
// c is nil, in one of its own. Nothing is written unless change returns nil and
// has noted something. It returns the transaction also with change's error.
func Update(ctx context.Context, s *store.Store, c store.Conn, key Key, change func(*Txn) error) (t *Txn, err error) {
	err = s.InTxnTx(ctx, c, func(c store.Conn) error {
		before, err := read(ctx, s, c, key)
		if err != nil {
			return err
		}
		t = before.clone()
		if err := t.change(change); err != nil || len(t.log) == 0 {
			return err
		}
		switch t.settle(); {
		case t.Finished():
			t.DueAt = 0
		case t.undecided():
			t.DueAt = t.Deadline()
		default:
			t.DueAt = s.TxnNow(&t.Txn) - clockSlack.Microseconds()
		}
		w, err := t.write(before, 0)
		if err != nil {
			return err
		}
		saved, err := s.SaveTxn(ctx, c, w)
		if t.Rev++; err == nil && !saved {
			err = fmt.Errorf("%s changed while it was locked: try again", describe(key))
		}
		return err
	})
	if err == nil && len(t.log) > 0 && !t.undecided() {
		lane := t.Lane
		afterCommit(ctx, c, func() { wake(s, lane) })
	}
	return t, err
}

// clockSlack makes a row due by a clock that counts only milliseconds.
const clockSlack = 2 * time.Millisecond

func (t *Txn) change(change func(*Txn) error) error {
	if err := change(t); err != nil {
		return err
	}
	if err := t.checkLimits(); err != nil {
		return fmt.Errorf("%w: %s: %w", ErrInvalid, describe(t.TxnKey), err)
	}
	return nil
}

// Attended returns the lanes that a live process works on.
func Attended(ctx context.Context, s *store.Store) (map[string]bool, error) {
	members, _, err := s.Members(ctx)
	attended := map[string]bool{}
	for _, m := range members {
		var lanes map[string]string
		err = cmp.Or(err, json.Unmarshal([]byte(m.Lanes), &lanes))
		for lane := range lanes {
			attended[lane] = true
		}
	}
	return attended, err
}
