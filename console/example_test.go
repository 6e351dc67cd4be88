package console_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety/console"
	"github.com/surety-tx/surety/sqldb"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)")
	check(err)
	defer pool.Close()
	db := sqldb.New(pool, sqldb.SQLite)
	check(db.Migrate(context.Background()))
	token := "from your secret store"

	pages, err := console.New(db.Store(), console.Options{Token: token})
	check(err)
	mux := http.NewServeMux()
	mux.Handle("/admin/surety", pages)

	for _, password := range []string{"a guess", token} {
		r, w := httptest.NewRequest(http.MethodGet, "/admin/surety?view=dead", nil), httptest.NewRecorder()
		r.SetBasicAuth("ann", password)
		mux.ServeHTTP(w, r)
		fmt.Println(http.StatusText(w.Code))
	}

	// Output:
	// Unauthorized
	// OK
}
