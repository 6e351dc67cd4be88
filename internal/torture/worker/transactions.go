package main

import (
	"context"
	crand "crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/tcc"
	"github.com/surety-tx/surety/xa"
)

// decisionTimeout is short enough for a pause to outlast it.
const decisionTimeout = 3 * time.Second

// deal is a transaction's input.
type deal struct {
	ID string
	// Refuses names the step that refuses, and Silent the one that takes effect
	// and never says so.
	Refuses, Silent string
}

// newDeal has one of the steps refuse in a quarter of all deals.
func newDeal(steps ...string) deal {
	d := deal{ID: crand.Text()}
	if oneIn(4) {
		d.Refuses = steps[rand.N(len(steps))]
	}
	return d
}

func (d deal) doomed() bool { return d.Refuses != "" || d.Silent != "" }

type effectFunc = func(context.Context, *sql.Tx, deal) error

// effect writes a row for a phase of a step.
func (db *database) effect(step, phase string) effectFunc {
	return func(ctx context.Context, tx *sql.Tx, d deal) error {
		defer db.linger()
		return db.insert(ctx, tx, "effects", d.ID, step, phase, time.Now().UnixMicro())
	}
}

// attempt is an effect after which the step may refuse.
func (db *database) attempt(step, phase string) effectFunc {
	return func(ctx context.Context, tx *sql.Tx, d deal) error {
		if err := db.effect(step, phase)(ctx, tx, d); err != nil || d.Refuses != step {
			return err
		}
		return fmt.Errorf("%w: %w", surety.ErrPermanent, errPlanned)
	}
}

func (w *worker) registerSaga() (job func(context.Context) error, err error) {
	local := func(fn effectFunc) func(context.Context, *sql.Tx, *deal) error {
		return func(ctx context.Context, tx *sql.Tx, d *deal) error { return fn(ctx, tx, *d) }
	}
	checkout := saga.Define("checkout", 1,
		saga.Local(w.home.DB, "create", local(w.home.attempt("create", "do")), local(w.home.effect("create", "undo"))),
		saga.Parallel(remoteStep(w.next, "reserve"), remoteStep(w.branches[1], "charge")),
		saga.Sleep[deal]("cool", 100*time.Millisecond),
		saga.Local(w.home.DB, "confirm", local(w.home.attempt("confirm", "do")), nil))
	return func(ctx context.Context) error {
		d := newDeal("reserve", "charge", "confirm")
		if oneIn(20) {
			d.Silent = "charge"
		}
		return w.home.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
			if err := w.home.insert(ctx, tx, "started", d.ID, "saga", d.doomed()); err != nil {
				return err
			}
			if err := saga.Start(ctx, w.home.DB, tx, checkout, d.ID, d); err != nil || !oneIn(10) {
				return err
			}
			return errPlanned
		})
	}, saga.Register(w.engine, checkout)
}

// remoteStep calls a participant in another database, and loses some of its replies.
func remoteStep(db *database, name string) saga.Step[deal] {
	p := saga.NewParticipant(db.DB, name)
	reply := func(err error, lost bool) error {
		switch linger(); {
		case err == nil && (lost || oneIn(15)):
			return errPlanned
		case err == nil || errors.Is(err, surety.ErrPermanent):
			return err
		}
		return fmt.Errorf("%w: %w", surety.ErrUnavailable, err)
	}
	return saga.Remote(name,
		func(ctx context.Context, call saga.Call, d *deal) error {
			return reply(p.Do(ctx, call.Key, func(ctx context.Context, tx *sql.Tx) error { return db.attempt(name, "do")(ctx, tx, *d) }), d.Silent == name)
		},
		func(ctx context.Context, call saga.Call, d *deal) error {
			return reply(p.Undo(ctx, call.Key, func(ctx context.Context, tx *sql.Tx) error { return db.effect(name, "undo")(ctx, tx, *d) }), false)
		}).Timeout(decisionTimeout)
}

func (w *worker) registerTCC() (job func(context.Context) error, err error) {
	branch := func(db *database, name string) tcc.Branch[deal] {
		return tcc.Local(db.DB, name, db.attempt(name, "try"), db.effect(name, "confirm"), db.effect(name, "cancel"))
	}
	transfer := tcc.Define("transfer", 1, branch(w.next, "debit"), branch(w.branches[1], "credit")).Timeout(decisionTimeout)
	return w.twoPhase("tcc", func(ctx context.Context, d deal) (bool, error) {
		result, err := tcc.Run(ctx, w.engine, transfer, d.ID, d)
		return result.Committed, err
	}), tcc.Register(w.engine, transfer)
}

func (w *worker) registerXA() (job func(context.Context) error, err error) {
	branch := func(db *database, name string) xa.Branch[deal] {
		return xa.On(db.DB, name, func(ctx context.Context, tx *sql.Tx, d deal) error {
			if err := db.send(ctx, tx, w.anyDestination(), surety.Message{}, d.ID+name); err != nil {
				return err
			}
			return db.attempt(name, "work")(ctx, tx, d)
		})
	}
	transfer := xa.Define("transfer", 1, branch(w.branches[0], "debit"), branch(w.branches[1], "credit")).Timeout(decisionTimeout)
	return w.twoPhase("xa", func(ctx context.Context, d deal) (bool, error) {
		result, err := xa.Run(ctx, w.engine, transfer, d.ID, d)
		return result.Committed, err
	}), xa.Register(w.engine, transfer)
}

// twoPhase records a transaction before it runs, and then the answer that it gave.
func (w *worker) twoPhase(kind string, run func(context.Context, deal) (committed bool, err error)) func(context.Context) error {
	return func(ctx context.Context) error {
		d := newDeal("debit", "credit")
		if err := w.home.record(ctx, "started", d.ID, kind, d.doomed()); err != nil {
			return err
		}
		committed, err := run(ctx, d)
		if err != nil {
			return err
		}
		return w.home.record(ctx, "answers", d.ID, committed)
	}
}
