//go:build linux

package torture

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/surety-tx/surety/internal/testenv"
)

// edit replaces every occurrence of a text in a file of the product.
type edit struct{ file, old, new string }

// mutations each take one mechanism out, so that the checker can be seen to fail.
var mutations = map[string][]edit{
	// An engine whose lease has passed on is stopped by nothing, and works on.
	"fencing": {
		{"internal/store/lease.go", "sum != fence.TokenSum", "sum < 0"},
		{"internal/store/lease.go", "`) = ` + sum", "`) >= ` + sum"},
		{"internal/store/lease.go", "err == nil && n == 0", "n < 0"},
		{"internal/lease/term.go", "	settled = true\n", `
			if share(peers, t.id, t.leases[0].lane, 1<<5, 0) == 0 {
				return true, nil
			}
			settled = true
		`},
		{"internal/lease/term.go", "return time.Now().Before(*t.deadline.Load())", "return true"},
		{"internal/executor/run.go", "token != r.token", "token < 0"},
		{"internal/executor/lane.go", "held.Fence(store.Part(t.Part)).TokenSum", "0"},
	},
	// Every claim is the first.
	"barrier": {{"internal/store/barrier.go", "return n > 0, err", "return n >= 0, err"}},
	// A send that had no answer counts as confirmed.
	"confirm": {{"internal/relay/outcome.go", "	rt := b.route\n", `	rt := b.route
		for i := range outcomes {
			if outcomes[i].Status == transport.Unknown {
				outcomes[i] = transport.Outcome{Status: transport.Confirmed}
			}
		}
	`}},
	// The caller commits the branches before the decision is stored.
	"decision": {{"internal/twophase/run.go", "	t, err := c.executor.Drive(", `
		for step := 0; cause == nil && step < len(c.outcomes); step++ {
			_, _ = c.tx.Runner.Call(ctx, c.txn, executor.Call{Step: step, Attempt: 1})
		}
		t, err := c.executor.Drive(`}},
}

// mutate has this test's builds read edited copies in place of the files.
func mutate(t *testing.T, name string) {
	if mutations[name] == nil {
		t.Fatalf("no mechanism is named %q: see -help", name)
	}
	copies := map[string]string{}
	for _, e := range mutations[name] {
		path := filepath.Join(testenv.Root(t), e.file)
		source := path
		if copies[path] != "" {
			source = copies[path]
		}
		text, err := os.ReadFile(source)
		must(t, err)
		if !strings.Contains(string(text), e.old) {
			t.Fatalf("%s no longer has %q: bring the mutation %q up to date", e.file, e.old, name)
		}
		copies[path] = filepath.Join(t.TempDir(), "mutant.go")
		must(t, os.WriteFile(copies[path], []byte(strings.ReplaceAll(string(text), e.old, e.new)), 0o600))
	}
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	must(t, os.WriteFile(overlay, []byte(asJSON(t, map[string]any{"Replace": copies})), 0o600))
	t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -overlay="+overlay)
}
