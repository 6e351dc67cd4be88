package surety_test

import (
	"context"
	"database/sql"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/gormdb"
	"github.com/surety-tx/surety/internal/dbtest"
	"github.com/surety-tx/surety/internal/testenv"
	"github.com/surety-tx/surety/pgxdb"
	"github.com/surety-tx/surety/sqldb"
)

// checkDriver is the suite that each driver passes. begin starts a transaction
// as an application would, without Surety.
func checkDriver[T any](t *testing.T, db *surety.DB[T], begin func() (tx T, end func(commit bool) error)) {
	ctx := t.Context()
	dbtest.Must(t, db.Migrate(ctx))
	named := func(id string) surety.Message {
		return surety.Message{Topic: "t", Key: "k", ID: id, Payload: []byte(`"?"`)}
	}
	for id, commit := range map[string]bool{"own": true, "own, rolled back": false} {
		tx, end := begin()
		dbtest.Must(t, db.Enqueue(ctx, tx, named(id), named(id+" too")))
		dbtest.Must(t, end(commit))
		if db.Enqueue(ctx, tx, named("after the end")) == nil {
			t.Error("a transaction that had ended took a message")
		}
	}
	refusal := errors.New("no stock")
	if err := db.InTx(ctx, func(ctx context.Context, tx T) error {
		return errors.Join(db.Enqueue(ctx, tx, named("failed")), refusal)
	}); !errors.Is(err, refusal) {
		t.Errorf("InTx returned %v", err)
	}
	func() {
		defer func() { _ = recover() }()
		_ = db.InTx(ctx, func(ctx context.Context, tx T) error { panic(db.Enqueue(ctx, tx, named("panicked"))) })
	}()
	dbtest.Must(t, db.InTx(ctx, func(ctx context.Context, tx T) error { return db.Enqueue(ctx, tx, named("InTx")) }))
	var none T
	if err := db.Enqueue(ctx, none, named("nil")); !errors.Is(err, surety.ErrNotTransaction) {
		t.Errorf("a nil transaction gave %v", err)
	}

	var ids []string
	for _, m := range deliver(t, db.Store(), 3) {
		ids = append(ids, m.ID)
	}
	if got := strings.Join(ids, "|"); got != "own|own too|InTx" {
		t.Errorf("arrived: %s", got)
	}
}

func either(commit bool, yes, no func() error) error {
	if commit {
		return yes()
	}
	return no()
}

func TestDatabaseSQLDriver(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, url string) {
		db := dbtest.Connect(t, url)
		checkDriver(t, db.DB, func() (*sql.Tx, func(bool) error) {
			tx, err := db.SQL.BeginTx(t.Context(), nil)
			dbtest.Must(t, err)
			return tx, func(commit bool) error { return either(commit, tx.Commit, tx.Rollback) }
		})
	})
}

func TestPgxDriver(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			ctx := t.Context()
			pool, err := pgxpool.New(ctx, testenv.Postgres(t)+"&default_query_exec_mode="+mode)
			dbtest.Must(t, err)
			defer pool.Close()
			checkDriver(t, pgxdb.New(pool), func() (pgx.Tx, func(bool) error) {
				tx, err := pool.Begin(ctx)
				dbtest.Must(t, err)
				return tx, func(commit bool) error {
					return either(commit, func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) })
				}
			})
		})
	}
}

// sqliteDialector stands in for GORM's own, which needs cgo. Surety asks it only for its name.
type sqliteDialector struct{ gorm.Dialector }

func (sqliteDialector) Name() string { return "sqlite" }

func TestGORMDriver(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, url string) {
		plain := dbtest.Connect(t, url)
		dialector := postgres.New(postgres.Config{Conn: plain.SQL})
		switch plain.Dialect {
		case sqldb.MySQL:
			dialector = mysql.New(mysql.Config{Conn: plain.SQL})
		case sqldb.SQLite:
			dialector = sqliteDialector{dialector}
		}
		orm, err := gorm.Open(dialector, &gorm.Config{PrepareStmt: plain.Dialect == sqldb.MySQL})
		dbtest.Must(t, err)
		db := gormdb.New(orm)
		checkDriver(t, db, func() (*gorm.DB, func(bool) error) {
			tx := orm.Begin()
			wantText(t, gormdb.New(tx).Migrate(t.Context()), "got a transaction")
			return tx, func(commit bool) error {
				return either(commit, func() error { return tx.Commit().Error }, func() error { return tx.Rollback().Error })
			}
		})
		for _, bare := range []*gorm.DB{orm, orm.WithContext(t.Context()).Table("orders")} {
			if err := db.Enqueue(t.Context(), bare, surety.Message{Topic: "t"}); !errors.Is(err, surety.ErrNotTransaction) {
				t.Errorf("a bare *gorm.DB gave %v", err)
			}
		}
	})
}

func TestPgxProgramLinksNoOtherDriverOrBroker(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".", "./pgxdb", "./saga", "./tcc").Output()
	dbtest.Must(t, err)
	allowed := []string{
		"github.com/surety-tx/", "github.com/jackc/", "golang.org/x/", "github.com/google/uuid", "github.com/agnivade/levenshtein",
		"go.opentelemetry.io/", "github.com/go-logr/", "github.com/cespare/xxhash",
	}
modules:
	for module := range strings.FieldsSeq(string(output)) {
		for _, prefix := range allowed {
			if strings.HasPrefix(module, prefix) {
				continue modules
			}
		}
		t.Errorf("a program with pgxdb links %s", module)
	}
}
