package relay_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/admin"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
	"github.com/surety-tx/surety/transport"
)

func copyTo(name string, to transport.Transport, topics ...string) surety.Route {
	return surety.Route{Name: name, Copy: true, Topics: topics, Transport: to}
}

func awaitCount(t *testing.T, db *dbtest.DB, want int, query string, args ...any) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(want, " from ", query, args), func() bool { return db.Int(query, args...) == want })
}

const parkedOn = `SELECT COUNT(*) FROM surety_parked WHERE route = ?`

func TestCopiesShareOneRowOfHistory(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		broker, partner, index := &sink{}, &sink{}, &sink{}
		sent := series("k", 300, 7)
		sent[0].Tenant = "acme"
		db.Send(sent...)
		relay(t, db, copyTo("partner", partner, "ord*"), surety.Route{Name: "broker", Transport: broker}, copyTo("index", index, "*ers"))
		awaitEmpty(t, db)
		for _, to := range []*sink{broker, partner, index} {
			to.expectInOrder(t, sent)
			if i := slices.Index(to.ids(), sent[0].ID); to.offers() != len(sent) || to.messages()[i].Tenant != "acme" {
				t.Errorf("%d sends of %d messages, the first with the tenant %q", to.offers(), len(sent), to.messages()[i].Tenant)
			}
		}
		for _, route := range []string{"broker", "partner", "index"} {
			page, err := db.Store().Messages(t.Context(), surety.MessageFilter{Route: route, Tenant: "acme"})
			if err != nil || len(page.Messages) == 0 || page.Messages[0].Route != route || len(page.Messages[0].Routes) != 3 {
				t.Errorf("the history of %s is %+v, %v", route, page.Messages, err)
			}
		}
		// On a slow machine a few may have been parked, and then have a row for each route.
		if n := db.Delivered(); n > len(sent)*3/2 {
			t.Errorf("%d messages left %d rows of history", len(sent), n)
		}
	})
}

func TestDestinationsThatAreDownHoldBackNoOtherAndShareLargePayloads(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		up, first, b, c := &sink{}, answering(noAnswer), answering(noAnswer), answering(noAnswer)
		sent := series("k", 200, 10)
		sent[20].Payload = bytes.Repeat([]byte{0xff}, 50_000)
		sent[21].Payload = fmt.Appendf(nil, "%q", strings.Repeat("x", 50_000))
		sent[22].Key = ""
		db.Send(sent...)
		relay(t, db, surety.Route{Name: "first", Transport: first}, copyTo("up", up), copyTo("b", b), copyTo("c", c))
		awaitCount(t, db, 0, `SELECT COUNT(*) FROM surety_outbox`)
		awaitCount(t, db, 0, parkedOn, "up")
		up.expectInOrder(t, sent)
		if n, shared := db.Int(`SELECT COUNT(*) FROM surety_parked`), db.Int(`SELECT COUNT(*) FROM surety_bodies`); n != 3*len(sent) || shared != 2 {
			t.Errorf("%d rows are parked, and %d payloads shared", n, shared)
		}
		page, err := db.Store().Messages(t.Context(), surety.MessageFilter{Route: "b", ID: sent[20].ID})
		dbtest.Must(t, err)
		shown, err := db.Store().Message(t.Context(), page.Messages[0].Handle)
		if err != nil || shown.Size != 50_000 || !bytes.Equal(shown.PayloadBytes, sent[20].Payload) {
			t.Errorf("a parked copy shows %d bytes of %d, %v", len(shown.PayloadBytes), shown.Size, err)
		}
		for name, to := range map[string]*sink{"first": first, "b": b, "c": c} {
			to.set(nil)
			awaitCount(t, db, 0, parkedOn, name)
			to.expectInOrder(t, sent)
			for i, kind := range map[int]string{20: "application/octet-stream", 21: "application/json"} {
				if got := to.messages()[slices.Index(to.ids(), sent[i].ID)]; !bytes.Equal(got.Payload, sent[i].Payload) || got.ContentType != kind {
					t.Errorf("%s got %d bytes of %s", name, len(got.Payload), got.ContentType)
				}
			}
		}
		kept := db.Int(`SELECT COUNT(*) FROM surety_history WHERE route IN ('b', 'c') AND OCTET_LENGTH(payload_bytes) = 50000`)
		if left := db.Int(`SELECT COUNT(*) FROM surety_bodies`); left != 0 || kept != 2 {
			t.Errorf("%d shared payloads are left, and the history has %d of 2", left, kept)
		}
	})
}

