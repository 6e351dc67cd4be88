package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	_ "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
)

// connect opens a pool on one of PostgreSQL's databases, and counts its round trips.
func (t *trial) connect(ctx context.Context, database string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(t.Servers["postgres"].URL)
	if err != nil {
		return nil, err
	}
	config.MaxConns, config.ConnConfig.Database, config.ConnConfig.Tracer = connections, database, &t.roundTrips
	return pgxpool.NewWithConfig(ctx, config)
}

// seed is a database's state at the start of a trial.
type seed struct {
	name  string
	write func(context.Context, *pgxpool.Pool) error
}

// postgres returns a fresh copy of the seed, which is written only once.
// Copying makes a checkpoint.
func (t *trial) postgres(ctx context.Context, s seed) (*pgxpool.Pool, error) {
	var exists bool
	if err := t.admin.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)`, s.name).Scan(&exists); err != nil {
		return nil, err
	}
	if !exists {
		if err := t.sow(ctx, s); err != nil {
			return nil, fmt.Errorf("writing %q: %w", s.name, err)
		}
	}
	if err := execAll(ctx, t.admin, `DROP DATABASE IF EXISTS trial WITH (FORCE)`, fmt.Sprintf(`CREATE DATABASE trial TEMPLATE %q STRATEGY FILE_COPY`, s.name)); err != nil {
		return nil, err
	}
	return t.connect(ctx, "trial")
}

func (t *trial) sow(ctx context.Context, s seed) error {
	if err := execAll(ctx, t.admin, `DROP DATABASE IF EXISTS trial WITH (FORCE)`, `CREATE DATABASE trial`); err != nil {
		return err
	}
	pool, err := t.connect(ctx, "trial")
	if err != nil {
		return err
	}
	err = s.write(ctx, pool)
	if pool.Close(); err != nil {
		return err
	}
	return execAll(ctx, t.admin, fmt.Sprintf(`ALTER DATABASE trial RENAME TO %q`, s.name))
}

func execAll(ctx context.Context, pool *pgxpool.Pool, statements ...string) error {
	for _, statement := range statements {
		if _, err := pool.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// expectRows checks the count of a table, which may have a WHERE after it.
func expectRows(ctx context.Context, pool *pgxpool.Pool, table string, want int) error {
	var got int
	if err := pool.QueryRow(ctx, `SELECT COUNT(*) FROM `+table).Scan(&got); err != nil || got == want {
		return err
	}
	return fmt.Errorf("%s has %d rows, and should have %d", table, got, want)
}

// openSQL returns a fresh, migrated database on "mysql", "mariadb" or "sqlite".
func (t *trial) openSQL(ctx context.Context, kind string) (*sql.DB, *surety.DB[*sql.Tx], error) {
	dialect, source := sqldb.MySQL, t.mysqlSource
	if kind == "sqlite" {
		dialect, source = sqldb.SQLite, t.sqliteSource
	}
	name, err := source(ctx, kind)
	if err != nil {
		return nil, nil, err
	}
	pool, err := sql.Open(string(dialect), name)
	if err != nil {
		return nil, nil, err
	}
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	db := sqldb.New(pool, dialect)
	return pool, db, db.Migrate(ctx)
}

func (t *trial) mysqlSource(ctx context.Context, kind string) (string, error) {
	u, err := url.Parse(t.Servers[kind].URL)
	if err != nil {
		return "", err
	}
	address := fmt.Sprintf("%s@tcp(%s)/", u.User, u.Host)
	admin, err := sql.Open("mysql", address+"?multiStatements=true")
	if err != nil {
		return "", err
	}
	defer admin.Close()
	_, err = admin.ExecContext(ctx, `DROP DATABASE IF EXISTS trial; CREATE DATABASE trial`)
	return address + "trial", err
}

func (t *trial) sqliteSource(context.Context, string) (string, error) {
	dir, err := os.MkdirTemp(t.Dir, "sqlite")
	return "file:" + filepath.Join(dir, "trial.db") + "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate", err
}
