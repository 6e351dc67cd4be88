package store_test

import (
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/dbtest"
	"github.com/surety-tx/surety/internal/store"
)

func TestMovingTheClockEndsNoLease(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		s, ctx := db.Inner(), t.Context()
		dbtest.Must(t, s.Join(ctx, store.Member{ID: "holder", Lanes: "{}", Info: "{}"}, time.Hour))
		if won, err := s.Acquire(ctx, "lane", "holder", store.Part(0)); err != nil || len(won) != 1 {
			t.Fatalf("the holder won %v, %v", won, err)
		}
		s.Advance(24 * time.Hour)

		dbtest.Must(t, s.Join(ctx, store.Member{ID: "rival", Lanes: "{}", Info: "{}"}, time.Hour))
		if won, err := s.Acquire(ctx, "lane", "rival", store.Part(0)); err != nil || len(won) != 0 {
			t.Errorf("the rival won %v, %v", won, err)
		}
		if members, _, err := s.Members(ctx); err != nil || len(members) != 2 {
			t.Errorf("the members are %v, %v", members, err)
		}
		renewer := s.NewRenewer()
		defer renewer.Close()
		dbtest.Must(t, renewer.Renew(ctx, "holder", "{}", time.Hour))
	})
}
