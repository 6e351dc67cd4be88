package relay

import (
	"context"
	"errors"
	"time"

	"github.com/surety-tx/surety/internal/engine/barrier"
	"github.com/surety-tx/surety/transport"
)

// waryFor is how long after the database seemed to go back each handler's commit is doubted.
const waryFor = 10 * time.Minute

// Committed goes with a subscriber's confirm, in the place of an error. If a failover loses
// the handler's commit, the parked row is all that is left of the message. So that row is
// deleted only by a transaction that finds the handler's row in the inbox.
type Committed struct {
	// Row is nil if the handler has none in the relay's store.
	Row *barrier.Barrier
}

func (Committed) Error() string { return "the message was handled" }

var errNotCommitted = errors.New("the handler succeeded, but its inbox row is not stored: a handler must not roll its transaction back")

// checkCommits makes a failure of each confirm whose inbox row is missing already, if there is
// cause for doubt. A handler that always rolls back, unseen by its driver, would otherwise
// pass for one failover after another, and never use up its attempts.
func (p *pump) checkCommits(ctx context.Context, items []*item, outcomes []transport.Outcome) {
	for i, it := range items {
		committed, _ := errors.AsType[Committed](outcomes[i].Err)
		if committed.Row == nil || (!it.Failed && !p.isWary()) {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, statementTimeout)
		_, found, err := barrier.Mark(ctx, p.Store, nil, *committed.Row)
		cancel()
		if err == nil && !found {
			outcomes[i] = transport.Outcome{Status: transport.Refused, Err: errNotCommitted}
		}
	}
}

func (r *Relay) isWary() bool {
	since := r.wentBack.Load()
	return since != nil && time.Since(*since) < waryFor
}
