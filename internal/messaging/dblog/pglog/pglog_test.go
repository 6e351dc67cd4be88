package pglog_test

import (
	"context"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/surety-tx/surety/internal/messaging/dblog"
	"github.com/surety-tx/surety/internal/messaging/dblog/pglog"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
)

type discard struct{}

func (discard) Row(dblog.Row, dblog.Position) error { return nil }
func (discard) Reached(dblog.Position) error        { return nil }
func (discard) Stored() dblog.Position              { return dblog.Position{} }

// The reader that is left here stands for one whose end the server has yet to notice.
func TestRetireWaitsUntilTheServerHasFreedTheSlot(t *testing.T) {
	db := dbtest.Connect(t, testenv.Start(t, "postgres", "wal_level = logical", "fsync = off").URL)
	config, err := pgconn.ParseConfig(db.URL)
	dbtest.Must(t, err)
	log, table := pglog.New(dbtest.Connect(t, db.URL).SQL, config), dblog.Table{Schema: "public", Name: "events", Slot: "surety_events"}
	db.Exec(`CREATE TABLE events (payload text)`)
	at, err := log.Begin(t.Context(), table)
	dbtest.Must(t, err)

	var running sync.WaitGroup
	defer running.Wait()
	reading, leave := context.WithCancel(t.Context())
	defer leave()
	running.Go(func() { _ = log.Read(reading, table, at, discard{}) })
	testenv.Eventually(t, "the reader", func() bool { return db.Int(`SELECT COUNT(*) FROM pg_stat_replication WHERE state = 'streaming'`) == 1 })
	// Its pool has a name, which tells its queries from the reader's.
	retirer := dbtest.Connect(t, db.URL)
	retirer.SQL.SetMaxOpenConns(1)
	retirer.Exec(`SET application_name = 'retirer'`)
	retired := make(chan error, 1)
	running.Go(func() { retired <- pglog.New(retirer.SQL, config).Retire(t.Context(), table) })
	testenv.Eventually(t, "a first try", func() bool {
		return len(retired) > 0 || db.Int(`SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'retirer' AND state = 'idle' AND query LIKE '%pg_replication_slots%'`) > 0
	})
	leave()
	dbtest.Must(t, <-retired)
	if db.Int(`SELECT COUNT(*) FROM pg_replication_slots`) > 0 {
		t.Error("the slot is left")
	}
}
