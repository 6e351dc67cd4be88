package tcc_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/tcc"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	dir, err := os.MkdirTemp("", "trips")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", filepath.Join(dir, "trips.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)")
	check(err)
	defer pool.Close()
	db := sqldb.New(pool, sqldb.SQLite)
	check(db.Migrate(ctx))

	type Trip struct{ Nights int }
	say := func(text string) func(context.Context, tcc.Call, Trip) error {
		return func(context.Context, tcc.Call, Trip) error {
			fmt.Println(text)
			return nil
		}
	}
	holdRoom := func(_ context.Context, _ tcc.Call, trip Trip) error {
		if trip.Nights > 7 {
			return fmt.Errorf("%w: no room for %d nights", surety.ErrPermanent, trip.Nights)
		}
		return nil
	}
	book := tcc.Define("book", 1,
		tcc.Remote("flight", say("seat held"), say("seat booked"), say("seat released")),
		tcc.Remote("hotel", holdRoom, nil, nil))

	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{})
	check(err)
	check(tcc.Register(engine, book))
	stopped := make(chan error)
	go func() { stopped <- engine.Run(ctx) }()

	for _, nights := range []int{2, 30} {
		result, err := tcc.Run(ctx, engine, book, fmt.Sprint("trip-", nights), Trip{Nights: nights})
		check(err)
		fmt.Printf("%s %q\n", result.State, result.Error)
	}
	stop()
	check(<-stopped)

	// Output:
	// seat held
	// seat booked
	// completed ""
	// seat held
	// seat released
	// compensated "branch \"hotel\": permanent failure: no room for 30 nights"
}
