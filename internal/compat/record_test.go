package compat

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/surety-tx/surety/internal/dbtest"
)

var (
	recording = flag.Bool("record", false, "add what is new to the record")
	rewriting = flag.Bool("rewrite", false, "with -record, also drop or replace what no release has")
)

// checkRecord compares lines, each of which is one promise, with a file of the record.
func checkRecord(t *testing.T, name string, lines []string) {
	t.Helper()
	file := path.Join("testdata", name)
	text, err := os.ReadFile(file)
	if !errors.Is(err, fs.ErrNotExist) {
		dbtest.Must(t, err)
	}
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	recorded := splitLines(string(text))
	gone, added := without(recorded, lines), without(lines, recorded)
	// The tag counts as well, so that editing the file does not take a promise back.
	if broken := without(splitLines(released(t, file)), lines); len(broken) > 0 {
		t.Fatalf("%s: a release promised these, and they are gone or changed: put them back\n%s", file, indent(broken))
	}
	switch {
	case len(gone) > 0 && (!*recording || !*rewriting):
		t.Errorf("%s: these are gone or changed: put them back or, if no release has them, run scripts/compat-record --rewrite\n%s", file, indent(gone))
	case *recording:
		dbtest.Must(t, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o666))
		return
	}
	if len(added) > 0 {
		t.Errorf("%s: these are new: if they are to be kept for ever, run scripts/compat-record\n%s", file, indent(added))
	}
}

// released returns a file as the latest release has it, or "" if there is no
// release, no git, or no such file in the release.
func released(t *testing.T, file string) string {
	t.Helper()
	tag, err := exec.CommandContext(t.Context(), "git", "describe", "--tags", "--abbrev=0", "--match=v[0-9]*", "--exclude=*-*").Output()
	if err != nil {
		return ""
	}
	text, _ := exec.CommandContext(t.Context(), "git", "show", strings.TrimSpace(string(tag))+":./"+file).Output()
	return string(text)
}

func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func indent(lines []string) string { return "  " + strings.Join(lines, "\n  ") }
