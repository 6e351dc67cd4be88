package surety_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/pgxdb"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/transport/local"
)

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestCodeThatEndsItsOwnTransactionIsReported(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) { checkEnding(t, db.DB, (*sql.Tx).Commit, (*sql.Tx).Rollback) })
	t.Run("pgx", func(t *testing.T) {
		pool, err := pgxpool.New(t.Context(), testenv.Postgres(t))
		dbtest.Must(t, err)
		t.Cleanup(pool.Close)
		db := pgxdb.New(pool)
		dbtest.Must(t, db.Migrate(t.Context()))
		checkEnding(t, db, func(tx pgx.Tx) error { return tx.Commit(t.Context()) }, func(tx pgx.Tx) error { return tx.Rollback(t.Context()) })
	})
}

func checkEnding[T any](t *testing.T, db *surety.DB[T], ends ...func(T) error) {
	const remedy = "return nil to commit"
	for i, end := range ends {
		for _, then := range []error{nil, errors.New("no stock")} {
			err := db.Inbox("billing", func(_ context.Context, tx T, _ surety.Message) error {
				return errors.Join(end(tx), then)
			}).Handle(t.Context(), surety.Message{ID: fmt.Sprint(i, then)})
			if wantText(t, err, remedy); !errors.Is(err, surety.ErrPermanent) {
				t.Errorf("%v would be tried again", err)
			}
		}
	}
	d := saga.Define("checkout", 1, saga.Local(db, "create", func(_ context.Context, tx T, end *int) error { return ends[*end](tx) }, nil))
	engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{})
	dbtest.Must(t, saga.Register(engine, d))
	defer dbtest.Run(t, engine)()
	for i := range ends {
		if r, err := saga.Run(t.Context(), db.Store(), d, fmt.Sprint(i), i); err != nil || r.State != surety.TxnStuck || !strings.Contains(r.Error, remedy) {
			t.Errorf("the saga is %+v, with the error %v", r, err)
		}
	}
}

func TestHandlerThatFailsAfterAStatementHasCommittedIsReported(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		commits := db.Inner().ByDialect(`COMMIT`, `TRUNCATE TABLE scratch`, ``)
		if commits == "" {
			t.Skip("SQLite does not tell such a commit from a rollback of its own")
		}
		db.Exec(`CREATE TABLE scratch (n int)`)
		for statement, permanent := range map[string]bool{commits: true, `DELETE FROM scratch`: false, `DELETE FROM missing`: false} {
			err := db.Inbox("billing", func(ctx context.Context, tx *sql.Tx, _ surety.Message) error {
				_, err := tx.ExecContext(ctx, statement)
				return errors.Join(err, errors.New("no stock"))
			}).Handle(t.Context(), surety.Message{ID: statement})
			if wantText(t, err, "no stock"); errors.Is(err, surety.ErrPermanent) != permanent {
				t.Errorf("after %s: %v; want it to be permanent: %t", statement, err, permanent)
			}
		}
	})
}

func TestInTxDoesNotNest(t *testing.T) {
	t.Parallel()
	db, other := dbtest.Open(t, testenv.SQLite(t)), dbtest.Open(t, testenv.SQLite(t))
	nothing := func(context.Context, *sql.Tx) error { return nil }
	var kept context.Context
	dbtest.Must(t, db.InTx(t.Context(), func(ctx context.Context, _ *sql.Tx) error {
		kept = ctx
		return other.InTx(ctx, func(ctx context.Context, _ *sql.Tx) error {
			wantText(t, db.InTx(ctx, nothing), "would commit apart")
			return nil
		})
	}))
	dbtest.Must(t, db.InTx(kept, nothing))
}

func TestAHandlersTimeoutStartsAfterItsWaitForAConnection(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		const count = 8
		var mu sync.Mutex
		var handled int
		var lastEnded time.Time
		billing := db.Inbox("billing", func(ctx context.Context, _ *sql.Tx, _ surety.Message) error {
			mu.Lock()
			defer mu.Unlock()
			if deadline, _ := ctx.Deadline(); deadline.Add(-time.Hour).Before(lastEnded) {
				t.Error("the timeout ran while another handler had the only connection")
			}
			handled, lastEnded = handled+1, time.Now()
			return nil
		})
		billing.Timeout = time.Hour
		broker := local.New()
		engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{Routes: []surety.Route{{Transport: broker}}, MaxConnections: 3})
		dbtest.Must(t, engine.Subscribe(broker, "orders", billing))
		for range count {
			db.Send(surety.Message{Topic: "orders"})
		}
		dbtest.Run(t, engine)
		testenv.Eventually(t, "all to be handled", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return handled >= count
		})
	})
}

func TestMistakesInSettingUpAreNamed(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, testenv.SQLite(t))
	_, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: []surety.Route{{Transport: local.New(), Timeout: 30}}})
	wantText(t, err, "only 30ns: give it a unit")

	type private struct{ quantity int }
	_, err = saga.Run(t.Context(), db.Store(), saga.Define("checkout", 1, saga.Sleep[private]("rest", 0)), "1", private{1})
	wantText(t, err, "no exported field")

	d := saga.Define("checkout", 1, saga.Await[time.Time, string]("shipped", 0, nil))
	dbtest.Must(t, db.InTx(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
		err := saga.Start(ctx, db.DB, tx, d, "1", time.Now())
		wantText(t, saga.Signal(ctx, db.DB, tx, d, "1", "shipped", []int{1}), "cannot unmarshal array")
		return err
	}))
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = saga.Wait(ctx, db.Store(), d, "1")
	wantText(t, err, `no running engine has saga "checkout", version 1`)

	shop := db.With(surety.DBOptions{Schema: "shop"}).With(surety.DBOptions{Source: "orders"})
	if _, err := shop.Store().Status(t.Context()); !errors.Is(err, surety.ErrNotMigrated) {
		t.Errorf("a second With lost the schema: %v", err)
	}
}
