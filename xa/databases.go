package xa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
)

// databases are those in which an engine's definitions have branches.
type databases struct {
	engine *core.Engine

	mu sync.Mutex
	// fit says which have passed their check.
	fit   map[*store.Store]*atomic.Bool
	pools []*pool
}

// pool keeps one connection free of branches. Without it, branches that wait for
// a prepared one's locks could take the connection that is to release them.
type pool struct {
	store.Pool
	size int
	room *semaphore.Weighted
}

type partKey struct{}

func databasesOf(engine *core.Engine) *databases {
	return core.Part(engine, partKey{}, func() *databases { return &databases{engine: engine, fit: map[*store.Store]*atomic.Bool{}} })
}

func (ds *databases) add(s *store.Store, p store.Pool) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if size := p.MaxConns(); size > 0 && !slices.ContainsFunc(ds.pools, func(other *pool) bool { return other.Pool == p }) {
		ds.pools = append(ds.pools, &pool{p, size, semaphore.NewWeighted(int64(size - 1))})
	}
	if ds.fit[s] != nil {
		return nil
	}
	ds.fit[s] = new(atomic.Bool)
	r := &recovery{config: ds.engine.Config(), database: s}
	return ds.engine.AddTask(core.Task{Run: func(_, stop context.Context) { r.run(stop) }})
}

// check asks a database whether it is set up for XA, until it has said yes.
func (ds *databases) check(ctx context.Context, s *store.Store) error {
	ds.mu.Lock()
	fit := ds.fit[s]
	ds.mu.Unlock()
	if fit == nil {
		return errors.New("its DB is not that of the definition that was registered, so nothing would recover it: run the registered one")
	}
	if fit.Load() {
		return nil
	}
	err := s.CheckXA(ctx)
	fit.Store(err == nil)
	return err
}

// admit waits until the pools have room for so many branches each. All callers
// take them in one order.
func (ds *databases) admit(ctx context.Context, branches map[store.Pool]int) (leave func(), err error) {
	ds.mu.Lock()
	pools := ds.pools
	ds.mu.Unlock()
	var taken []*pool
	leave = func() {
		for _, p := range taken {
			p.room.Release(int64(branches[p.Pool]))
		}
	}
	for _, p := range pools {
		switch n := branches[p.Pool]; {
		case n == 0:
			continue
		case n >= p.size:
			err = fmt.Errorf("a pool of %d connections is too small for %d branches and their decision: allow it %d or more", p.size, n, n+1)
		default:
			err = p.room.Acquire(ctx, int64(n))
		}
		if err != nil {
			leave()
			return nil, err
		}
		taken = append(taken, p)
	}
	return leave, nil
}