func TestEachDestinationHasItsOwnDeadLettersPauseCancelAndReplay(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, ops := t.Context(), db.Store()
		changed := func(want int) func(surety.ActionResult, error) {
			return func(result surety.ActionResult, err error) {
				t.Helper()
				if err != nil || result.Changed != want {
					t.Fatalf("changed %d of %d: %v", result.Changed, want, err)
				}
			}
		}
		broker, picky, paused := &sink{}, answering(refused, "a"), &sink{}
		changed(1)(ops.PauseRoute(ctx, surety.RouteAction{Route: "paused"}))
		relayWith(t, db, surety.EngineOptions{
			Routes: []surety.Route{{Name: "broker", Transport: broker}, copyTo("picky", picky), copyTo("paused", paused)},
			Retry:  surety.RetryPolicy{MaxAttempts: 1},
		})
		db.Send(message("k", "a"), message("k", "b"), message("k", "c"))
		awaitCount(t, db, 3, parkedOn, "picky")
		awaitCount(t, db, 3, parkedOn, "paused")
		awaitCount(t, db, 0, parkedOn, "broker")
		broker.expect(t, "a", "b", "c")
		status, err := ops.Status(ctx)
		dbtest.Must(t, err)
		if p, d := status.Routes[1], status.Routes[2]; !p.Paused || p.Pending != 3 || !d.Copy || d.Dead != 1 || d.Blocked != 2 {
			t.Errorf("the status is %+v", status.Routes)
		}

		changed(1)(ops.CancelMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{ID: "b", Route: "paused"}}))
		changed(2)(ops.CancelMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{ID: "c"}}))
		changed(1)(ops.DiscardMessages(ctx, surety.MessageAction{All: true}))
		changed(1)(ops.ResumeRoute(ctx, surety.RouteAction{Route: "paused"}))
		awaitEmpty(t, db)
		picky.set(nil).expect(t, "b")
		paused.expect(t, "a")

		changed(1)(ops.ReplayMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{State: surety.MessageDiscarded}}))
		changed(1)(ops.ReplayMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{Route: "paused"}}))
		changed(1)(ops.ReplayMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{Route: "broker", ID: "c"}}))
		changed(1)(ops.ReplayMessages(ctx, surety.MessageAction{Filter: surety.MessageFilter{ID: "b"}}))
		awaitEmpty(t, db)
		broker.expect(t, "a", "b", "c", "c", "b")
		picky.expect(t, "b", "a", "b")
		paused.expect(t, "a", "a", "b")
	})
}

func TestEngineThatLacksARouteKeepsItsCopiesUntilItIsRetired(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		broker, index := surety.Route{Transport: &sink{}}, &sink{}
		record := func(topics ...string) {
			stop := relay(t, db, broker, copyTo("index", index, topics...))
			db.Send(surety.Message{Topic: "probe"}) // which goes only once the routes are stored
			awaitEmpty(t, db)
			stop()
		}
		record("refunds")
		record("refunds", "orders")
		record("refunds") // the older deployment restarts

		stop := relay(t, db, broker)
		sent := series("k", 20, 3)
		db.Send(sent...)
		awaitCount(t, db, len(sent), parkedOn, "index")
		stop()
		record("refunds", "orders")
		index.expectInOrder(t, sent)

		relay(t, db, broker)
		db.Send(message("k", "kept"))
		awaitCount(t, db, 1, parkedOn, "index")
		if n, err := msgstore.RemoveRoute(t.Context(), db.Inner(), nil, "index", msgstore.Note{}); n != 1 || err != nil {
			t.Fatalf("retiring cancelled %d: %v", n, err)
		}
		db.Send(message("k", "later"))
		awaitEmpty(t, db)
	})
}

