package compat

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/surety-tx/surety/internal/dbtest"
)

const (
	module  = "github.com/surety-tx/surety"
	program = module + "/cmd/surety"
)

var loadSource = sync.OnceValues(func() ([]*packages.Package, error) {
	all, err := packages.Load(&packages.Config{Mode: packages.NeedName}, module+"/...")
	if err != nil {
		return nil, err
	}
	wanted := []string{program}
	for _, p := range all {
		if p.Name != "main" && !isInternal(p.PkgPath) {
			wanted = append(wanted, p.PkgPath)
		}
	}
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo}, wanted...)
	for _, p := range loaded {
		for _, problem := range p.Errors {
			err = errors.Join(err, problem)
		}
	}
	return loaded, err
})

// source returns the type-checked public packages, and the program's.
func source(t *testing.T) (public []*packages.Package, main *packages.Package) {
	t.Helper()
	loaded, err := loadSource()
	dbtest.Must(t, err)
	i := slices.IndexFunc(loaded, func(p *packages.Package) bool { return p.PkgPath == program })
	return slices.Concat(loaded[:i], loaded[i+1:]), loaded[i]
}

func isInternal(importPath string) bool {
	return strings.HasPrefix(importPath, module+"/") && strings.Contains(importPath+"/", "/internal/")
}
