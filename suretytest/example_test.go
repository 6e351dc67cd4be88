package suretytest_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/suretytest"
)

// exampleT stands in for a test's t, which an example does not get.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                  {}
func (*exampleT) Context() context.Context { return context.Background() }
func (*exampleT) Fatal(args ...any)        { log.Fatal(args...) }
func (t *exampleT) Cleanup(fn func())      { t.cleanups = append(t.cleanups, fn) }

func (*exampleT) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func (t *exampleT) TempDir() string {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *exampleT) end() {
	for _, fn := range slices.Backward(t.cleanups) {
		fn()
	}
}

func Example() {
	t := &exampleT{}
	defer t.end()

	kit := suretytest.New(t)
	kit.InTx(func(ctx context.Context, tx *sql.Tx) error {
		return kit.DB.Enqueue(ctx, tx, surety.Message{Topic: "cart.abandoned", Delay: 48 * time.Hour})
	})
	kit.Settle()
	fmt.Println("now:", len(kit.Published()))
	kit.Advance(49 * time.Hour)
	fmt.Println("in two days:", len(kit.Published()))
	// Output:
	// now: 0
	// in two days: 1
}

func ExampleExplore() {
	t := &exampleT{}
	defer t.end()

	suretytest.Explore(t, suretytest.Options{}, func(t testing.TB) {
		kit := suretytest.New(t, `CREATE TABLE invoices (total INTEGER)`)
		kit.Subscribe("orders.created", kit.DB.Inbox("billing", func(ctx context.Context, tx *sql.Tx, _ surety.Message) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO invoices VALUES (30)`)
			return err
		}))

		kit.Deliver(surety.Message{Topic: "orders.created", Key: "order-1"})
		kit.Finish()

		var n int
		if err := kit.SQL.QueryRow(`SELECT COUNT(*) FROM invoices`).Scan(&n); err != nil || n != 1 {
			t.Errorf("%d invoices for one order (%v)", n, err)
		}
	})
	// Output: 15 runs with up to 2 faults passed
}
