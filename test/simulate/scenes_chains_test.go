package simulate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/test/torture/check"
	"github.com/surety-tx/surety/workflow"
)

func TestLocalStepsKeepTheirOrderThroughFailovers(t *testing.T) {
	expectPromisesHold(t, 4, "local-chains", "short-tails")
}

// chain is the state of a saga or workflow whose steps are all local.
type chain struct {
	// Seen gets the name of each step, unless the chain is Still: a state that changes gives a failover away.
	ID, Seen       string
	Refuses, Still bool
}

// localChains runs sagas and workflows of local steps alone. A failover takes their
// effects back together with their progress, so it excuses nothing.
func localChains(w *world) scene {
	const (
		steps       = "abcd"
		completed   = "start a ab abc abcd"
		compensated = "start a ab abc -c -b -a"
	)
	do := func(ctx context.Context, tx *session, c *chain, step string) error {
		before, _, _ := strings.Cut(steps, step)
		if !c.Still {
			before, c.Seen = c.Seen, c.Seen+step
		}
		if c.Refuses && strings.HasSuffix(steps, step) {
			return fmt.Errorf("%w: %w", surety.ErrPermanent, errPlanned)
		}
		return insert(ctx, tx, "chains", c.ID, before+step)
	}
	return scene{
		register: func(p *process) error {
			var ofSaga []saga.Step[chain]
			var ofWorkflow []workflow.Step[chain, chain]
			for step := range strings.SplitSeq(steps, "") {
				ofSaga = append(ofSaga, saga.Local(p.db, step,
					func(ctx context.Context, tx *session, c *chain) error { return do(ctx, tx, c, step) },
					func(ctx context.Context, tx *session, c *chain) error {
						return insert(ctx, tx, "chains", c.ID, "-"+step)
					}))
				ofWorkflow = append(ofWorkflow, workflow.Local(p.db, step,
					func(ctx context.Context, tx *session, c chain) (chain, error) {
						err := do(ctx, tx, &c, step)
						return c, err
					},
					func(ctx context.Context, tx *session, c, _ chain) error {
						return insert(ctx, tx, "chains", c.ID, "-"+step)
					}))
			}
			asSaga := saga.Define("chain", 1, ofSaga...)
			asWorkflow := workflow.Define("links", func(run *workflow.Run, c chain) (_ chain, err error) {
				for i := 0; i < len(ofWorkflow) && err == nil; i++ {
					c, err = ofWorkflow[i].Do(run, c)
				}
				return c, err
			})
			p.jobs = append(p.jobs, func(ctx context.Context, id string, dice *rand.Rand) error {
				c, isSaga := chain{ID: id, Refuses: dice.IntN(2) == 0, Still: dice.IntN(2) == 0}, dice.IntN(2) == 0
				return p.db.InTx(ctx, func(ctx context.Context, tx *session) error {
					if err := insert(ctx, tx, "chains", id, "start"); err != nil {
						return err
					}
					if isSaga {
						return saga.Start(ctx, p.db, tx, asSaga, id, c)
					}
					return workflow.Start(ctx, p.db, tx, asWorkflow, id, c)
				})
			})
			return errors.Join(saga.Register(p.engine, asSaga), workflow.Register(p.engine, asWorkflow))
		},
		judge: func(*check.Evidence) {
			for _, story := range selectAll(w.shop, `SELECT id || ': ' || group_concat(step, ' ' ORDER BY rowid) FROM chains GROUP BY id`, oneText) {
				if _, effects, _ := strings.Cut(story, ": "); effects != completed && effects != compensated {
					w.broke("P5", "local steps did not each take effect once and in order", "%s", story)
				}
				w.verdict.Seen["chains of local steps"]++
			}
		},
	}
}
