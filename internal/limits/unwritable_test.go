package limits

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/dbtest"
	"github.com/surety-tx/surety/internal/testenv"
	"github.com/surety-tx/surety/saga"
	"github.com/surety-tx/surety/transport/local"
)

// shop takes orders, each of which has a message to handle and a saga to run.
type shop struct {
	*dbtest.DB
	t        *testing.T
	checkout *saga.Definition[string]
	accepted []string
}

func (s *shop) write(ctx context.Context, tx *sql.Tx, id, what string) error {
	filler := make([]byte, 700) // so that tables soon need more pages
	_, _ = rand.Read(filler)
	_, err := tx.ExecContext(ctx, s.Bind(`INSERT INTO ledger VALUES (?, ?, ?)`), id, what, fmt.Sprintf("%x", filler))
	return err
}

func (s *shop) order() error {
	id := rand.Text()
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second) // MySQL waits for room
	defer cancel()
	err := s.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := s.write(ctx, tx, id, "ordered"); err != nil {
			return err
		}
		if err := s.Enqueue(ctx, tx, surety.Message{Topic: "orders", Key: id[:1], ID: id}); err != nil {
			return err
		}
		return saga.Start(ctx, s.DB.DB, tx, s.checkout, id, id)
	})
	if err == nil {
		s.accepted = append(s.accepted, id)
	}
	return err
}

// outlast has the database refuse writes in the middle of its work, for many
// times as long as all attempts would take.
func outlast(t *testing.T, db *dbtest.DB, refuse, mend func()) {
	const attempts = 3
	s := &shop{DB: db, t: t}
	step := func(name string) saga.Step[string] {
		return saga.Local(db.DB, name, func(ctx context.Context, tx *sql.Tx, id *string) error { return s.write(ctx, tx, *id, name) }, nil)
	}
	s.checkout = saga.Define("checkout", 1, step("charged"), saga.Sleep[string]("wait", 200*time.Millisecond), step("shipped"))
	db.Exec(`CREATE TABLE ledger (id VARCHAR(40), what VARCHAR(10), filler TEXT)`)
	bus := local.New()
	engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{
		Routes: []surety.Route{{Transport: bus, Rate: 100}}, Retry: surety.RetryPolicy{MaxAttempts: attempts}, Lease: 2 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, saga.Register(engine, s.checkout))
	must(t, engine.Subscribe(bus, "orders", db.Inbox("billing", func(ctx context.Context, tx *sql.Tx, m surety.Message) error {
		return s.write(ctx, tx, m.ID, "billed")
	})))
	for range 50 {
		must(t, s.order())
	}
	dbtest.Run(t, engine)
	testenv.Eventually(t, "work to begin", func() bool { return db.Int(`SELECT COUNT(*) FROM ledger WHERE what = 'billed'`) > 0 })

	refuse()
	var refusal error
	for deadline := time.Now().Add(timeCap); refusal == nil; refusal = s.order() {
		if time.Now().After(deadline) {
			t.Fatal("the database still takes writes")
		}
	}
	t.Logf("after %d orders: %v", len(s.accepted), refusal)
	time.Sleep(2 * time.Second) // the outage
	mend()

	testenv.Eventually(t, "an order to be taken", func() bool { return s.order() == nil })
	var status surety.Status
	testenv.Eventually(t, "the work to end", func() bool {
		var err error
		status, err = db.Store().Status(t.Context())
		return err == nil && status.Outbox.Pending+status.Inbox.Pending == status.Outbox.Blocked+status.Inbox.Blocked &&
			db.Int(`SELECT COUNT(*) FROM surety_txn WHERE state IN ('running', 'compensating')`) == 0
	})
	if status.Outbox.Dead+status.Inbox.Dead > 0 {
		t.Errorf("there are dead letters: outbox %+v, inbox %+v", status.Outbox, status.Inbox)
	}
	if n := db.Int(`SELECT COUNT(*) FROM (SELECT id FROM ledger GROUP BY id HAVING COUNT(*) <> 4 OR COUNT(DISTINCT what) <> 4) wrong`); n > 0 {
		t.Errorf("%d orders were not billed, charged and shipped once each", n)
	}
	for _, id := range s.accepted[max(0, len(s.accepted)-100):] {
		if db.Int(`SELECT COUNT(*) FROM ledger WHERE id = ?`, id) == 0 {
			t.Errorf("order %s is lost", id)
		}
	}
}

func TestReadOnlyDatabaseLosesNothingAndRecovers(t *testing.T) {
	databases(t, func(t *testing.T, database testenv.Database) {
		var db *dbtest.DB
		if database.Name == "sqlite" {
			db = dbtest.Open(t, database.New(t))
			db.SQL.SetMaxOpenConns(1) // its setting is the connection's
		} else {
			url := testenv.Start(t, database.Name).URL
			if database.Name == "mariadb" {
				dbtest.Connect(t, url).Exec(`REVOKE READ_ONLY ADMIN ON *.* FROM CURRENT_USER`)
			}
			db = dbtest.Open(t, url)
		}
		set := func(value string) {
			db.Exec(map[string]string{
				"postgres": `ALTER SYSTEM SET default_transaction_read_only = `,
				"mysql":    `SET GLOBAL super_read_only = `,
				"mariadb":  `SET GLOBAL read_only = `,
				"sqlite":   `PRAGMA query_only = `,
			}[database.Name] + value)
			if database.Name == "postgres" {
				db.Exec(`SELECT pg_reload_conf()`)
			}
		}
		outlast(t, db, func() { set("ON") }, func() { set("OFF") })
	})
}
