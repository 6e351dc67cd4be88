package limit_test

import (
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/engine/limit"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
)

func TestStoredPauseOnlyGrows(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		for _, d := range []time.Duration{limit.MaxPause / 4, limit.MaxPause, limit.MaxPause / 4} {
			dbtest.Must(t, limit.StorePause(ctx, s, "route:default", d))
		}
		if _, pauses, err := limit.ReadNews(ctx, s); err != nil || pauses["route:default"] < limit.MaxPause/2 {
			t.Errorf("the pauses are %v, %v", pauses, err)
		}
	})
}
