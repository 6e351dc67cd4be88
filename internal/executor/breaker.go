package executor

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// maxBreakers bounds them where their names come from data. Calls beyond it
// have none.
const maxBreakers = 4096

type breakers struct {
	mu     sync.Mutex
	byName map[breakerName]*breaker
}

// An undo has its own breaker, since it is often what still works.
type breakerName struct {
	name string
	undo bool
}

// breaker lets everything through if it is nil.
type breaker struct {
	mu    sync.Mutex
	inner retry.Breaker
	cause string
}

func (bs *breakers) get(name string, undo bool, policy retry.Policy) *breaker {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	key := breakerName{name, undo}
	if bs.byName == nil {
		bs.byName = map[breakerName]*breaker{}
	}
	if name != "" && bs.byName[key] == nil && len(bs.byName) < maxBreakers {
		bs.byName[key] = &breaker{inner: retry.Breaker{Policy: policy}}
	}
	return bs.byName[key]
}

func (b *breaker) allow(now time.Time) (cause string, allowed bool) {
	if b == nil {
		return "", true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cause, b.inner.Allow(now)
}

// record takes note of a call. One that got no answer during an outage costs no
// attempt. Any other failure does, so that a step that is broken for everyone
// still comes to an end.
func (b *breaker) record(id string, start time.Time, res *result, err error) {
	if b == nil || res.outcome == unrunnable {
		return
	}
	status := transport.Confirmed // a refusal is an answer too
	if res.outcome == failed || (res.outcome == outage && !errors.As(err, &NotYet{})) {
		status = transport.Failed
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	call := retry.Call{Key: id, Start: start, Outcome: transport.Outcome{Status: status}}
	if res.Attempt > 1 || res.outcome == outage || unanswered(err) {
		call.LastFailure = start // not one of a heap of bad ones, to hurry through
	}
	costs := b.inner.Record(time.Now(), call)
	if status == transport.Failed {
		b.cause = store.Clip(res.err, store.MaxError)
		if !costs && unanswered(err) {
			res.outcome = outage
		}
	}
}

func unanswered(err error) bool {
	var network net.Error
	return errors.Is(err, retry.ErrTimeout) || errors.As(err, &network)
}
