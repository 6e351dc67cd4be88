package simulate

import (
	"context"
	"errors"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/driver"
	"github.com/surety-tx/surety/internal/handle"
)

// These are short, so that a world sees many recoveries. The attempts last for less
// than many an outage.
const (
	leaseTime   = 2 * time.Second
	callTimeout = time.Second
	keepTime    = 4 * time.Second
	inboxWindow = 8 * time.Second
)

var retries = surety.RetryPolicy{MaxAttempts: 12, Min: 100 * time.Millisecond, Max: 300 * time.Millisecond}

// process is an application with its engine, from its start until it stops or crashes.
type process struct {
	world *world
	// name is the same for the process that takes its place.
	name string
	// steady is true for the partner, whose calls may only be lost.
	steady bool
	db     *surety.DB[*session]
	engine *surety.Engine
	jobs   []job
	// began, if not nil, is told of each transaction that runs the application's code.
	began func(*transaction, driver.TxSetup)
	// committed, if not nil, is told of each commit, and may replace its answer.
	committed func(*transaction) error
	// refuses, if not nil, may fail a statement, and reset is told when the pool is reset.
	refuses func(statement string) error
	reset   func()

	life context.Context //nolint:containedctx // a process is one run
	stop context.CancelFunc
	over chan struct{}

	// The world's lock guards these. pause is how long it takes to be started again.
	ended       bool
	frozenUntil time.Time
	pause       time.Duration
}

func (w *world) newProcess(name string, db *database) *process {
	p := &process{world: w, name: name, over: make(chan struct{})}
	p.life, p.stop = context.WithCancel(context.Background())
	p.db = w.connect(p, db)
	return p
}

// connect returns Surety on a database. With no process, its calls meet no fault and take no time.
func (w *world) connect(p *process, db *database) *surety.DB[*session] {
	connected := surety.NewDB(&pool{p, db}, nil)
	if w.partitioned {
		// On SQLite one engine does all the work. This shares it out as on the other databases.
		dialect := handle.Of(connected.Store()).SQL.Dialect
		dialect.Partitions, dialect.Macros["part"] = 4, `(COALESCE(unicode(substr(NULLIF(ordering_key, ''), -1)), seq) & 3)`
	}
	return connected
}

// supervise starts a process again each time that it ends.
func (w *world) supervise(name string) {
	for {
		p := w.newProcess(name, w.shop)
		must(p.setUp())
		w.mu.Lock()
		if w.over {
			w.mu.Unlock()
			return
		}
		w.processes[name] = p
		w.mu.Unlock()
		go func() {
			err := p.engine.Run(p.life)
			w.mu.Lock()
			defer w.mu.Unlock()
			if !p.ended && (err != nil || p.life.Err() == nil) {
				w.broke("P7", "an engine stopped by itself", "%s: %v", name, err)
				p.pause = leaseTime
			}
			p.end()
		}()
		<-p.over
		time.Sleep(p.pause)
	}
}

func (p *process) setUp() (err error) {
	options := surety.EngineOptions{
		Routes: p.routes(), Retry: retries, Lease: leaseTime, ShutdownTimeout: callTimeout, Logger: p.logger(), NoHistory: p.world.noHistory,
		Retention: surety.Retention{History: keepTime, Transactions: keepTime, Inbox: inboxWindow},
	}
	if p.world.does(limitsWork) {
		options.Limits = map[string]surety.NamedLimit{partnerLimit: {Rate: limits[partnerLimit].Rate, Concurrency: limits[partnerLimit].Concurrency}}
	}
	p.optionsOfScenes(&options)
	if p.engine, err = surety.NewEngine(p.db.Store(), options); err != nil {
		return err
	}
	if len(options.Routes) > 0 {
		p.jobs = append(p.jobs, p.order, p.order)
	}
	for _, part := range []struct {
		work  string
		setUp func() error
	}{
		{inboxWork, p.subscribe}, {batchWork, p.subscribeToBatches}, {sagaWork, p.registerSaga},
		{workflowWork, p.registerTrips}, {tccWork, p.registerTCC}, {scheduleWork, p.registerSchedule},
	} {
		if p.world.does(part.work) {
			err = errors.Join(err, part.setUp())
		}
	}
	return errors.Join(err, p.registerScenes())
}

// end makes all of its later calls fail. The caller holds the world's lock.
func (p *process) end() {
	if p.ended {
		return
	}
	p.ended = true
	p.stop()
	p.world.shop.disconnect(p)
	close(p.over)
}

// awake waits while the process is frozen, and returns an error if it has ended.
func (p *process) awake() error {
	if p == nil {
		return nil
	}
	for {
		p.world.mu.Lock()
		ended, frozen := p.ended, time.Until(p.frozenUntil)
		p.world.mu.Unlock()
		switch {
		case ended:
			return errCrashed
		case frozen <= 0:
			return nil
		}
		time.Sleep(frozen)
	}
}

func (p *process) hasEnded() bool {
	select {
	case <-p.over:
		return true
	default:
		return false
	}
}
