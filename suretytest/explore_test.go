package suretytest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/suretytest"
)

func start(kit *suretytest.Kit[*sql.Tx], steps ...saga.Step[order]) *saga.Definition[order] {
	d := saga.Define("checkout", 1, steps...)
	kit.Register(func(e *surety.Engine) error { return saga.Register(e, d) })
	kit.InTx(func(ctx context.Context, tx *sql.Tx) error {
		return saga.Start(ctx, kit.DB, tx, d, "order-1", order{Total: 30})
	})
	return d
}

func to(topic string) func(order) (surety.Message, error) {
	return func(order) (surety.Message, error) { return surety.Message{Topic: topic}, nil }
}

func status(t testing.TB, kit *suretytest.Kit[*sql.Tx], d *saga.Definition[order]) surety.TxnState {
	t.Helper()
	result, err := saga.Get(t.Context(), kit.DB.Store(), d, "order-1")
	if err != nil {
		t.Fatal(err)
	}
	return result.State
}

func TestSagaOfEveryKindOfStepAddsUp(t *testing.T) {
	var mu sync.Mutex
	ends := map[surety.TxnState]int{}
	explore(t, func(t testing.TB) {
		kit := suretytest.New(t, `CREATE TABLE stock (units INTEGER)`, `INSERT INTO stock VALUES (10)`)
		card, points, courier := &bank{keys: map[string]string{}}, &bank{keys: map[string]string{}}, &bank{keys: map[string]string{}}
		warehouse := saga.NewParticipant(kit.DB, "warehouse").Subscriber(
			func(ctx context.Context, tx *sql.Tx, _ surety.Message) (any, error) {
				return nil, moveStock(-1)(ctx, tx, nil)
			},
			func(ctx context.Context, tx *sql.Tx, _ surety.Message) error { return moveStock(+1)(ctx, tx, nil) })
		kit.Subscribe("stock.reserve", warehouse)
		kit.Subscribe("stock.release", warehouse)
		kit.Subscribe("saga.checkout.replies", kit.DB.Inbox("sagas", saga.Receive(kit.DB)))
		d := start(kit,
			saga.Command[any](kit.DB, "reserve", time.Hour, to("stock.reserve"), nil, to("stock.release")),
			saga.Parallel(saga.Remote("card", card.charge, card.refund), saga.Remote("points", points.charge, points.refund)),
			saga.Sleep[order]("cool off", 48*time.Hour),
			saga.Remote("ship", courier.charge, nil).PointOfNoReturn())
		kit.Finish()

		end := status(t, kit, d)
		want, ended := map[surety.TxnState]int{surety.TxnCompleted: 30, surety.TxnCompensated: 0}[end]
		got := []int{30 * (10 - number(t, kit.SQL, `SELECT units FROM stock`)), card.taken, points.taken, courier.taken}
		if !ended || !slices.Equal(got, []int{want, want, want, want}) {
			t.Errorf("the saga is %s with %v", end, got)
		}
		mu.Lock()
		defer mu.Unlock()
		ends[end]++
	})
	if ends[surety.TxnCompleted] < 20 || ends[surety.TxnCompensated] < 10 {
		t.Errorf("the runs ended %v", ends)
	}
}

func TestParallelStepsAreTriedInBothOrders(t *testing.T) {
	wantStory(t, func(t testing.TB) {
		var first string
		step := func(name string) saga.Step[order] {
			return saga.Remote(name, func(context.Context, saga.Call, *order) error {
				if first == "" {
					first = name
				}
				return nil
			}, nil)
		}
		kit := suretytest.New(t)
		d := start(kit, saga.Parallel(step("open"), step("pay")))
		if kit.Finish(); status(t, kit, d) == surety.TxnCompleted && first != "open" {
			t.Error("paid into an account that was not open")
		}
	}, `
!  1. Step "open" is slow, and the others overtake it.
   2. Step "pay" runs.
   3. Step "open" runs.
   4. Saga checkout "order-1" is completed.
`, "not open")
}

// refundsTwice has a mistake that no one fault shows.
func refundsTwice(t testing.TB) {
	refunds := 0
	kit := suretytest.New(t)
	start(kit, saga.Remote("charge",
		func(context.Context, saga.Call, *order) error { return nil },
		func(context.Context, saga.Call, *order) error { refunds++; return nil }))
	if kit.Finish(); refunds > 1 {
		t.Fatalf("%d refunds", refunds)
	}
}

