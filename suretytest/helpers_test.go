package suretytest_test

import (
	"database/sql"
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/surety-tx/surety/suretytest"
)

var faults = flag.Int("faults", 1, "the most faults in a run of the larger explorations")

func number(t testing.TB, db *sql.DB, query string) (n int) {
	t.Helper()
	if err := db.QueryRowContext(t.Context(), query).Scan(&n); err != nil {
		t.Fatal(err)
	}
	return n
}

// doomed is a test that is expected to fail.
type doomed struct {
	testing.TB
	failure string
}

func (d *doomed) Fatal(args ...any) {
	d.failure = fmt.Sprint(args...)
	runtime.Goexit()
}

func (d *doomed) Fatalf(format string, args ...any) { d.Fatal(fmt.Sprintf(format, args...)) }

// wantFailure runs test, and returns its failure, which must hold each of wants.
func wantFailure(t *testing.T, test func(testing.TB), wants ...string) string {
	t.Helper()
	d := &doomed{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(d) })
	running.Wait()
	for _, want := range wants {
		if !strings.Contains(d.failure, want) {
			t.Fatalf("want a failure with\n%s\ngot\n%s", want, d.failure)
		}
	}
	return d.failure
}

// wantStory explores test, which must fail with exactly that story.
func wantStory(t *testing.T, test func(testing.TB), story, complaint string) {
	t.Helper()
	t.Log(wantFailure(t, func(t testing.TB) { suretytest.Explore(t, suretytest.Options{}, test) }, ":\n"+story+"\n", complaint))
}

// explore is for the larger tests that are to pass. It also fails if a run
// strays from its script, which shows that the kit is not deterministic.
func explore(t *testing.T, test func(testing.TB)) {
	t.Helper()
	suretytest.Explore(strict{t}, suretytest.Options{Faults: *faults, Parallel: 2}, test)
}

type strict struct{ testing.TB }

func (s strict) Logf(format string, args ...any) {
	if s.TB.Logf(format, args...); strings.Contains(format, "another course") {
		s.Fail()
	}
}
