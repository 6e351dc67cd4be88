package core

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/lease"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/telemetry"
)

// EngineConfig is an engine's settings, with the defaults filled in.
type EngineConfig struct {
	Store          *store.Store
	Logger         *slog.Logger
	Telemetry      *telemetry.Telemetry
	Retry          retry.Policy
	Lease          time.Duration
	Drain          time.Duration
	MaxConnections int
	// History says whether delivered messages are recorded.
	History bool
}

// Engine runs the background work that the other packages add to it.
type Engine struct {
	config EngineConfig

	mu      sync.Mutex
	started bool
	lanes   []lease.Lane
	tasks   []Task
	reports map[string]func() any

	partsMu sync.Mutex
	parts   map[any]any
}

// Task is background work that needs no lease.
type Task struct {
	// Start, if not nil, runs before any lane does. It returns within a few seconds.
	Start func(ctx context.Context)
	// Run starts nothing new once stop has ended, and returns when it has
	// finished what it began, or else soon after ctx ends.
	Run func(ctx, stop context.Context)
}

var errStarted = errors.New("the engine has already been run: subscribe and register before Run, and make a new engine to run again")

// NewEngine returns an engine with no work.
func NewEngine(config EngineConfig) *Engine {
	return &Engine{config: config, reports: map[string]func() any{}, parts: map[any]any{}}
}

// Config returns the settings.
func (e *Engine) Config() EngineConfig { return e.config }

// Part returns the engine's one value under key, made by create on first use.
// It is how a package keeps its state in an engine.
func Part[V any](e *Engine, key any, create func() V) V {
	e.partsMu.Lock()
	defer e.partsMu.Unlock()
	value, ok := e.parts[key].(V)
	if !ok {
		value = create()
		e.parts[key] = value
	}
	return value
}

// AddLane adds leased work, in place of any lane of the same name.
func (e *Engine) AddLane(lane lease.Lane) error {
	return e.add(func() {
		e.lanes = append(slices.DeleteFunc(e.lanes, func(l lease.Lane) bool { return l.Name == lane.Name }), lane)
	})
}

// AddTask adds work that every process does for itself.
func (e *Engine) AddTask(task Task) error {
	return e.add(func() { e.tasks = append(e.tasks, task) })
}

// AddReport adds a field to what the process tells operators of itself with
// each renewal of its leases. report must not block.
func (e *Engine) AddReport(name string, report func() any) error {
	return e.add(func() { e.reports[name] = report })
}

func (e *Engine) add(change func()) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.started {
		return errStarted
	}
	change()
	return nil
}

// Run does the work until stop ends, and then drains it.
func (e *Engine) Run(stop context.Context) error {
	if err := e.add(func() { e.started = true }); err != nil {
		return err
	}
	s := e.config.Store
	stop, stopNow := context.WithCancel(s.WithLimit(telemetry.Detach(stop), e.config.MaxConnections, e.config.Telemetry.Waited))
	defer stopNow()
	ctx, abort := context.WithCancel(context.WithoutCancel(stop))
	defer abort()
	context.AfterFunc(stop, func() { retry.Sleep(ctx, e.config.Drain); abort() })
	defer e.config.Telemetry.Close(ctx)
	if err := e.checkSchema(stop); err != nil {
		return err
	}

	var starting, running sync.WaitGroup
	for _, task := range e.tasks {
		starting.Add(1)
		running.Go(func() {
			if task.Start != nil {
				task.Start(stop)
			}
			starting.Done()
			task.Run(ctx, stop)
		})
	}
	starting.Wait()
	keeper := lease.Keeper{Store: s, Lanes: e.lanes, TTL: e.config.Lease, Drain: e.config.Drain, Info: e.info(), Logger: e.config.Logger}
	err := keeper.Run(stop)
	stopNow()

	stopped := make(chan struct{})
	go func() { running.Wait(); close(stopped) }()
	select {
	case <-stopped:
	case <-ctx.Done():
		select {
		case <-stopped:
		case <-time.After(taskGrace):
		}
	}
	if errors.Is(err, lease.ErrDrainTimeout) {
		e.config.Logger.Warn(err.Error())
		return nil
	}
	return err
}

// taskGrace is how long cancelled tasks get to close their streams.
const taskGrace = 500 * time.Millisecond

// checkSchema fails at once for what waiting cannot cure. A database that is
// merely down is waited for.
func (e *Engine) checkSchema(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_, err := e.config.Store.Check(ctx)
	if errors.Is(err, store.ErrNotMigrated) || errors.Is(err, store.ErrSchemaTooNew) || errors.Is(err, store.ErrSettings) {
		return err
	}
	return nil
}

func (e *Engine) info() func() string {
	host, _ := os.Hostname() // only a label
	fixed := map[string]any{"host": host, "pid": os.Getpid(), "started": time.Now().UTC()}
	return func() string {
		info := maps.Clone(fixed)
		for name, report := range e.reports {
			info[name] = report()
		}
		text, err := json.Marshal(info)
		if err != nil {
			return fmt.Sprintf(`{"error":%q}`, err.Error())
		}
		return string(text)
	}
}
