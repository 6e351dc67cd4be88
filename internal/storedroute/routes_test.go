package storedroute_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/admin"
	"github.com/surety-tx/surety/internal/admin/cleanup"
	"github.com/surety-tx/surety/internal/admin/doctor"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/storedroute"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
)

func each(t *testing.T, test func(*testing.T, *dbtest.DB, *customers)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		c := newCustomers(t)
		test(t, c.allowed(t, db), c)
	})
}

func onSQLite(t *testing.T) (*dbtest.DB, *customers) {
	t.Parallel()
	c := newCustomers(t)
	return c.allowed(t, dbtest.Open(t, testenv.SQLite(t))), c
}

func wantErr(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func wantFinding(t *testing.T, db *dbtest.DB, level doctor.Level, text string) {
	t.Helper()
	findings := doctor.Run(t.Context(), db.Store(), doctor.Options{}).Findings
	for _, f := range findings {
		if f.Check == "routes" && f.Level == level && strings.Contains(f.Detail, text) {
			return
		}
	}
	t.Errorf("no %s says %q: %+v", level, text, findings)
}

func TestNoRouteGetsAnotherTenantsMessageByDeliveryReplayOrTest(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		ctx, store := t.Context(), db.Store()
		add(t, db, "audit", "", c.URL+"/audit")
		add(t, db, "hook", "acme", c.URL+"/acme")
		add(t, db, "bolt", "bolt", c.URL+"/bolt")
		relay(t, c.allowed(t, db))
		db.Send(of("acme", "a"), of("bolt", "b"), of("", "x"), of("ACME", "y"), of("acme ", "z"))
		awaitEmpty(t, db)
		c.await(t, "/audit", "a b x y z")
		for _, filter := range []admin.MessageFilter{{Route: "hook"}, {Topic: "orders.placed"}, {Route: "bolt", Tenant: "acme"}} {
			done(store.ReplayMessages(ctx, admin.MessageAction{Filter: filter}))(t)
			awaitEmpty(t, db)
		}
		done(store.SendTestMessage(ctx, "bolt"))(t)
		c.await(t, "/acme", "a a a")
		c.await(t, "/bolt", "b b test")
		awaitAttempts(t, db, "hook", 3)

		// The name passes to another tenant, while the first has a history, a log and a waiting message.
		done(store.SwitchRouteOff(ctx, admin.RouteAction{Route: "hook"}))(t)
		db.Send(of("acme", "w"))
		c.await(t, "/audit", "a b x y z a b x y z w")
		done(store.RemoveRoute(ctx, "hook", admin.RouteRemoval{DropWaiting: true}))(t)
		add(t, db, "hook", "cog", c.URL+"/cog")
		for _, state := range []admin.MessageState{admin.MessageDelivered, admin.MessageCancelled} {
			done(store.ReplayMessages(ctx, admin.MessageAction{Filter: admin.MessageFilter{Route: "hook", State: state}}))(t)
		}
		done(store.SendTestMessage(ctx, "hook"))(t)
		db.Send(of("cog", "c"))
		c.await(t, "/cog", "test c")
		for _, tenant := range []string{"acme", "bolt", "cog"} {
			for _, r := range c.at("/" + tenant) {
				if got := r.header.Get("ce-tenantid"); got != tenant {
					t.Errorf("%s got a message of %q", tenant, got)
				}
			}
		}
		if log := awaitAttempts(t, db, "hook", 2); len(log) != 2 || log[0].MessageID != "c" || log[0].Status != http.StatusOK || log[0].Outcome != "confirmed" {
			t.Errorf("the new route's log is %+v", log)
		}
	})
}

func TestRoutesChangeWithTheCallersTransaction(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		var secret string
		signUp := func(then error) error {
			return db.InTx(t.Context(), func(ctx context.Context, tx *sql.Tx) (err error) {
				secret, err = db.AddRoute(ctx, tx, admin.NewRoute{Name: "hook", Topics: []string{"orders.*"}, URL: c.URL + "/one", Tenant: "acme"})
				dbtest.Must(t, err)
				if own, err := db.Routes(ctx, tx, admin.RouteFilter{Tenant: "acme"}); err != nil || len(own) != 1 {
					t.Errorf("the transaction sees %v, %v", own, err)
				}
				return errors.Join(db.Enqueue(ctx, tx, of("acme", "a")), then)
			})
		}
		wantErr(t, signUp(sql.ErrNoRows), sql.ErrNoRows, "")
		dbtest.Must(t, signUp(nil))
		waiting, err := db.Store().RemoveRoute(t.Context(), "hook", admin.RouteRemoval{})
		if wantErr(t, err, admin.ErrRouteBusy, ": 1"); waiting != 1 {
			t.Errorf("%d are waiting", waiting)
		}
		relay(t, c.allowed(t, db))
		if !c.await(t, "/one", "a").signedBy(secret) {
			t.Error("the signature is wrong")
		}
		awaitEmpty(t, db)
		dbtest.Must(t, db.InTx(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
			secret, err = db.RotateRouteSecret(ctx, tx, "hook", 0)
			return errors.Join(err, db.ChangeRoute(ctx, tx, "hook", admin.RouteChange{URL: c.URL + "/two", Topics: []string{"refunds"}}),
				db.Enqueue(ctx, tx, surety.Message{Topic: "refunds", ID: "r", Tenant: "acme"}))
		}))
		if !c.await(t, "/two", "r").signedBy(secret) {
			t.Error("the new signature is wrong")
		}
		awaitEmpty(t, db)
		dbtest.Must(t, db.InTx(t.Context(), func(ctx context.Context, tx *sql.Tx) error {
			_, err := db.RemoveRoute(ctx, tx, "hook", admin.RouteRemoval{})
			return err
		}))
		_, _, err = db.Store().Route(t.Context(), "hook")
		wantErr(t, err, admin.ErrRouteNotFound, "hook")
	})
}

