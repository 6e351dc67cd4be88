// Package binlog reads a table from the row binlog of MySQL or MariaDB. It makes
// nothing at the server, and once a feed has begun it takes no lock that holds up a writer.
//
// binlog.go asks the server about itself, dump.go receives the events, read.go
// sorts them into transactions, and layout.go and value.go make rows of them.
// later.go and alter.go follow the changes of the table that came after a row.
package binlog

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/surety-tx/surety/internal/messaging/dblog"
	dialect "github.com/surety-tx/surety/internal/sqlstore/mysql"
)

// Log is a [dblog.Log].
type Log struct {
	pool   *sql.DB
	config *mysql.Config
}

// New returns the log of the server that pool and config both lead to.
func New(pool *sql.DB, config *mysql.Config) *Log { return &Log{pool: pool, config: config} }

// query returns the rows of a statement as text.
func (l *Log) query(ctx context.Context, statement string, args ...any) (all [][]string, err error) {
	rows, err := l.pool.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	for err == nil && rows.Next() {
		values, fields, row := make([]sql.NullString, len(names)), make([]any, len(names)), make([]string, len(names))
		for i := range values {
			fields[i] = &values[i]
		}
		err = rows.Scan(fields...)
		for i := range values {
			row[i] = values[i].String
		}
		all = append(all, row)
	}
	if err != nil {
		return nil, err
	}
	return all, rows.Err()
}

// server is a server's global variables.
type server map[string]string

