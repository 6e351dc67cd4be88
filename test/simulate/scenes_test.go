package simulate

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/test/torture/check"
)

// A scene is a rare situation that a world has only if -work names it, beside the
// work that it needs. Each shows the loss of a mechanism that ordinary worlds leave
// idle: see test/planted.
type scene struct {
	// options and register set up each process. Any function may be nil.
	options  func(p *process, options *surety.EngineOptions)
	register func(p *process) error
	// judge adds to the evidence, or reports what it finds broken. It runs under the world's lock.
	judge func(e *check.Evidence)
}

// scenes make a scene for a world that has not begun.
var scenes = map[string]func(w *world) scene{
	// These need the relay.
	"uneven-routes": unevenRoutes, "lost-start": lostStart, "lost-lease": lostLease,
	"unanswered-parking": unansweredParking, "buried-parking": buriedParking, "inherited-parking": inheritedParking,
	"stored-routes": storedRoutes, "backlog": backlog, "history": history,
	// These need the inbox.
	"uneven-retention": unevenRetention, "fatal-handler": fatalHandler, "frozen-handler": frozenHandler,
	// These need nothing else.
	"mailbox": mailbox, "bad-deploy": badDeploy, "shared-commits": sharedCommits, "local-chains": localChains, "feed": feed,
	// These go with any work, though the feed stands no lost commits.
	"switchover": switchover, "short-tails": shortTails, "unanswered-commits": unansweredCommits,
}

var sceneNames = slices.Sorted(maps.Keys(scenes))

// expectPromisesHold runs a few worlds of a scene that once showed a fault.
func expectPromisesHold(t *testing.T, worlds int, work ...string) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	s := newStock(t)
	for number := range worlds {
		r := s.simulate(t, plan{Seed: *seed, Number: number, Work: work, Kinds: []faultKind{lostAnswer}})
		if len(r.Violations) > 0 {
			t.Errorf("%v, world %d: %+v", work, number, r.Violations[0])
			keepTrace(r)
		}
	}
}

func (w *world) setScenes() {
	for _, name := range w.work {
		if set := scenes[name]; set != nil {
			w.scenes = append(w.scenes, set(w))
		}
	}
}

func (p *process) optionsOfScenes(options *surety.EngineOptions) {
	for _, s := range p.world.scenes {
		if s.options != nil {
			s.options(p, options)
		}
	}
}

func (p *process) registerScenes() (err error) {
	for _, s := range p.world.scenes {
		if s.register != nil && err == nil {
			err = s.register(p)
		}
	}
	return err
}

func (w *world) judgeScenes(e *check.Evidence) {
	for _, s := range w.scenes {
		if s.judge != nil {
			s.judge(e)
		}
	}
}

// prepare runs a statement on the shop's database, with no fault.
func (w *world) prepare(statement string, args ...any) {
	must(w.observer.InTx(context.Background(), func(ctx context.Context, tx *session) error {
		_, err := tx.Exec(ctx, statement, args...)
		return err
	}))
}

// found is [world.broke] for a caller that does not hold the lock.
func (w *world) found(promise, kind, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broke(promise, kind, format, args...)
}

func oneText(text *string) []any { return []any{text} }