func TestCopyThatWasParkedJustAfterItsRoutesRemovalIsCancelled(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		broker := &sink{}
		stop := relay(t, db, surety.Route{Transport: broker}, copyTo("index", answering(noAnswer)))
		db.Send(message("k", "a"))
		awaitCount(t, db, 1, parkedOn, "index")
		broker.await(t, "a")
		stop()
		_, err := msgstore.RemoveRoute(t.Context(), db.Inner(), nil, "index", msgstore.Note{})
		dbtest.Must(t, err)
		db.Exec(`UPDATE surety_parked SET state = 'queued' WHERE route = 'index'`)

		db.Send(message("k", "b"))
		relay(t, db, surety.Route{Transport: broker})
		awaitEmpty(t, db)
		broker.await(t, "b")
		if n := db.Int(`SELECT COUNT(*) FROM surety_history WHERE detail LIKE '%its route was removed%'`); n != 1 {
			t.Errorf("the history has %d such cancellations", n)
		}
	})
}

func TestMessageThatNoRouteIsMeantForWaits(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		audit, index, mail, late := &sink{}, &sink{}, &sink{}, &sink{}
		routes := []surety.Route{copyTo("audit", audit), copyTo("index", index, "orders"), {Topics: []string{"mail"}, Transport: mail}}
		stop := relay(t, db, routes...)
		db.Send(message("k", "a"), surety.Message{Topic: "new", Key: "k", ID: "b"}, surety.Message{Topic: "mail", Key: "k", ID: "c"}, message("k", "d"))
		audit.await(t, "a", "b", "c", "d")
		awaitCount(t, db, 0, `SELECT COUNT(*) FROM surety_outbox`)
		awaitCount(t, db, 2, `SELECT COUNT(*) FROM surety_parked`)
		index.expect(t, "a", "d")
		mail.expect(t)
		if n := parked(db, "unrouted"); n != 1 {
			t.Errorf("%d messages are unrouted", n)
		}
		stop()

		relay(t, db, append(routes, copyTo("late", late, "new"))...)
		awaitEmpty(t, db)
		late.expect(t, "b")
		mail.expect(t, "c")
		audit.expect(t, "a", "b", "c", "d")
	})
}

func TestChangeOfTopicsCopiesOnlyTheUnroutedMessagesThatAreNewToTheRoute(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		index := &sink{}
		_, err := msgstore.RecordRoutes(t.Context(), db.Inner(), []msgstore.Recorded{{Name: "gone", Kind: msgstore.FirstMatch, Topics: []string{"*"}}})
		dbtest.Must(t, err)
		stop := relay(t, db, copyTo("index", index, "orders"))
		db.Send(message("k", "a"), surety.Message{Topic: "refunds", Key: "k", ID: "b"})
		index.await(t, "a")
		awaitCount(t, db, 2, `SELECT COUNT(*) FROM surety_parked WHERE state = 'unrouted'`)
		stop()
		relay(t, db, copyTo("index", index, "ord*", "refunds"))
		index.await(t, "b")
		db.Send(message("k", "c"))
		index.await(t, "c")
		index.expect(t, "a", "b", "c")
	})
}

