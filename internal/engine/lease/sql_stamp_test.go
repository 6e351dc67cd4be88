package lease_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
)

// hold returns a lease on all of a lane, which lasts until the test ends.
func hold(t *testing.T, s *sqlstore.Store) *lease.Lease {
	leases := make(chan *lease.Lease, 1)
	keeper := &lease.Keeper{
		Store: s, Lanes: []lease.Lane{{Name: "lane", Work: func(_ context.Context, l *lease.Lease) { leases <- l }}},
		TTL: time.Hour, Info: func() string { return "{}" }, Logger: slog.New(slog.DiscardHandler),
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { _ = keeper.Run(t.Context()) }) // it does not drain, and says so
	l := <-leases
	testenv.Eventually(t, "the partitions", func() bool { active, _ := l.Parts(); return active == s.AllParts() })
	return l
}

func TestStampShowsThatATransactionWasLost(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		s, ctx := db.Inner(), t.Context()
		l := hold(t, s)
		expect := func(after string, want error) {
			t.Helper()
			ran := false
			checked := l.CheckStamp(ctx, s)
			written := lease.Fenced(ctx, s, l.StampedFence(s.AllParts()), func(sqlstore.Conn) error { ran = true; return nil })
			if !errors.Is(checked, want) || !errors.Is(written, want) || ran != (want == nil) {
				t.Errorf("after %s, the check gave %v and the write %v (it ran: %t); want %v", after, checked, written, ran, want)
			}
		}
		expect("no stamp", nil)

		refusal := errors.New("refused")
		if err := lease.Fenced(ctx, s, l.StampedFence(s.AllParts()), func(sqlstore.Conn) error { return refusal }); !errors.Is(err, refusal) {
			t.Fatal(err)
		}
		expect("a rollback", nil)

		_ = lease.Fenced(ctx, s, l.StampedFence(s.AllParts()), func(sqlstore.Conn) error { return refusal })
		db.Exec(`UPDATE surety_stamps SET stamp = stamp + 1`)
		unanswered := db.Int(`SELECT stamp FROM surety_stamps`)
		expect("a commit with no answer", nil)

		db.Exec(`UPDATE surety_stamps SET stamp = ?`, unanswered)
		expect("the loss of the try after that", sqlstore.ErrWentBack)
		db.Exec(`DELETE FROM surety_stamps`)
		expect("the loss of all", sqlstore.ErrWentBack)
	})
}

func TestStampsOfFormerMembersAreDeleted(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		s, ctx := db.Inner(), t.Context()
		l := hold(t, s)
		dbtest.Must(t, l.Stamp(ctx, s, s.AllParts()))
		db.Exec(`INSERT INTO surety_stamps (owner, lane, stamp) VALUES ('former', 'lane', 7)`)
		dbtest.Must(t, lease.Join(ctx, s, lease.Member{ID: "newcomer", Lanes: "{}", Info: "{}", TTL: time.Hour}))
		if n, err := db.Int(`SELECT COUNT(*) FROM surety_stamps`), l.CheckStamp(ctx, s); n != 1 || err != nil {
			t.Errorf("%d stamps are left, and the live member's check gives %v", n, err)
		}
	})
}
