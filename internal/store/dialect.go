package store

import (
	"context"
	"io/fs"
	"time"
)

// PlainDelete is the [Dialect.DeleteFrom] of a database that needs no hint.
func PlainDelete(table, _, where string) string { return "DELETE FROM " + table + " WHERE " + where }

// Dialect is what differs between databases. All else is written once, in
// templates that [Store.render] fills in.
type Dialect struct {
	// Name is "postgres", "mysql" or "sqlite".
	Name string
	// Partitions is a power of two, at most 32, and fixed for ever.
	Partitions int
	// Migrations holds migrations/NNNN_name.sql, numbered from 1.
	Migrations fs.FS
	// Macros are the expressions behind {name} in a template:
	//
	//	now         the database's clock, in microseconds since 1970
	//	part        an outbox row's partition
	//	not_before  an outbox row's not_before in microseconds, or NULL
	//	row_id, row_topic, row_key   an outbox row's id, topic and key as we use them
	//	by_due, by_gate   hints for the parked table's indexes
	//	body        a row's payload as bytes
	//	for_update, for_share, skip_locked   locking clauses
	//	by_pk       an index hint that keeps a statement to the rows it names
	//	insert_new, if_new   the start and end of an INSERT that skips duplicates
	Macros map[string]string

	// Qualify returns the name of one of our tables or indexes in a schema.
	Qualify func(schema, table string) string
	// Timestamp turns an expression in microseconds into a not_before value.
	Timestamp func(micros string) string
	// DeleteFrom is a DELETE whose condition finds its rows by primary key, and
	// that waits for no other row. nonKey is any column outside that key.
	DeleteFrom func(table, nonKey, where string) string
	// Keys gives ordering keys as a table with the column k, byte for byte.
	Keys func(keys []string) (table string, args []any)

	// Numbered means $1 placeholders, and arrays as parameters.
	Numbered bool
	// DataModifyingWith means that one statement can move rows between tables.
	DataModifyingWith bool
	// SingleWriter means that one transaction writes at a time, so that
	// sequence order is commit order.
	SingleWriter bool

	// Begin returns the statements that start a transaction of our own, at read
	// committed. The server is to end it if it is idle for longer than idle.
	Begin func(idle time.Duration) []string
	// AfterTx undoes what Begin did to the session.
	AfterTx []string
	// AfterUserBegin runs first in a transaction that a driver began for us.
	AfterUserBegin []string

	// CreateSchema is the statement that makes sure that a schema exists.
	CreateSchema func(schema string) string
	// Migrating runs apply on the session while no other migration can run.
	Migrating func(ctx context.Context, session Session, schema string, apply func() error) error
	// Writers is a query for the last sequence number drawn and for those who
	// may still commit a row; see [Horizon]. It is empty where none exists.
	Writers string

	// XA is nil where the database has no two-phase commit.
	XA *XADialect

	// IsConflict recognises a deadlock or the like, which a retry cures.
	IsConflict func(error) bool
	// IsUnwritable recognises a database that is full or read-only.
	IsUnwritable func(error) bool
	// IsMissingTable recognises a database that is not migrated.
	IsMissingTable func(error) bool
}