func TestUnnamedCopyRouteIsNotAnotherEnginesRouteAndIsNotRetiredUnasked(t *testing.T) {
	t.Parallel()
	db, broker, partner := dbtest.Open(t, testenv.SQLite(t)), &sink{}, &sink{}
	stop := relay(t, db, surety.Route{Transport: broker})
	awaitCount(t, db, 1, `SELECT COUNT(*) FROM surety_routes`)
	stop()
	stop = relay(t, db, surety.Route{Copy: true, Transport: partner})
	db.Send(message("k", "a"))
	partner.await(t, "a")
	awaitCount(t, db, 1, `SELECT COUNT(*) FROM surety_parked WHERE state = 'unrouted'`)
	if _, err := db.Store().RemoveRoute(t.Context(), "copy:default", admin.RouteRemoval{}); !errors.Is(err, admin.ErrRouteBusy) {
		t.Errorf("retiring it under its engine: %v", err)
	}
	stop()
	relay(t, db, surety.Route{Transport: broker})
	broker.await(t, "a")
}

func TestRouteThatCanNeverMatchIsRefused(t *testing.T) {
	db := dbtest.Connect(t, "sqlite:"+t.TempDir()+"/unused.db")
	for patterns, refused := range map[string]bool{
		"orders.* orders.*": true, "* a": true, "a*,b* a.*,b": true, "*.new a.*.new": true, "a.* a*": false, "a* a.*,b": false, "a*b a*": false,
	} {
		first, second, _ := strings.Cut(patterns, " ")
		routes := []surety.Route{{Name: "1", Topics: strings.Split(first, ","), Transport: &sink{}}, {Name: "2", Topics: strings.Split(second, ","), Transport: &sink{}}}
		if _, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: routes}); (err != nil) != refused {
			t.Errorf("%s: %v", patterns, err)
		}
		routes[1].Copy = true
		_, err := surety.NewEngine(db.Store(), surety.EngineOptions{Routes: routes})
		dbtest.Must(t, err)
	}
}

func TestFirstCopyRouteShutsOutRelaysThatKnowNoCopies(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		join := func(id, lanes string) {
			db.Exec(`INSERT INTO surety_members (id, expires_at, lanes, info) VALUES (?, 4000000000000000, ?, '{}')`, id, lanes)
		}
		const expelled = `SELECT COUNT(*) FROM surety_members WHERE expires_at = 0`
		join("old relay", `{"outbox":"[]"}`)
		join("old consumer", `{"inbox:billing":"[]"}`)
		db.Exec(`INSERT INTO surety_leases (lane, part, owner, token) VALUES ('outbox', 0, 'old relay', 1)`)
		_, err := msgstore.RecordRoutes(t.Context(), db.Inner(), []msgstore.Recorded{{Name: "default", Kind: msgstore.FirstMatch, Topics: []string{"*"}}})
		if err != nil || db.Int(expelled)+db.Int(`SELECT oldest_reader FROM surety_meta`) != 0 {
			t.Fatalf("a first-match route shut it out: %v", err)
		}
		dbtest.Must(t, msgstore.AddRoute(t.Context(), db.Inner(), nil, msgstore.Recorded{Name: "hook", Topics: []string{"*"}}))
		if db.Int(expelled) != 1 || db.Int(`SELECT oldest_reader FROM surety_meta`) <= 3 || db.Int(`SELECT token FROM surety_leases`) == 1 {
			t.Error("the old relay can go on, or come back")
		}

		engine := dbtest.Engine(t, db.Store(), surety.EngineOptions{Routes: []surety.Route{copyTo("hook", &sink{})}})
		if err := engine.Run(testenv.Context(t)); !errors.Is(err, sqlstore.ErrSettings) {
			t.Errorf("with a configured route of a stored one's name, Run gave %v", err)
		}
	})
}

