package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"

	"github.com/surety-tx/surety/internal/dbtest"
)

func TestGoAPIIsAsRecorded(t *testing.T) {
	t.Parallel()
	public, _ := source(t)
	var lines []string
	for _, p := range public {
		lines = append(lines, describeAPI(p.Types)...)
	}
	checkRecord(t, "api.txt", lines)
}

func TestOnlyAnIncompatibleChangeTakesALineAway(t *testing.T) {
	for _, c := range []struct {
		name, before, after string
		breaks              bool
	}{
		{"function removed", "func F()", "", true},
		{"parameter added", "func F(a int)", "func F(a int, b ...int)", true},
		{"parameter renamed", "func F(f func(a int) (n int))", "func F(g func(b int) int)", false},
		{"constraint narrowed", "func F[T any](T) {}", "func F[T comparable](T) {}", true},
		{"constant changed", `const C = "a"`, `const C = "b"`, true},
		{"variable changed", "var V error", "var V string", true},
		{"field added", "type S struct{ A int }", "type S struct{ A int; B []int }", false},
		{"field changed", "type S struct{ A int }", "type S struct{ A int64 }", true},
		{"private field changed", "type S struct{ a int }", "type S struct{ b string }", false},
		{"JSON key changed", "type S struct{ A int `json:\"a\"` }", "type S struct{ A int `json:\"b\"` }", true},
		{"promoted field removed", "type s struct{ A int }; type S struct{ s }", "type s struct{}; type S struct{ s }", true},
		{"field of the underlying type removed", "type s struct{ A int }; type S s", "type s struct{}; type S s", true},
		{"method of the underlying type removed", "type s struct{}; func (s) M(); type S s", "type s struct{}; type S s", false},
		{"method of an alias removed", "type s struct{}; func (s) M(); type S = s", "type s struct{}; type S = s", true},
		{"method of a private result removed", "type s struct{}; func (s) M(); func F() s", "type s struct{}; func F() s", true},
		{"method added to a struct", "type S struct{}", "type S struct{}; func (S) M()", false},
		{"receiver made a pointer", "type S struct{}; func (S) M()", "type S struct{}; func (*S) M()", true},
		{"receiver made a value", "type S struct{}; func (*S) M()", "type S struct{}; func (S) M()", false},
		{"method added to an interface", "type I interface{ A() }", "type I interface{ A(); B() }", true},
		{"method added to an embedded interface", "type i interface{}; type I interface{ i }", "type i interface{ B() }; type I interface{ i }", true},
	} {
		before, after := describeText(t, c.before), describeText(t, c.after)
		if gone := without(before, after); len(gone) > 0 != c.breaks {
			t.Errorf("%s: the lines were %q, and are %q", c.name, before, after)
		}
	}
}

func describeText(t *testing.T, declarations string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package p;"+declarations, 0)
	dbtest.Must(t, err)
	p, err := (&types.Config{IgnoreFuncBodies: true}).Check(module+"/p", files, []*ast.File{file}, nil)
	dbtest.Must(t, err)
	return slices.Sorted(slices.Values(describeAPI(p)))
}
