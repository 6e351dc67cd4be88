package msgstore_test

import (
	"testing"

	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
)

func TestPayloadThatIsSentAgainIsKeptLonger(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		dbtest.Must(t, msgstore.NoteBlobs(ctx, s, nil, []string{"again", "other"}))
		db.Exec(`UPDATE surety_blobs SET used_at = 1`)
		dbtest.Must(t, msgstore.SendBlobs(ctx, s, []msgstore.BlobUse{{Name: "again", MessageID: "m"}}))
		renewed, all := db.Int(`SELECT COUNT(*) FROM surety_blobs WHERE used_at > 1 AND name = 'again' AND message_id = 'm'`), db.Int(`SELECT COUNT(*) FROM surety_blobs WHERE used_at > 1`)
		if renewed != 1 || all != 1 {
			t.Errorf("%d payloads were renewed, and %d of them as the message's", all, renewed)
		}
	})
}