func TestMessagesOfARelayThatWasShutOutWaitForItsRoutes(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		db.Exec(`INSERT INTO surety_members (id, expires_at, lanes, info) VALUES ('old', 4000000000000000, ?, ?)`,
			`{"outbox":"[\"orders\"]"}`, `{"routes":[{"route":"broker"},{"route":"index"}]}`)
		broker, index := &sink{}, &sink{}
		stop := relay(t, db, copyTo("index", index, "orders"))
		db.Send(message("k", "a"))
		index.await(t, "a")
		awaitCount(t, db, 0, `SELECT COUNT(*) FROM surety_outbox`)
		stop()

		relay(t, db, surety.Route{Name: "broker", Transport: broker})
		awaitEmpty(t, db)
		broker.expect(t, "a")
	})
}

func TestRouteThatBecameACopyRouteLetsMatchingGoOnInTheOlderDeployment(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		_, err := msgstore.RecordRoutes(t.Context(), db.Inner(), []msgstore.Recorded{
			{Name: "partner", Kind: msgstore.ConfiguredCopy, Topics: []string{"orders"}},
			{Name: "broker", Kind: msgstore.FirstMatch, Topics: []string{"*"}},
		})
		dbtest.Must(t, err)
		partner, broker := &sink{}, &sink{}
		relay(t, db, surety.Route{Name: "partner", Topics: []string{"orders"}, Transport: partner}, surety.Route{Name: "broker", Transport: broker})
		db.Send(message("k", "a"))
		awaitEmpty(t, db)
		partner.expect(t, "a")
		broker.expect(t, "a")
	})
}

func TestCancellingUnroutedMessagesLeavesTheirCopies(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		audit := answering(noAnswer)
		relay(t, db, copyTo("audit", audit), surety.Route{Topics: []string{"mail"}, Transport: &sink{}})
		db.Send(message("k", "a"))
		awaitCount(t, db, 1, parkedOn, "audit")
		result, err := db.Store().CancelMessages(t.Context(), surety.MessageAction{Filter: surety.MessageFilter{State: surety.MessageUnrouted}})
		if err != nil || result.Changed != 1 {
			t.Fatalf("cancelled %d of 1: %v", result.Changed, err)
		}
		audit.set(nil).await(t, "a")
	})
}

// partnerWithOneCopy runs a relay whose copy route "partner" has been sent the message "before".
func partnerWithOneCopy(t *testing.T, db *dbtest.DB) *sink {
	t.Helper()
	broker, partner := &sink{}, &sink{}
	relay(t, db, surety.Route{Name: "broker", Transport: broker}, copyTo("partner", partner))
	db.Send(message("k", "before"))
	partner.await(t, "before")
	awaitEmpty(t, db)
	return partner
}

func TestCopyRouteWhoseRecordAFailoverLostGetsItsCopies(t *testing.T) {
	each(t, func(t *testing.T, db *dbtest.DB) {
		partner := partnerWithOneCopy(t, db)

		db.Exec(`DELETE FROM surety_routes`)
		db.Exec(`DELETE FROM surety_members`)
		awaitCount(t, db, 2, `SELECT COUNT(*) FROM surety_routes`)
		db.Send(message("k", "after"))
		partner.await(t, "before", "after")
	})
}

func TestCopyRouteWhoseRemovalAFailoverUndidGetsItsCopies(t *testing.T) {
	// A change on the new primary raises the version before the relay sees that it fell.
	for name, rise := range map[string]int{"Alone": 0, "BeforeAnotherChange": 1e9} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, db *dbtest.DB) {
				partner := partnerWithOneCopy(t, db)
				version := db.Int(`SELECT version FROM surety_routing`)
				_, err := msgstore.RemoveRoute(t.Context(), db.Inner(), nil, "partner", msgstore.Note{})
				dbtest.Must(t, err)
				db.Send(message("k", "meanwhile"))
				awaitEmpty(t, db)

				db.Exec(`UPDATE surety_routes SET state = 'on', version = ? WHERE name = 'partner'`, version)
				db.Exec(`UPDATE surety_routing SET version = ?`, version+rise)
				db.Send(message("k", "after"))
				partner.await(t, "after")
			})
		})
	}
}