func TestFailureOfTwoFaultsIsReplayedExactly(t *testing.T) {
	with := func(opts suretytest.Options) func(testing.TB) {
		return func(t testing.TB) { suretytest.Explore(t, opts, refundsTwice) }
	}
	found := wantFailure(t, with(suretytest.Options{Parallel: 3}), "fails with 2 faults", "explore_test.go:", "2 refunds",
		`go test -run '^TestFailureOfTwoFaultsIsReplayedExactly$'`)
	t.Log(found)
	replay := regexp.MustCompile(`SURETYTEST_REPLAY=(\S+)`).FindStringSubmatch(found)[1]
	wantFailure(t, with(suretytest.Options{Replay: replay}), found)
	wantFailure(t, with(suretytest.Options{Replay: "99.lose"}), "does not fit")
	wantFailure(t, with(suretytest.Options{Replay: "lose"}), "is no replay")
	t.Setenv("SURETYTEST_REPLAY", replay)
	wantFailure(t, with(suretytest.Options{Faults: 1}), found)
}

func TestMessageEnqueuedInAnotherTransactionIsCaught(t *testing.T) {
	wantStory(t, func(t testing.TB) {
		kit := suretytest.New(t, invoices)
		kit.Request(func(ctx context.Context, _ *surety.Engine) error {
			if err := kit.DB.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
				return update(`INSERT INTO invoices VALUES (?)`)(ctx, tx, 30)
			}); err != nil {
				return err
			}
			return kit.DB.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
				return kit.DB.Enqueue(ctx, tx, surety.Message{Topic: "invoiced"})
			})
		})
		kit.Finish()
		if n := number(t, kit.SQL, `SELECT COUNT(*) FROM invoices`); n != len(kit.Published()) {
			t.Errorf("%d invoices and %d messages", n, len(kit.Published()))
		}
	}, `
   1. A request begins.
!  2. A transaction commits, but the connection breaks before the database says so.
`, "1 invoices and 0 messages")
}

func TestMessagesKeepTheOrderOfTheirKeyAlone(t *testing.T) {
	received := func(secondKey string) func(testing.TB) {
		return func(t testing.TB) {
			kit := suretytest.New(t, `CREATE TABLE seen (payload TEXT)`)
			kit.Subscribe("orders", kit.DB.Inbox("audit", func(ctx context.Context, tx *sql.Tx, m surety.Message) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO seen VALUES (?)`, string(m.Payload))
				return err
			}))
			kit.InTx(func(ctx context.Context, tx *sql.Tx) error {
				return kit.DB.Enqueue(ctx, tx, surety.Message{Topic: "orders", Key: "a", Payload: []byte("1")},
					surety.Message{Topic: "orders", Key: secondKey, Payload: []byte("2")})
			})
			kit.Finish()
			if got := number(t, kit.SQL, `SELECT group_concat(payload, '' ORDER BY rowid) FROM seen`); got != 12 {
				t.Errorf("handled in the order %d", got)
			}
		}
	}
	explore(t, received("a"))
	wantStory(t, received("b"), `
!  1. The broker holds up a message on "orders" with key "a".
   2. Subscriber "audit" gets a message on "orders" with key "b".
   3. Subscriber "audit" gets a message on "orders" with key "a".
`, "in the order 21")
}

func TestDeadLetterThatAFaultCausesIsAFailure(t *testing.T) {
	wantFailure(t, func(t testing.TB) {
		suretytest.Explore(t, suretytest.Options{}, func(t testing.TB) {
			kit, seen := suretytest.New(t), false
			kit.Subscribe("orders", surety.Subscriber{Name: "naive", Handle: func(context.Context, surety.Message) error {
				if seen {
					return fmt.Errorf("%w: duplicate\x1b[2J", surety.ErrPermanent)
				}
				seen = true
				return nil
			}})
			kit.Deliver(surety.Message{Topic: "orders"})
			kit.Finish()
		})
	}, "will deliver a message on \"orders\" twice", `dead letter: orders: permanent failure: duplicate\x1b[2J`)
}

func TestCompensationThatCannotSucceedIsAFailure(t *testing.T) {
	failure := wantFailure(t, func(t testing.TB) {
		suretytest.Explore(t, suretytest.Options{}, func(t testing.TB) {
			kit, charged := suretytest.New(t), false
			start(kit, saga.Remote("charge",
				func(context.Context, saga.Call, *order) error { charged = true; return nil },
				func(context.Context, saga.Call, *order) error {
					if !charged {
						return errors.Join(errors.New("no such charge"), surety.ErrPermanent)
					}
					return nil
				}))
			kit.Finish()
		})
	}, "an operator retries it", `saga checkout "order-1" is stuck: compensating step "charge": no such charge`)
	if !strings.Contains(failure, "explore_test.go:") {
		t.Errorf("the failure does not name the test's line:\n%s", failure)
	}
}

func TestMisuseOfExploreIsNamed(t *testing.T) {
	for want, test := range map[string]func(testing.TB){
		"nothing to explore": func(testing.TB) { suretytest.New(t).Finish() },
		"panic: oops":        func(testing.TB) { panic("oops") },
	} {
		wantFailure(t, func(t testing.TB) { suretytest.Explore(t, suretytest.Options{}, test) }, want)
	}
	wantFailure(t, func(t testing.TB) { suretytest.Explore(t, suretytest.Options{Faults: -1}, refundsTwice) }, "use positive numbers")
}
