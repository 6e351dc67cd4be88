// Package gormdb binds Surety to GORM, on PostgreSQL, MySQL, MariaDB and SQLite.
package gormdb

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/sqlconn"
	"github.com/surety-tx/surety/internal/store"
)

// New returns Surety on db, which stays the caller's to close. A mistake in the
// argument is reported by every call on the result.
func New(db *gorm.DB) *surety.DB[*gorm.DB] {
	bound, err := bind(db)
	if err != nil {
		bound = core.InvalidDB[*gorm.DB](err)
	}
	return (*surety.DB[*gorm.DB])(bound)
}

func bind(db *gorm.DB) (*core.DB[*gorm.DB], error) {
	if db == nil || db.Config == nil || db.Dialector == nil || db.Statement == nil {
		return nil, errors.New("gormdb.New got no open *gorm.DB: call gorm.Open first")
	}
	if _, isTx := db.Statement.ConnPool.(gorm.TxCommitter); isTx {
		return nil, errors.New("gormdb.New got a transaction, which Surety's own work would not be part of: pass the *gorm.DB of gorm.Open, and the transaction to Enqueue")
	}
	dialect, err := sqlconn.Dialect(db.Name())
	if err != nil {
		return nil, err
	}
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("gormdb.New needs a *gorm.DB on a *sql.DB: %w", err)
	}
	return core.NewDB(driver{sqlconn.NewPool(pool), db}, dialect), nil
}

type driver struct {
	sqlconn.Pool
	db *gorm.DB
}

func (driver) Conn(tx *gorm.DB) (store.Conn, error) {
	if tx != nil && tx.Statement != nil {
		if tx.Error != nil {
			return nil, fmt.Errorf("the *gorm.DB carries an error: %w", tx.Error)
		}
		switch pool := tx.Statement.ConnPool.(type) {
		case *gorm.PreparedStmtTX:
			// GORM would keep a prepared statement for each shape of ours.
			return sqlconn.Conn{Handle: pool.Tx}, nil
		case gorm.TxCommitter:
			return sqlconn.Conn{Handle: tx.Statement.ConnPool}, nil
		}
	}
	return nil, fmt.Errorf("%w: this *gorm.DB would commit the message apart from your writes: pass the tx of Transaction, Begin or InTx", core.ErrNotTransaction)
}

func (d driver) Begin(ctx context.Context) (*gorm.DB, core.Tx, error) {
	tx, err := d.BeginTx(ctx)
	if err != nil {
		return nil, nil, err
	}
	session := d.db.Session(&gorm.Session{NewDB: true, Context: ctx})
	session.Statement.ConnPool = tx.SQL
	return session, tx, nil
}
