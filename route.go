package surety

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/offload"
	"github.com/surety-tx/surety/internal/relay"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// Route sends some topics to a destination. The first route that matches a
// message's topic takes it. A message that none matches waits, and holds back
// its key, until an engine with a route for it runs.
type Route struct {
	// Name stands in status, metrics and commands. It defaults to the topics,
	// or to "default" for a route that takes them all.
	Name string
	// Topics are patterns, in which * stands for any run of characters, dots
	// included. None means all topics.
	Topics []string
	// Transport reaches the destination. It stays the caller's to close.
	Transport transport.Transport
	// Concurrency is the most messages in flight in this process; a key never
	// has more than one. The default is 32, or 2048 for a broker that takes batches.
	Concurrency int
	// Rate is the most messages a second in this process. The default is no limit.
	Rate float64
	// Timeout bounds one send. The default is 30 seconds.
	Timeout time.Duration
	// Retry overrides fields of [EngineOptions.Retry].
	Retry RetryPolicy
	// OnDead says what a dead letter means for its key. The default is [Block].
	OnDead DeadPolicy
}

// DeadPolicy says what becomes of a key's later messages when one dies.
type DeadPolicy string

const (
	// Block keeps the order: they wait until the dead letter is retried with
	// success, or discarded.
	Block DeadPolicy = "block"
	// Skip lets them go on.
	Skip DeadPolicy = "skip"
)

func (p DeadPolicy) check() error {
	if p != "" && p != Block && p != Skip {
		return fmt.Errorf("%q is no policy for dead letters: use %q or %q", p, Block, Skip)
	}
	return nil
}

const defaultTimeout = 30 * time.Second

func addRelay(engine *core.Engine, routes []Route) error {
	if len(routes) == 0 {
		return nil
	}
	config := engine.Config()
	r := &relay.Relay{Store: config.Store, Lane: store.Outbox, History: config.History, Logger: config.Logger, Telemetry: config.Telemetry}
	for i, route := range routes {
		resolved, err := route.resolve(config.Retry)
		if err == nil && slices.ContainsFunc(r.Routes, func(other relay.Route) bool { return other.Name == resolved.Name }) {
			err = errors.New("an earlier route has that name: give each its own")
		}
		if err != nil {
			return fmt.Errorf("route %d (%q): %w", i+1, resolved.Name, err)
		}
		resolved.Transport = config.Telemetry.Sending(resolved.Name, route.Transport, offload.AtSend(config.Store, route.Transport))
		r.Routes = append(r.Routes, resolved)
	}
	return errors.Join(engine.AddLane(r.LeaseLane()), engine.AddReport("routes", func() any { return r.Health() }))
}

// resolve fills in the defaults and checks the result.
func (r Route) resolve(policy retry.Policy) (relay.Route, error) {
	resolved := relay.Route{
		Name:   cmp.Or(r.Name, store.Label(strings.Join(r.Topics, ","), store.MaxName), "default"),
		Topics: slices.Clone(r.Topics), Transport: r.Transport,
		Concurrency: cmp.Or(r.Concurrency, 32), Batch: 1, Rate: r.Rate,
		Timeout: cmp.Or(r.Timeout, defaultTimeout), Retry: retry.Policy(r.Retry).Or(policy), Skip: r.OnDead == Skip,
	}
	if len(r.Topics) == 0 {
		resolved.Topics = []string{"*"}
	}
	if batcher, ok := r.Transport.(transport.Batcher); ok && batcher.MaxBatch() > 1 {
		resolved.Batch, resolved.Concurrency = batcher.MaxBatch(), cmp.Or(r.Concurrency, 2048)
	}
	switch {
	case r.Transport == nil:
		return resolved, errors.New("it has no Transport: give it one from a package under transport")
	case slices.Contains(r.Topics, ""):
		return resolved, errors.New(`one of its topics is empty: use a pattern such as "orders.*"`)
	case r.Concurrency < 0 || r.Rate < 0 || math.IsNaN(r.Rate):
		return resolved, errors.New("its concurrency or rate is negative: use a positive one, or none")
	}
	return resolved, cmp.Or(r.OnDead.check(), retry.CheckDuration("its timeout", r.Timeout), store.CheckText("its name", resolved.Name, store.MaxName), resolved.Retry.Check())
}
