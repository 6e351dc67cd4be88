package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
)

// bank keeps accounts with an available and a frozen balance.
type bank struct {
	pool    *sql.DB
	dialect sqldb.Dialect
	db      *surety.DB[*sql.Tx]
}

// TCC freezes the money, and then takes or unfreezes it.

func (b *bank) freeze(ctx context.Context, tx *sql.Tx, t Transfer) error {
	return b.add(ctx, tx, t.From, -t.Amount, t.Amount)
}

func (b *bank) takeFrozen(ctx context.Context, tx *sql.Tx, t Transfer) error {
	return b.add(ctx, tx, t.From, 0, -t.Amount)
}

func (b *bank) unfreeze(ctx context.Context, tx *sql.Tx, t Transfer) error {
	return b.add(ctx, tx, t.From, t.Amount, -t.Amount)
}

// checkPayee is a Try: it refuses now whatever would make the Confirm fail.
func (b *bank) checkPayee(ctx context.Context, tx *sql.Tx, t Transfer) error {
	var found bool
	err := tx.QueryRowContext(ctx, b.bind(`SELECT TRUE FROM transfer_accounts WHERE name = ?`), t.To).Scan(&found)
	if errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("%w: %s has no account", surety.ErrPermanent, t.To)
	}
	return err
}

// XA needs only these two, as if both accounts were in one database.

func (b *bank) withdraw(ctx context.Context, tx *sql.Tx, t Transfer) error {
	return b.add(ctx, tx, t.From, -t.Amount, 0)
}

func (b *bank) deposit(ctx context.Context, tx *sql.Tx, t Transfer) error {
	if err := b.checkPayee(ctx, tx, t); err != nil {
		return err
	}
	return b.add(ctx, tx, t.To, t.Amount, 0)
}

func (b *bank) add(ctx context.Context, tx *sql.Tx, name string, available, frozen int) error {
	result, err := tx.ExecContext(ctx, b.bind(`UPDATE transfer_accounts SET available = available + ?, frozen = frozen + ?
		WHERE name = ? AND available + ? >= 0`), available, frozen, name, available)
	if err != nil {
		return err
	}
	if changed, err := result.RowsAffected(); err != nil || changed == 1 {
		return err
	}
	return fmt.Errorf("%w: %s has not enough money", surety.ErrPermanent, name)
}

func (b *bank) describe(ctx context.Context, name string) (string, error) {
	var available, frozen int
	err := b.pool.QueryRowContext(ctx, b.bind(`SELECT available, frozen FROM transfer_accounts WHERE name = ?`), name).Scan(&available, &frozen)
	return fmt.Sprintf("%s has %d, and %d frozen", name, available, frozen), err
}

// bind numbers the placeholders for PostgreSQL.
func (b *bank) bind(query string) string {
	for n := 1; b.dialect == sqldb.Postgres && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprint("$", n), 1)
	}
	return query
}

// openBank opens a database, and gives one account its opening balance.
func openBank(ctx context.Context, rawURL, name string, balance int) (b *bank, err error) {
	b = &bank{}
	if b.pool, b.dialect, err = openPool(rawURL); err != nil {
		return nil, err
	}
	b.db = sqldb.New(b.pool, b.dialect)
	exec := func(query string, args ...any) {
		if err == nil {
			_, err = b.pool.ExecContext(ctx, b.bind(query), args...)
		}
	}
	err = b.db.Migrate(ctx)
	exec(`CREATE TABLE IF NOT EXISTS transfer_accounts (name VARCHAR(20) PRIMARY KEY, available INT NOT NULL, frozen INT NOT NULL)`)
	exec(`DELETE FROM transfer_accounts WHERE name = ?`, name)
	exec(`INSERT INTO transfer_accounts VALUES (?, ?, 0)`, name, balance)
	if err != nil {
		return nil, errors.Join(err, b.pool.Close())
	}
	return b, nil
}

func openPool(rawURL string) (*sql.DB, sqldb.Dialect, error) {
	if path, ok := strings.CutPrefix(rawURL, "sqlite:"); ok {
		pool, err := sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)")
		return pool, sqldb.SQLite, err
	}
	u, err := url.Parse(rawURL)
	switch {
	case err == nil && strings.HasPrefix(u.Scheme, "postgres"):
		pool, err := sql.Open("pgx", rawURL)
		return pool, sqldb.Postgres, err
	case err == nil && u.Scheme == "mysql":
		config := mysql.NewConfig()
		config.Addr, config.DBName, config.User = u.Host, strings.TrimPrefix(u.Path, "/"), u.User.Username()
		config.Passwd, _ = u.User.Password()
		pool, err := sql.Open("mysql", config.FormatDSN())
		return pool, sqldb.MySQL, err
	}
	return nil, "", errors.New("the URL must be postgres://USER:PASSWORD@HOST/NAME, mysql://USER:PASSWORD@HOST/NAME or sqlite:PATH")
}
