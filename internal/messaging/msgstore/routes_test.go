package msgstore_test

import (
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
)

func TestNewRouteTakesARemovedOnesSlotOnceAllHaveBeenUsed(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		add := func(name string) (slot int) {
			dbtest.Must(t, msgstore.AddRoute(ctx, s, nil, msgstore.Recorded{Name: name, Topics: []string{"*"}}))
			return db.Int(`SELECT slot FROM surety_routes WHERE name = ?`, name)
		}
		kept, freed := add("kept"), add("removed")
		_, err := msgstore.RemoveRoute(ctx, s, nil, "removed", msgstore.Note{})
		dbtest.Must(t, err)

		db.Exec(`UPDATE surety_routing SET last_slot = ?`, sqlstore.Slots+kept-1)
		if slot, left := add("new"), db.Int(`SELECT COUNT(*) FROM surety_routes`); slot != freed || left != 2 {
			t.Errorf("the new route has slot %d, want %d; %d routes are stored", slot, freed, left)
		}
	})
}

func TestOnlyALiveEngineHasARoute(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		for _, name := range []string{"live", "dead"} {
			dbtest.Must(t, lease.Join(ctx, s, lease.Member{ID: name, Lanes: "{}", Info: `{"routes": [{"route": "` + name + `"}]}`, TTL: time.Hour}))
		}
		db.Exec(`UPDATE surety_members SET expires_at = 1 WHERE id = 'dead'`)
		for name, want := range map[string]bool{"live": true, "dead": false, "other": false} {
			if has, err := msgstore.AnEngineHas(ctx, s, nil, name); has != want || err != nil {
				t.Errorf("%s: %t, %v", name, has, err)
			}
		}
	})
}
