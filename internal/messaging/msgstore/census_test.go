package msgstore_test

import (
	"slices"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
)

func TestCensusListsTheRowsThatAScanFinds(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		db.Send(slices.Repeat([]surety.Message{{Topic: "orders", Key: "k"}}, 4)...)
		rows, err := msgstore.Scan(ctx, s, nil, s.AllParts(), msgstore.Floor{}, nil, 4)
		dbtest.Must(t, err)
		refs, err := msgstore.Census(ctx, s, sqlstore.Part(rows[0].Part), rows[0].Seq, 2)
		if want := []sqlstore.Ref{rows[1].Ref, rows[2].Ref}; err != nil || !slices.Equal(refs, want) {
			t.Errorf("got %v, %v; want %v", refs, err, want)
		}
	})
}
