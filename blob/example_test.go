package blob_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"time"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/blob"
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/transport/local"
)

// A 10 MiB scan goes through a directory, and its handler gets the bytes.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir, err := os.MkdirTemp("", "scans")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", dir+"/app.db?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)")
	check(err)
	defer pool.Close()

	bucket, err := blob.Open(ctx, "file://"+dir, blob.Options{})
	check(err)
	defer bucket.Close()
	db := sqldb.New(pool, sqldb.SQLite).With(surety.DBOptions{Bucket: bucket})
	check(db.Migrate(ctx))
	check(db.InTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
		return db.Enqueue(ctx, tx, surety.Message{Topic: "scans.taken", Payload: make([]byte, 10<<20)})
	}))

	bus := local.New()
	engine, err := surety.NewEngine(db.Store(), surety.EngineOptions{
		Routes:    []surety.Route{{Transport: bus}},
		Retention: surety.Retention{History: 48 * time.Hour, Transactions: surety.Forever, Archive: true},
	})
	check(err)
	check(engine.Subscribe(bus, "scans.taken", db.Inbox("ocr", func(_ context.Context, _ *sql.Tx, m surety.Message) error {
		fmt.Println(len(m.Payload), "bytes")
		stop()
		return nil
	})))
	check(engine.Run(ctx))
	// Output: 10485760 bytes
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
