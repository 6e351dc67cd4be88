package compat

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/surety-tx/surety/internal/dbtest"
	"github.com/surety-tx/surety/internal/testenv"
)

func TestEveryStoredDatabaseIsMigratedAndFinished(t *testing.T) {
	t.Parallel()
	for _, database := range testenv.Databases {
		t.Run(database.Name, func(t *testing.T) {
			t.Parallel()
			fresh := dbtest.Open(t, database.New(t))
			current := fmt.Sprintf("testdata/fixtures/%s-schema-%d.sql", database.Name, fresh.Inner().SchemaVersion())
			if *recording {
				recordFixture(t, database, current)
			}
			files := fixtures(t, database)
			if !slices.Contains(files, current) {
				t.Errorf("this schema version has no fixture: run scripts/compat-record to write %s", current)
			}
			for _, file := range files {
				t.Run(path.Base(file), func(t *testing.T) { finishFixture(t, file, database.New(t), fresh) })
			}
		})
	}
}

func finishFixture(t *testing.T, file, url string, fresh *dbtest.DB) {
	text, err := os.ReadFile(file)
	dbtest.Must(t, err)
	if original := released(t, file); original != "" && original != string(text) {
		t.Fatalf("%s is not as it was released: restore it from the release's tag", file)
	}
	db := dbtest.Connect(t, url)
	shop := newShop(t, db)
	restore(t, url, replaceAddress(string(text), storedAddress, shop.address))
	dbtest.Must(t, db.Migrate(t.Context()))

	got, want := slices.Concat(columns(t, db), indexes(t, db)), slices.Concat(columns(t, fresh), indexes(t, fresh))
	if lacks, extra := without(want, got), without(got, want); len(lacks)+len(extra) > 0 {
		t.Fatalf("once migrated, it lacks %q of a new database and has %q besides: add a migration instead of editing one or, if no release has that one, run scripts/compat-record --rewrite", lacks, extra)
	}
	shop.finish()
}

func recordFixture(t *testing.T, database testenv.Database, file string) {
	for _, old := range fixtures(t, database) {
		if *rewriting && released(t, old) == "" {
			dbtest.Must(t, os.Remove(old))
		}
	}
	if slices.Contains(fixtures(t, database), file) {
		return
	}
	if released(t, file) != "" {
		t.Fatalf("%s has been released: restore it from the release's tag", file)
	}
	shop := newShop(t, dbtest.Connect(t, database.New(t)))
	shop.leaveUnfinished()
	text := replaceAddress(dump(t, database.Name, shop.db.URL), shop.address, storedAddress)
	dbtest.Must(t, os.MkdirAll(path.Dir(file), 0o777))
	dbtest.Must(t, os.WriteFile(file, []byte(text), 0o666))
}

func fixtures(t *testing.T, database testenv.Database) []string {
	files, err := filepath.Glob("testdata/fixtures/" + database.Name + "-schema-*.sql")
	dbtest.Must(t, err)
	for i, file := range files {
		files[i] = filepath.ToSlash(file)
	}
	return files
}
