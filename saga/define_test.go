package saga_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
)

func TestInvalidDefinitionFailsWhenRegisteredAndNamesTheStep(t *testing.T) {
	s := onSQLite(t)
	a, b := s.remote("a"), s.remote("b")
	var many []step
	for i := range 257 {
		many = append(many, s.remote(fmt.Sprint("s", i)))
	}
	elsewhere := saga.Local(s.With(surety.DBOptions{Schema: "other"}), "a", func(context.Context, *sql.Tx, *order) error { return nil }, nil)
	for want, steps := range map[string][]step{
		`is empty`: {},
		`step "a" (number 2): another step has its name`: {a, a},
		`step "a" (number 1): it has no action`:          {saga.Remote[order]("a", nil, nil)},
		`step "" (number 2): its name`:                   {a, {}},
		`step "a" (number 1): its timeout is negative`:   {a.Timeout(-1)},
		`step "a" (number 1): the most attempts`:         {a.Retry(surety.RetryPolicy{MaxAttempts: -1})},
		`step "b" (number 2): a point of no return`:      {saga.Parallel(a, b.PointOfNoReturn())},
		`steps "a" and "b" run at the same time`:         {saga.Parallel(a.Writes("Payment"), saga.Sequence(b.Writes("Payment")))},
		`did you mean "Payment"`:                         {saga.Parallel(a.Writes("payment"))},
		`has settings`:                                   {saga.Parallel(a).Retry(twice)},
		`step "s256" (number 257)`:                       many,
		`step "a" has another DB`:                        {elsewhere},
	} {
		wantErr(t, saga.Register(s.engine(surety.EngineOptions{}), saga.Define("checkout", 1, steps...)), saga.ErrInvalidDefinition, want)
	}
	wantErr(t, s.tryStart(saga.Define("checkout", 0, a), order{ID: "a"}), saga.ErrInvalidDefinition, "count from 1")
	good := saga.Define("checkout", 1, a)
	wantErr(t, saga.Register(s.engine(surety.EngineOptions{}, good), good), nil, "already registered")
}

func TestStartPastALimitIsRefusedAndSpoilsNoTransaction(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		d := s.define(s.remote("charge"))
		largest := order{Payment: strings.Repeat("x", 1<<20-100)}
		longest := strings.Repeat("i", 200)
		must(t, s.InTx(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
			for _, id := range []string{"", "a\x00", longest + "i"} {
				wantErr(t, saga.Start(ctx, s.DB.DB, tx, d, id, order{}), surety.ErrInvalidTxn, "its id")
			}
			wantErr(t, saga.Start(ctx, s.DB.DB, tx, d, "a", order{Payment: largest.Payment, ID: longest}), surety.ErrInvalidTxn, "the limit")
			wantErr(t, saga.Start(ctx, s.DB.DB, tx, d, "a", order{Extra: func() {}}), surety.ErrInvalidTxn, "JSON")
			return saga.Start(ctx, s.DB.DB, tx, d, longest, largest)
		}))
		if o := s.wait(d, longest, surety.TxnCompleted, ""); o != largest {
			t.Error("the state changed")
		}
	})
}