func TestBadRoutesAreRefusedWithTheirCause(t *testing.T) {
	db, c := onSQLite(t)
	db = process(t, db, surety.StoredRouteOptions{AllowURL: []string{c.URL + "/in"}})
	add(t, db, "taken", "", c.URL+"/in/x?token=hunter2")
	for _, bad := range [][4]string{
		{"", "a", c.URL + "/in", "no name"},
		{"n", "", c.URL + "/in", "is empty"},
		{"n", "a b", c.URL + "/in", "space"},
		{"n", "orders.#", c.URL + "/in", "wildcard"},
		{"n", ".*", c.URL + "/in", "remove the dot"},
		{"n", "a", "amqp://u:hunter2@localhost", "must start with http"},
		{"n", "a", c.URL + "/in?tls_ca=ca.pem", "tls_"},
		{"n", "a", c.URL + "/hunter2", "--allow-url"},
		{"n", "a", c.URL + "/in/../out", "--allow-url"},
		{"n", "a", "http://u:hunter2@LOCALHOST./in", "private"},
		{"n", "a", "http://[::ffff:7f00:1]/in", "private"},
	} {
		_, err := db.Store().AddRoute(t.Context(), admin.NewRoute{Name: bad[0], Topics: []string{bad[1]}, URL: bad[2]})
		wantErr(t, err, admin.ErrInvalidRoute, bad[3])
	}
	_, err := db.Store().AddRoute(t.Context(), admin.NewRoute{Name: "taken", Topics: []string{"a"}, URL: c.URL + "/in"})
	wantErr(t, err, admin.ErrRouteExists, "taken")
	wantErr(t, db.Store().ChangeRoute(t.Context(), "taken", admin.RouteChange{URL: c.URL + "/out"}), admin.ErrInvalidRoute, "private")
}

func TestAPrivateAddressIsNotDialledAndARedirectIsNotFollowed(t *testing.T) {
	db, c := onSQLite(t)
	add(t, db, "hook", "", c.URL+"/hook")
	strict := process(t, db, surety.StoredRouteOptions{})
	stop := relay(t, strict)
	db.Send(of("", "a"))
	test, err := strict.Store().SendTestMessage(t.Context(), "hook")
	dbtest.Must(t, err)
	for _, a := range append(awaitAttempts(t, db, "hook", 2), test) {
		if !strings.Contains(a.Error, "private") || a.Status != 0 {
			t.Errorf("an attempt is %+v", a)
		}
	}
	stop()
	c.status.Store(http.StatusTemporaryRedirect)
	if test, _ = db.Store().SendTestMessage(t.Context(), "hook"); !strings.Contains(test.Error, "redirects are not followed") {
		t.Errorf("a redirect gave %+v", test)
	}
	c.status.Store(0)
	relay(t, db)
	c.await(t, "/hook", "a")
}

func TestBothSecretsSignUntilTheOverlapEnds(t *testing.T) {
	db, c := onSQLite(t)
	first := add(t, db, "hook", "", c.URL+"/hook")
	relay(t, db)
	second, err := db.Store().RotateRouteSecret(t.Context(), "hook", time.Hour)
	dbtest.Must(t, err)
	db.Send(of("", "a"))
	if r := c.await(t, "/hook", "a"); !r.signedBy(first) || !r.signedBy(second) {
		t.Error("a signature is missing during the overlap")
	}
	third, err := db.Store().RotateRouteSecret(t.Context(), "hook", time.Second)
	dbtest.Must(t, err)
	db.Send(of("", "b"))
	c.await(t, "/hook", "a b")
	testenv.Eventually(t, "the overlap's end", func() bool { info, _ := show(t, db, "hook"); return info.OverlapUntil.IsZero() })
	db.Send(of("", "c"))
	if r := c.await(t, "/hook", "a b c"); r.signedBy(first) || r.signedBy(second) || !r.signedBy(third) {
		t.Error("the wrong secrets sign after the overlap")
	}
}

