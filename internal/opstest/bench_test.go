package opstest

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/dbtest"
	"github.com/surety-tx/surety/internal/testenv"
)

var rows = flag.Int("rows", 100_000, "the pending and the history rows of the smaller database in BenchmarkTenTimesTheRows")

// crowded has n history rows and n pending messages, ten to a key. They are in
// the outbox, as when no relay runs, or parked, as in an outage. One in a
// hundred of the parked is dead, and as many are delayed.
func crowded(b *testing.B, n int, parked bool) *surety.Store {
	db := dbtest.Open(b, testenv.Postgres(b))
	const (
		columns = `enqueued_at, topic, id, ordering_key, correlation_id, payload`
		now     = `(date_part('epoch', now()) * 1000000)::bigint`
	)
	values := func(prefix string) string {
		return fmt.Sprintf(`%s - (%d - n) * 1000, 'orders.created', '%s' || n, 'order-' || n / 10, 'c' || n / 10, repeat('x', 256) FROM generate_series(1::bigint, %[2]d) n`, now, n, prefix)
	}
	db.Exec(`INSERT INTO surety_history (at, seq, attempts, event, lane, route, ` + columns + `) SELECT ` + now + `, n + 100000000, 1, 'delivered', 'outbox', 'shop', ` + values("h"))
	if parked {
		db.Exec(`INSERT INTO surety_parked (seq, ready_at, part, lane, route, gate, state, error, due_at, ` + columns + `)
			SELECT n, ` + now + `, 0, 'outbox', CASE WHEN n % 100 = 99 THEN '' ELSE 'shop' END, CASE WHEN n % 100 <> 99 THEN 'order-' || n / 10 END,
				CASE n % 100 WHEN 0 THEN 'dead' WHEN 99 THEN 'delayed' ELSE 'queued' END, CASE WHEN n % 100 = 0 THEN 'HTTP 422: no customer ' || n END,
				CASE WHEN n % 100 = 99 THEN 2 * ` + now + ` END, ` + values("p"))
	} else {
		db.Exec(`INSERT INTO surety_outbox (` + columns + `) SELECT ` + values("p"))
	}
	db.Exec(`VACUUM ANALYZE`)
	return db.Store()
}

// BenchmarkTenTimesTheRows reports how many times longer each view takes on a
// database with ten times the rows. It calls the two in turn, and compares medians.
func BenchmarkTenTimesTheRows(b *testing.B) {
	type view struct {
		name string
		call func(context.Context, *surety.Store) (any, error)
	}
	views := []view{
		{"status", func(ctx context.Context, s *surety.Store) (any, error) { return s.Status(ctx) }},
		{"activity", func(ctx context.Context, s *surety.Store) (any, error) { return s.Activity(ctx, time.Hour) }},
		{"timeline", func(ctx context.Context, s *surety.Store) (any, error) { return s.Timeline(ctx, "order-42") }},
		{"causes", func(ctx context.Context, s *surety.Store) (any, error) { return s.DeadCauses(ctx, filter{Quick: true}) }},
	}
	list := func(name string, f filter) {
		f.Quick = true
		views = append(views, view{name, func(ctx context.Context, s *surety.Store) (any, error) { return s.Messages(ctx, f) }})
	}
	list("all", filter{})
	for _, state := range []surety.MessageState{"pending", "delayed", "blocked", "dead", "delivered"} {
		list(string(state), filter{State: state})
	}
	list("search", filter{Search: "order-42"})
	list("absent-topic", filter{Topic: "none"})
	list("absent-route", filter{Route: "none"})
	for _, place := range []string{"outbox", "parked"} {
		b.Run(place, func(b *testing.B) {
			stores := []*surety.Store{crowded(b, *rows, place == "parked"), crowded(b, 10**rows, place == "parked")}
			for _, v := range views {
				b.Run(v.name, func(b *testing.B) {
					var took [2][]float64
					for b.Loop() {
						for i, s := range stores {
							start := time.Now()
							_, err := v.call(b.Context(), s)
							must(b, err)
							took[i] = append(took[i], time.Since(start).Seconds()*1000)
						}
					}
					median := func(ms []float64) float64 { return slices.Sorted(slices.Values(ms))[len(ms)/2] }
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(median(took[0]), "small-ms")
					b.ReportMetric(median(took[1]), "large-ms")
					b.ReportMetric(median(took[1])/median(took[0]), "times")
				})
			}
		})
	}
}
