package relay_test

import (
	"context"
	"database/sql"
	"net/url"
	"os/exec"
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
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/transport"
)

// backlog leaves rows in the outbox and rows parked, and returns them in order.
func backlog(t *testing.T, db *dbtest.DB) []surety.Message {
	sent := series("k", 40, 4)
	db.Send(sent[:20]...)
	stop := relay(t, db, surety.Route{Transport: answering(noAnswer)})
	testenv.Eventually(t, "a parked row", func() bool { return parked(db, "retry") > 0 })
	stop()
	db.Send(sent[20:30]...)
	return sent
}

func TestRestoredDatabaseDeliversWhatWasPending(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		sent := backlog(t, db)
		restored := dbtest.Connect(t, dumpAndRestore(t, db))
		restored.Send(sent[30:]...)
		to := &sink{}
		relay(t, restored, surety.Route{Transport: to})
		awaitEmpty(t, restored)
		to.expectInOrder(t, sent)
	})
}

func TestRowWhoseReroutingAFailoverUndidIsReroutedAgain(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		stop := relay(t, db, surety.Route{Topics: []string{"mail"}, Transport: &sink{}})
		db.Send(message("", "a"))
		awaitParked(t, db, "unrouted", 1)
		stop()
		to := answering(failed)
		relayWith(t, db, surety.EngineOptions{Routes: []surety.Route{{Transport: to}}, Retry: surety.RetryPolicy{Min: time.Hour, Max: time.Hour}})
		awaitParked(t, db, "retry", 1)

		to.set(nil)
		db.Exec(`UPDATE surety_parked SET state = 'unrouted', route = '', due_at = NULL`)
		db.Exec(`UPDATE surety_stamps SET stamp = 0`)
		to.await(t, "a")
	})
}

func dumpAndRestore(t *testing.T, db *dbtest.DB) (restored string) {
	run := func(input string, program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, program), args...)
		cmd.Stdin, cmd.Stderr = strings.NewReader(input), t.Output()
		output, err := cmd.Output()
		dbtest.Must(t, err)
		return string(output)
	}
	login := func(raw string) []string {
		u, err := url.Parse(raw)
		dbtest.Must(t, err)
		password, _ := u.User.Password()
		return []string{"--no-defaults", "--protocol=tcp", "--host=" + u.Hostname(), "--port=" + u.Port(), "--user=" + u.User.Username(), "--password=" + password, u.Path[1:]}
	}
	switch kind := t.Name()[strings.LastIndex(t.Name(), "/")+1:]; kind {
	case "postgres":
		restored = testenv.Start(t, "postgres").URL // a new server has other transaction ids
		run(run("", "pg_dump", "--no-owner", db.URL), "psql", "--set=ON_ERROR_STOP=1", restored)
	case "mysql":
		restored = testenv.MySQL(t)
		run(run("", "mysqldump", append(login(db.URL), "--set-gtid-purged=OFF")...), "mysql", login(restored)...)
	case "mariadb":
		restored = testenv.MariaDB(t)
		run(run("", "mariadb-dump", login(db.URL)...), "mariadb", login(restored)...)
	default:
		restored = testenv.SQLite(t)
		db.Exec(`VACUUM INTO ?`, strings.TrimPrefix(restored, "sqlite:"))
	}
	return restored
}

func TestRelayOutlivesADatabaseCrash(t *testing.T) {
	t.Parallel()
	server := testenv.Start(t, "postgres")
	db := dbtest.Open(t, server.URL)
	reached, crashed := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	to := new(sink).set(func(_ context.Context, m transport.Message) transport.Outcome {
		if strings.HasSuffix(m.ID, "-5") {
			reach()
			<-crashed
		}
		return confirmed
	})
	sent := series("k", 200, 10)
	db.Send(sent[:100]...)
	relayWith(t, db, surety.EngineOptions{Routes: []surety.Route{{Transport: to}}, Lease: 2 * time.Second})
	<-reached
	server.Kill()
	close(crashed)
	server.Start()
	db = dbtest.Connect(t, server.URL)
	db.Send(sent[100:]...)
	awaitEmpty(t, db)
	to.expectInOrder(t, sent)
}

func TestEverythingWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	address := testenv.PgBouncer(t) + "&default_query_exec_mode=cache_describe"
	pool, err := pgxpool.New(t.Context(), address)
	dbtest.Must(t, err)
	t.Cleanup(pool.Close)
	db, sent, to := pgxdb.New(pool), series("k", 300, 30), &sink{}
	to.set(func(_ context.Context, m transport.Message) transport.Outcome {
		if m.Key == "k7" && to.offers(m.ID) == 1 {
			return refused
		}
		return confirmed
	})
	dbtest.Must(t, db.Migrate(t.Context()))
	dbtest.Run(t, dbtest.Engine(t, db.Store(), surety.EngineOptions{Routes: []surety.Route{{Transport: to}}}))
	watcher := dbtest.Connect(t, address)
	relay(t, watcher, surety.Route{Transport: to})
	for _, m := range sent {
		dbtest.Must(t, db.InTx(t.Context(), func(ctx context.Context, tx pgx.Tx) error { return db.Enqueue(ctx, tx, m) }))
	}
	awaitEmpty(t, watcher)
	to.expectInOrder(t, sent)
}

func TestTimeZonesChangeNothing(t *testing.T) {
	zones := map[sqldb.Dialect][2]string{
		sqldb.Postgres: {"timezone=Pacific/Kiritimati", "timezone=America/Anchorage"},
		sqldb.MySQL:    {"time_zone=%27%2B13:00%27", "time_zone=%27-09:00%27&loc=Asia%2FTokyo"},
	}
	each(t, func(t *testing.T, db *dbtest.DB) {
		in := func(zone int) *dbtest.DB {
			if db.Dialect == sqldb.SQLite {
				return db
			}
			u, err := url.Parse(db.URL)
			dbtest.Must(t, err)
			u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+zones[db.Dialect][zone], "&")
			return dbtest.Connect(t, u.String())
		}
		writer, now := in(0), time.Now().In(time.FixedZone("Kathmandu", 345*60))
		soon, later := now.Add(200*time.Millisecond), now.Add(30*time.Minute)
		writer.Send(surety.Message{Topic: "t", ID: "soon", NotBefore: soon}, surety.Message{Topic: "t", ID: "at", NotBefore: later}, surety.Message{Topic: "t", ID: "after", Delay: 30 * time.Minute})
		literal := later.UTC().Format("2006-01-02 15:04:05")
		if db.Dialect == sqldb.Postgres {
			literal += "Z"
		}
		writer.Exec(`INSERT INTO surety_outbox (topic, payload, not_before) VALUES ('t', '1', '` + literal + `')`)

		to := new(sink).set(func(_ context.Context, m transport.Message) transport.Outcome {
			if time.Now().Before(soon) || m.Time.Sub(now).Abs() > 5*time.Minute || m.Time.Location() != time.UTC {
				t.Errorf("%s, enqueued at %s, arrived at %s", m.ID, m.Time, time.Now())
			}
			return confirmed
		})
		relay(t, in(1), surety.Route{Transport: to})
		to.await(t, "soon")
		awaitParked(t, db, "delayed", 3)
		if n := db.Int(`SELECT COUNT(*) FROM surety_parked WHERE due_at BETWEEN ? AND ?`, later.Add(-time.Second).UnixMicro(), later.Add(5*time.Minute).UnixMicro()); n != 3 {
			t.Errorf("%d of 3 messages are due in half an hour", n)
		}
	})
}

func TestRelayWorksOnOneConnection(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		db.SQL.SetMaxOpenConns(1)
		to, sent := &sink{}, backlog(t, db)
		dbtest.Run(t, dbtest.Engine(t, db.Store(), surety.EngineOptions{Routes: []surety.Route{{Transport: to}}}))
		db.Send(sent[30:]...)
		awaitEmpty(t, db)
		to.expectInOrder(t, sent)
	})
}

func TestDeliveryGoesOnUnderAnOldSnapshot(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		holdSnapshot(t, db)
		to, sent := &sink{}, series("k", 9000, 100)
		db.Send(sent[:8000]...)
		relay(t, db, surety.Route{Transport: to})
		db.Send(sent[8000:]...)
		awaitEmpty(t, db)
		to.expectInOrder(t, sent)
	})
}

// holdSnapshot keeps the database from cleaning up what is deleted from now on.
func holdSnapshot(t testing.TB, db *dbtest.DB) {
	tx, err := db.SQL.BeginTx(context.Background(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	dbtest.Must(t, err)
	t.Cleanup(func() { tx.Rollback() })
	dbtest.Must(t, tx.QueryRowContext(t.Context(), `SELECT COUNT(*) FROM surety_pauses`).Scan(new(int)))
}