func TestSealingKeysRotateAndAMissingOneMakesMessagesWait(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		ctx, oldKey, newKey := t.Context(), strings.Repeat("o", 32), strings.Repeat("n", 32)
		secret := add(t, db, "hook", "", strings.Replace(c.URL, "//", "//ann:hunter2@", 1)+"/hook?token=hunter2")
		wantFinding(t, db, doctor.Warning, "key is in the database")
		for _, keys := range [][]string{{oldKey}, {newKey, oldKey}} {
			if changed, err := c.allowed(t, db, keys...).Store().ResealRoutes(ctx); err != nil || changed != 1 {
				t.Fatalf("resealed %d: %v", changed, err)
			}
		}
		_, err := db.Store().AddRoute(ctx, admin.NewRoute{Name: "weak", Topics: []string{"a"}, URL: c.URL})
		wantErr(t, err, admin.ErrSealingKey, "SURETY_SEALING_KEY")

		stop := relay(t, c.allowed(t, db, oldKey))
		db.Send(of("", "a"))
		testenv.Eventually(t, "the parked copy", func() bool { return db.Int(`SELECT COUNT(*) FROM surety_parked WHERE attempts = 0`) == 1 })
		wantFinding(t, db, doctor.Problem, "lacks sealing key")
		stop()
		db = c.allowed(t, db, newKey)
		relay(t, db)
		if r := c.await(t, "/hook", "a"); !r.signedBy(secret) || r.header.Get("Authorization") == "" {
			t.Error("the secret or the password was lost")
		}

		c.status.Store(http.StatusUnauthorized) // whose text repeats the URL and the password
		done(db.Store().SendTestMessage(ctx, "hook"))(t)
		stored, err := sqlstore.Column[string](ctx, db.Inner(), nil, `SELECT spec FROM {routes} UNION ALL SELECT error FROM {attempts}`)
		dbtest.Must(t, err)
		info, _ := show(t, db, "hook")
		if all := fmt.Sprint(stored, info); strings.Contains(all, "hunter2") || strings.Contains(all, secret[6:]) || !strings.Contains(all, "401") {
			t.Errorf("stored and shown: %s", all)
		}
	})
}

func TestAFailingRouteIsSwitchedOffAndCatchesUpInOrder(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		add(t, db, "hook", "", c.URL+"/hook")
		c.status.Store(http.StatusServiceUnavailable)
		db.Send(of("", "a"), of("", "b"))
		impatient := process(t, db, surety.StoredRouteOptions{AllowURL: []string{c.URL}, SwitchOffAfter: time.Second})
		stop := relay(t, impatient)
		testenv.Eventually(t, "the switching off", func() bool { info, _ := show(t, db, "hook"); return info.Off })
		stop()
		db.Exec(`UPDATE surety_parked SET state = 'dead', due_at = NULL WHERE id = 'a'`)
		db.Send(of("", "c"))
		status, err := db.Store().Status(t.Context())
		dbtest.Must(t, err)
		if info, waiting := show(t, db, "hook"); waiting != 3 || !strings.Contains(info.OffReason, "503") || status.RoutesOff != 1 || !status.Routes[0].Off {
			t.Errorf("%d wait for %+v, in %+v", waiting, info, status)
		}
		wantFinding(t, db, doctor.Warning, "switched off")

		c.status.Store(0)
		relay(t, impatient)
		done(db.Store().SwitchRouteOn(t.Context(), admin.RouteAction{Route: "hook"}))(t)
		c.await(t, "/hook", "a b c")
	})
}

func TestAClockThatJumpsSwitchesNoRouteOff(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		add(t, db, "hook", "", c.URL+"/hook")
		c.status.Store(http.StatusServiceUnavailable)
		db.Send(of("", "a"))
		relay(t, db)
		testenv.Eventually(t, "a failure", func() bool { return db.Int(`SELECT COUNT(*) FROM surety_failing_routes`) == 1 })
		const year = 365 * 24 * time.Hour
		db.Exec(`UPDATE surety_failing_routes SET rounds = 5, since = since - ?, seen = seen - ?`, year.Microseconds(), year.Microseconds())
		testenv.Eventually(t, "a failure after the jump", func() bool { return db.Int(`SELECT COALESCE(MAX(lasted), 1) FROM surety_failing_routes`) > 0 })
		attempts := db.Int(`SELECT COUNT(*) FROM surety_attempts`) // which are written after the verdict
		testenv.Eventually(t, "the verdict", func() bool {
			info, _ := show(t, db, "hook")
			return info.Off || db.Int(`SELECT COUNT(*) FROM surety_attempts`) != attempts
		})
		if info, _ := show(t, db, "hook"); info.Off {
			t.Errorf("it is off: %s", info.OffReason)
		}
	})
}

