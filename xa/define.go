package xa

import (
	"errors"
	"slices"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/twophase"
)

// ErrInvalidDefinition means that a definition cannot run. The text around it
// names the branch and the remedy.
var ErrInvalidDefinition = errors.New("invalid XA definition")

var kind = twophase.Kind{Name: "xa", ErrInvalid: ErrInvalidDefinition}

// Definition is one version of a transaction whose input has the type S. It
// never changes, and is safe for concurrent use.
type Definition[S any] struct {
	shared   twophase.Definition
	branches []Branch[S]
}

// Define returns the transaction that prepares the branches in turn. A mistake
// in it is reported by [Register] and by [Run].
//
// No database sees a deadlock that spans two, and only the timeout ends it. So
// list the databases in the same order in every definition.
//
// Raise the version, which counts from 1, to add, remove or rename a branch or
// move it to another database, and keep the old one registered until its
// transactions have finished.
func Define[S any](name string, version int, branches ...Branch[S]) *Definition[S] {
	d := &Definition[S]{shared: kind.Define(name, version, len(branches)), branches: slices.Clone(branches)}
	for _, b := range branches {
		d.shared.Add(b.name, executor.Rules{Timeout: b.timeout}, b.mistake)
	}
	return d
}

// Timeout returns a copy of the definition whose transactions roll back if they
// are not decided so long after their start. The default is 30 seconds. It is
// also how long a caller that dies keeps its rows locked.
func (d *Definition[S]) Timeout(timeout time.Duration) *Definition[S] {
	changed := *d
	changed.shared.SetTimeout(timeout)
	return &changed
}

func (d *Definition[S]) inner() *twophase.Definition {
	if d == nil {
		return nil
	}
	return &d.shared
}

// Register makes an engine finish the definition's transactions that their
// callers leave, and watch its databases for branches in doubt. Call it before
// [surety.Engine.Run], once for each version that may still have transactions.
func Register[S any](engine *surety.Engine, d *Definition[S]) error {
	if err := kind.Usable(d.inner()); err != nil {
		return err
	}
	if engine == nil {
		return errors.New("xa.Register got a nil engine: call surety.NewEngine first")
	}
	if err := kind.Register(engine, d.inner(), d.runner(engine)); err != nil {
		return err
	}
	for _, b := range d.branches {
		if err := databasesOf((*core.Engine)(engine)).add(b.store, b.pool); err != nil {
			return err
		}
	}
	return nil
}

func (d *Definition[S]) runner(engine *surety.Engine) *runner {
	r := &runner{Definition: d.inner(), log: (*core.Engine)(engine).Config().Store}
	for _, b := range d.branches {
		r.stores = append(r.stores, b.store)
	}
	return r
}
