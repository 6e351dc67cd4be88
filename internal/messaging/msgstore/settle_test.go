package msgstore_test

import (
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/transport"
)

func TestRowThatWasDiscardedWhileTheClockWasAheadIsMadeDue(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		ctx, s := t.Context(), db.Inner()
		_, err := s.Exec(ctx, nil, `INSERT INTO {parked} (seq, enqueued_at, ready_at, failed_at, due_at, part, lane, route, state, topic, id)
			VALUES (1, 1, 1, 1, {now} + ?, 0, 'outbox', 'default', 'discarded', 'orders', 'm')`, (24 * time.Hour).Microseconds())
		dbtest.Must(t, err)
		dbtest.Must(t, msgstore.MendDueTimes(ctx, s, msgstore.Outbox))
		due, err := sqlstore.Column[int64](ctx, s, nil, `SELECT seq FROM {parked} WHERE due_at <= {now}`)
		if err != nil || len(due) != 1 {
			t.Fatalf("%d rows are due: %v", len(due), err)
		}
	})
}

// A message that was parked while its handler ran waits for that handler, though it has not failed.
func TestCopyOfASlowCallIsMadeDueOnlyAfterAClockJump(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, db *dbtest.DB) {
		const lane, day = "inbox:billing", 24 * time.Hour
		ctx, s := t.Context(), db.Inner()
		copyOf := func(id string, wait time.Duration) msgstore.Received {
			return msgstore.Received{Message: transport.Message{Source: "shop", ID: id, Topic: "orders"}, State: msgstore.Retry, Wait: wait}
		}
		dbtest.Must(t, msgstore.ParkReceived(ctx, s, lane, "orders", []msgstore.Received{copyOf("running", time.Hour), copyOf("ended-ahead", time.Hour)}))
		s.Skew.Store(day.Microseconds())
		dbtest.Must(t, msgstore.ParkReceived(ctx, s, lane, "orders", []msgstore.Received{copyOf("parked-ahead", time.Hour)}))
		_, err := msgstore.Expedite(ctx, s, lane, "orders", copyOf("ended-ahead", 0), nil)
		dbtest.Must(t, err)
		s.Skew.Store(0)

		dbtest.Must(t, msgstore.MendDueTimes(ctx, s, lane))
		for id, want := range map[string]time.Duration{"running": time.Hour, "parked-ahead": time.Hour, "ended-ahead": 0} {
			var micros int64
			_, err := s.QueryRow(ctx, nil, `SELECT due_at - {now} FROM {parked} WHERE id = ?`, []any{id}, &micros)
			if wait := sqlstore.Duration(micros); err != nil || wait.Round(time.Hour) != want {
				t.Errorf("%s is due in %s, want %s: %v", id, wait, want, err)
			}
		}
	})
}