func TestARouteThatIsOffKeepsEachMessageForSevenDays(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		ctx, s := t.Context(), db.Inner()
		add(t, db, "hook", "", c.URL+"/hook")
		add(t, db, "paused", "", c.URL+"/paused")
		done(db.Store().SendTestMessage(ctx, "hook"))(t)
		done(db.Store().SwitchRouteOff(ctx, admin.RouteAction{Route: "hook"}))(t)
		done(db.Store().PauseRoute(ctx, admin.RouteAction{Route: "paused"}))(t)
		db.Send(of("", "a"), of("", "b"))
		stop := relay(t, db)
		testenv.Eventually(t, "the parked copies", func() bool { return db.Int(`SELECT COUNT(*) FROM surety_parked`) == 4 })
		stop()
		db.Exec(`UPDATE surety_parked SET ready_at = ready_at + ? WHERE id = 'b'`, (24 * time.Hour).Microseconds())
		for i, wait := range []time.Duration{storedroute.KeepTime - time.Hour, 2 * time.Hour} {
			s.Advance(wait)
			done((&cleanup.Cleaner{Store: s}).Clean(ctx))(t)
			if _, waiting := show(t, db, "hook"); waiting != 2-i || db.Int(`SELECT COUNT(*) FROM surety_attempts`) != 1-i {
				t.Fatalf("round %d left %d messages, or the wrong attempts", i, waiting)
			}
		}
		done(db.Store().SwitchRouteOn(ctx, admin.RouteAction{Route: "hook"}))(t)
		done(db.Store().ResumeRoute(ctx, admin.RouteAction{Route: "paused"}))(t)
		relay(t, db)
		c.await(t, "/hook", "test b")
		c.await(t, "/paused", "a b")
	})
}

// parkOne leaves the message "a" parked for a route that is off.
func parkOne(t *testing.T, db *dbtest.DB, c *customers) {
	add(t, db, "hook", "", c.URL+"/hook")
	done(db.Store().SwitchRouteOff(t.Context(), admin.RouteAction{Route: "hook"}))(t)
	db.Send(of("", "a"))
	defer relay(t, db)()
	testenv.Eventually(t, "the parked copy", func() bool { return db.Int(`SELECT COUNT(*) FROM surety_parked`) == 1 })
}

func TestSwitchingOnLeavesADeadLetterThatItsReceiverMayHaveForgotten(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		parkOne(t, db, c)
		db.Exec(`UPDATE surety_parked SET state = 'dead', due_at = NULL`)
		db.Inner().Advance(cleanup.DefaultInbox + time.Hour)
		done(db.Store().SwitchRouteOn(t.Context(), admin.RouteAction{Route: "hook"}))(t)
		if db.Int(`SELECT COUNT(*) FROM surety_parked WHERE state = 'dead'`) != 1 {
			t.Error("it is tried again")
		}
	})
}

func TestSwitchingOnEndsARetrysWait(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		parkOne(t, db, c)
		db.Exec(`UPDATE surety_parked SET state = 'retry', failed_at = enqueued_at, due_at = enqueued_at + ?`, (24 * time.Hour).Microseconds())
		done(db.Store().SwitchRouteOn(t.Context(), admin.RouteAction{Route: "hook"}))(t)
		if n := db.Int(`SELECT COUNT(*) FROM surety_parked WHERE due_at < enqueued_at + ?`, time.Hour.Microseconds()); n != 1 {
			t.Errorf("%d messages are due", n)
		}
	})
}

func TestReplayForARemovedRouteIsRefusedUntilItIsBack(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB, c *customers) {
		parkOne(t, db, c)
		done(db.Store().RemoveRoute(t.Context(), "hook", admin.RouteRemoval{DropWaiting: true}))(t)
		replay := admin.MessageAction{Filter: admin.MessageFilter{State: admin.MessageCancelled}}
		_, err := db.Store().ReplayMessages(t.Context(), replay)
		wantErr(t, err, admin.ErrRouteNotFound, "add it again")
		add(t, db, "hook", "", c.URL+"/again")
		done(db.Store().ReplayMessages(t.Context(), replay))(t)
		relay(t, db)
		c.await(t, "/again", "a")
	})
}

func TestTheLogOfAttemptsIsBounded(t *testing.T) {
	db, c := onSQLite(t)
	add(t, db, "hook", "", c.URL+"/hook")
	for range 105 {
		done(db.Store().SendTestMessage(t.Context(), "hook"))(t)
	}
	if n := db.Int(`SELECT COUNT(*) FROM surety_attempts`); n < 100 || n > 102 { // SQLite's clock counts milliseconds
		t.Errorf("%d attempts are kept", n)
	}
}