func (l *Log) server(ctx context.Context) (server, error) {
	rows, err := l.query(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'hostname', 'port', 'log_bin', 'binlog_format',
		'binlog_row_image', 'read_only', 'log_slave_updates', 'log_replica_updates', 'lower_case_table_names', 'sync_binlog')`)
	s := server{}
	for _, row := range rows {
		s[row[0]] = row[1]
	}
	return s, err
}

func (s server) isMariaDB() bool { return strings.Contains(s["version"], "MariaDB") }

// origin is unique among a primary and its replicas.
func (s server) origin() string {
	if s.isMariaDB() {
		return "server_id " + s["server_id"]
	}
	return s["server_uuid"]
}

// sameName compares names of tables or of schemas as the server does.
func (s server) sameName(a, b string) bool {
	return a == b || s["lower_case_table_names"] != "0" && strings.EqualFold(a, b)
}

func (s server) needs() []dblog.Need {
	needs := []dblog.Need{
		{What: "the binary log", Remedy: "set log_bin in the server's configuration, and restart it", Met: s["log_bin"] == "ON", Basic: true},
		{What: "binlog_format = ROW", Remedy: "set it globally and in the server's configuration, and have the application reconnect", Met: s["binlog_format"] == "ROW", Basic: true},
		{What: "binlog_row_image = FULL", Remedy: "set it globally and in the server's configuration", Met: strings.HasPrefix(s["binlog_row_image"], "FULL")},
	}
	if s["read_only"] != "OFF" && s["log_slave_updates"] != "ON" && s["log_replica_updates"] != "ON" {
		needs = append(needs, dblog.Need{What: "the primary server", Remedy: "this one is read-only and does not log what it replicates: change the URL"})
	}
	return needs
}

// Needs lists the settings and grants.
func (l *Log) Needs(ctx context.Context, t dblog.Table) ([]dblog.Need, error) {
	s, err := l.server(ctx)
	if err != nil {
		return nil, err
	}
	var user string
	if err := l.pool.QueryRowContext(ctx, `SELECT CURRENT_USER()`).Scan(&user); err != nil {
		return nil, err
	}
	at := max(strings.LastIndexByte(user, '@'), 0)
	account := quote(user[:at]) + "@" + quote(user[at+1:])
	grant := dblog.Need{
		What:   "the privileges REPLICATION SLAVE and REPLICATION CLIENT",
		Remedy: "run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + account,
	}
	needs := s.needs()
	if s["log_bin"] == "ON" {
		filtered, err := l.tryReading(ctx, s, t)
		if grant.Met = err == nil; err != nil && !isDenied(err) {
			return nil, err
		}
		if filtered {
			needs = append(needs, dblog.Need{What: "its database in the binary log", Remedy: "change binlog-do-db or binlog-ignore-db, and restart the server"})
		}
	}
	if l.mayNotLock(ctx, t) {
		needs = append(needs, dblog.Need{What: "the privilege LOCK TABLES", Remedy: "run GRANT LOCK TABLES ON " + quote(t.Schema) + ".* TO " + account})
	}
	columns, err := l.layout(ctx, t)
	for _, c := range columns {
		if why := c.unreadable(); why != "" && slices.Contains(t.Columns, c.Name) {
			needs = append(needs, dblog.Need{What: "another type for column " + strconv.Quote(c.Name), Remedy: why})
		}
	}
	return append(needs, grant), err
}

// mayNotLock reports whether [Log.AwaitWriters] would be refused to a user who may read the
// table. Before MySQL 8.0.22, a read that locks takes more than SELECT.
func (l *Log) mayNotLock(ctx context.Context, t dblog.Table) bool {
	read := "SELECT 1 FROM " + quote(t.Schema) + "." + quote(t.Name) + " LIMIT 0"
	if _, err := l.query(ctx, read); err != nil {
		return false
	}
	_, err := l.query(ctx, read+" LOCK IN SHARE MODE")
	return dialect.HasNumber(err, errTableDenied)
}

// tryReading uses both privileges, which a role may give in ways that no table shows.
func (l *Log) tryReading(ctx context.Context, s server, t dblog.Table) (filtered bool, err error) {
	status, err := l.query(ctx, `SHOW MASTER STATUS`)
	if dialect.HasNumber(err, errSyntax) { // MySQL 8.4 renamed it
		status, err = l.query(ctx, `SHOW BINARY LOG STATUS`)
	}
	if err != nil || len(status) == 0 {
		return false, err
	}
	lists := func(list string) bool {
		return slices.ContainsFunc(strings.Split(list, ","), func(name string) bool { return s.sameName(name, t.Schema) })
	}
	only, ignored := status[0][2], status[0][3]
	filtered = only != "" && !lists(only) || only == "" && lists(ignored)
	return filtered, l.dump(ctx, s, t, dblog.Position{File: status[0][0], Offset: firstEvent}, func(event) error { return errEnough })
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// encryptionHeader is in the size of a file that MySQL encrypts, and not in its offsets.
const encryptionHeader = 512

// files returns the end of each file of the log, oldest first.
func (l *Log) files(ctx context.Context) (ends []dblog.Position, err error) {
	rows, err := l.query(ctx, `SHOW BINARY LOGS`)
	for _, row := range rows {
		size, _ := strconv.ParseUint(row[1], 10, 64) // the server's own number
		if len(row) > 2 && row[2] == "Yes" {
			size -= encryptionHeader
		}
		ends = append(ends, dblog.Position{File: row[0], Offset: size})
	}
	if err == nil && len(ends) == 0 {
		err = dblog.Stop("the server lists no binary log")
	}
	return ends, err
}

// Identify names the server. MariaDB has no UUID, and many servers have the server_id 1.
func (l *Log) Identify(ctx context.Context) (string, error) {
	s, err := l.server(ctx)
	if s.isMariaDB() {
		return s.origin() + " on " + s["hostname"] + ":" + s["port"], err
	}
	return s.origin(), err
}

// Begin starts at the log's end.
func (l *Log) Begin(ctx context.Context, t dblog.Table) (at dblog.Position, err error) {
	s, err := l.server(ctx)
	if err != nil {
		return at, err
	}
	var n notes
	if n.Layout, err = l.layout(ctx, t); err != nil {
		return at, err
	}
	files, err := l.files(ctx)
	if err != nil {
		return at, err
	}
	at = files[len(files)-1]
	at.Origin = s.origin()
	at.Notes, err = json.Marshal(n)
	return at, err
}

// AwaitWriters waits for the transactions that have inserted rows. One may be in the
// log already and not yet visible, so that neither a query nor the log would give its
// rows. No row matches, so the scan keeps only the locks that it has waited for.
func (l *Log) AwaitWriters(ctx context.Context, t dblog.Table) error {
	key, err := l.query(ctx, `SELECT column_name FROM information_schema.statistics
		WHERE table_schema = ? AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index`, t.Schema, t.Name)
	if err != nil {
		return err
	}
	// It goes downwards, or it would chase the new rows of an ascending key for ever.
	index, order := "", []string{"1"}
	if len(key) > 0 {
		index, order = " FORCE INDEX (PRIMARY)", nil
	}
	for _, column := range key {
		order = append(order, quote(column[0])+" DESC")
	}
	tx, err := l.pool.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	_, err = tx.ExecContext(ctx, "SELECT 1 FROM "+quote(t.Schema)+"."+quote(t.Name)+index+" WHERE RAND() < 0 ORDER BY "+strings.Join(order, ", ")+" LOCK IN SHARE MODE")
	if err != nil {
		return fmt.Errorf("waiting for the transactions that have written to the table: %w", err)
	}
	return nil
}

// Look checks that this is the same server, and that it logs rows and has the position's file.
func (l *Log) Look(ctx context.Context, t dblog.Table, at dblog.Position) (dblog.Extent, error) {
	_, extent, err := l.look(ctx, t, at)
	return extent, err
}

func (l *Log) look(ctx context.Context, t dblog.Table, at dblog.Position) (s server, extent dblog.Extent, err error) {
	if s, err = l.server(ctx); err != nil {
		return s, extent, err
	}
	if s.origin() != at.Origin {
		return s, extent, dblog.Lost("this is not the server whose binlog was read (%s, not %s), as after a failover", s.origin(), at.Origin)
	}
	for _, need := range s.needs() {
		if !need.Met {
			return s, extent, dblog.Stop("it needs %s: %s", need.What, need.Remedy)
		}
	}
	files, err := l.files(ctx)
	if err != nil {
		return s, extent, err
	}
	extent.End = files[len(files)-1]
	i := slices.IndexFunc(files, func(end dblog.Position) bool { return end.File == at.File })
	switch {
	case extent.End.Before(at), i >= 0 && files[i].Offset < at.Offset:
		return s, extent, otherHistory(at)
	case i < 0:
		return s, extent, purged(at)
	}
	for _, end := range files[i:] {
		extent.Unread += int64(end.Offset)
	}
	extent.Unread -= int64(at.Offset)
	// A table that was dropped or renamed gives no more rows, and no error.
	_, err = l.query(ctx, "SELECT 1 FROM "+quote(t.Schema)+"."+quote(t.Name)+" LIMIT 0")
	return s, extent, err
}

func purged(at dblog.Position) error {
	return dblog.Lost("binlog file %s was purged before it was read to its end (see binlog_expire_logs_seconds)", at.File)
}

func otherHistory(at dblog.Position) error {
	return dblog.Lost("the server's binlog is not the one that was read up to %s:%d, as after a restore, a reset or a crash that lost its end", at.File, at.Offset)
}

// Retire has nothing to remove.
func (*Log) Retire(context.Context, dblog.Table) error { return nil }
