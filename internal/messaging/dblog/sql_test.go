package dblog_test

import (
	"testing"

	"github.com/surety-tx/surety/internal/messaging/dblog"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
)

func TestFeedIsStoredRenamedAndDeleted(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		for _, name := range []string{"first", "retired"} {
			dbtest.Must(t, dblog.Create(ctx, s, dblog.Feed{Name: name, Progress: dblog.Progress{Copied: 7}}))
		}
		dbtest.Must(t, dblog.Rename(ctx, s, "first", dblog.Feed{Name: "second", Place: dblog.Place{Label: "events"}}))
		dbtest.Must(t, dblog.Delete(ctx, s, "retired"))
		feeds, err := dblog.List(ctx, s)
		if err != nil || len(feeds) != 1 || feeds[0].Name != "second" || feeds[0].Label != "events" || feeds[0].Progress.Copied != 7 {
			t.Errorf("the feeds are %+v, %v", feeds, err)
		}
	})
}
