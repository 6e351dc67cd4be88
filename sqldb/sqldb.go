// Package sqldb binds Surety to database/sql, and so to sqlx, sqlc, Bun, ent
// and whatever else can hand over a *sql.Tx. It imports no driver.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/sqlconn"
	"github.com/surety-tx/surety/internal/store"
)

// Dialect names the kind of database.
type Dialect string

// The supported databases.
const (
	Postgres Dialect = "postgres"
	// MySQL is also for MariaDB.
	MySQL  Dialect = "mysql"
	SQLite Dialect = "sqlite"
)

// New returns Surety on db, which stays the caller's to close. A mistake in the
// arguments is reported by every call on the result.
func New(db *sql.DB, dialect Dialect) *surety.DB[*sql.Tx] {
	d, err := sqlconn.Dialect(string(dialect))
	if db == nil {
		err = errors.New("sqldb.New got a nil *sql.DB: open the database first")
	}
	if err != nil {
		return (*surety.DB[*sql.Tx])(core.InvalidDB[*sql.Tx](err))
	}
	return (*surety.DB[*sql.Tx])(core.NewDB(driver{sqlconn.NewPool(db)}, d))
}

type driver struct{ sqlconn.Pool }

func (driver) Conn(tx *sql.Tx) (store.Conn, error) {
	if tx == nil {
		return nil, fmt.Errorf("%w: the *sql.Tx is nil: pass the transaction of your own writes", core.ErrNotTransaction)
	}
	return sqlconn.Conn{Handle: tx}, nil
}

func (d driver) Begin(ctx context.Context) (*sql.Tx, core.Tx, error) {
	tx, err := d.BeginTx(ctx)
	if err != nil {
		return nil, nil, err
	}
	return tx.SQL, tx, nil
}
