package binlog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

// layout is a table's columns, in order. By default the log has a row's values and
// not their names, so a feed must know which layout held when the row was written.
type layout []column

type column struct {
	Name, Type string
	Charset    string `json:",omitempty"`
	Unsigned   bool   `json:",omitempty"`
	// Width is that of a binary(n), and Labels are an enum's values as its type lists them.
	Width  int    `json:",omitempty"`
	Labels string `json:",omitempty"`
}

func (l *Log) layout(ctx context.Context, t dblog.Table) (layout, error) {
	rows, err := l.query(ctx, `
		SELECT column_name, data_type, character_set_name, column_type, character_octet_length
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`, t.Schema, t.Name)
	columns := make(layout, len(rows))
	for i, row := range rows {
		c := column{Name: row[0], Type: row[1], Charset: row[2], Unsigned: strings.Contains(row[3], " unsigned")}
		switch c.Type {
		case "binary":
			c.Width, _ = strconv.Atoi(row[4]) // the server's own number
		case "enum":
			c.Labels = strings.TrimSuffix(strings.TrimPrefix(row[3], "enum('"), "')")
		}
		columns[i] = c
	}
	return columns, err
}

// index finds a column as the server does, whatever the letter case.
func (columns layout) index(name string) int {
	return slices.IndexFunc(columns, func(c column) bool { return strings.EqualFold(c.Name, name) })
}

// loggedAs gives the types that the log has for each type whose values can be read.
var loggedAs = func() map[string][]byte {
	types := map[string][]byte{}
	for names, logged := range map[string][]byte{
		"tinyint": {protocol.MYSQL_TYPE_TINY}, "smallint": {protocol.MYSQL_TYPE_SHORT}, "mediumint": {protocol.MYSQL_TYPE_INT24},
		"int": {protocol.MYSQL_TYPE_LONG}, "bigint": {protocol.MYSQL_TYPE_LONGLONG}, "decimal": {protocol.MYSQL_TYPE_NEWDECIMAL},
		"float": {protocol.MYSQL_TYPE_FLOAT}, "double": {protocol.MYSQL_TYPE_DOUBLE}, "bit": {protocol.MYSQL_TYPE_BIT},
		"year": {protocol.MYSQL_TYPE_YEAR}, "date": {protocol.MYSQL_TYPE_DATE}, "json": {protocol.MYSQL_TYPE_JSON},
		"time":                  {protocol.MYSQL_TYPE_TIME2, protocol.MYSQL_TYPE_TIME},
		"datetime":              {protocol.MYSQL_TYPE_DATETIME2, protocol.MYSQL_TYPE_DATETIME},
		"timestamp":             {protocol.MYSQL_TYPE_TIMESTAMP2, protocol.MYSQL_TYPE_TIMESTAMP},
		"char binary enum uuid": {protocol.MYSQL_TYPE_STRING},
		"varchar varbinary":     {protocol.MYSQL_TYPE_VARCHAR},
		"tinytext text mediumtext longtext tinyblob blob mediumblob longblob": {protocol.MYSQL_TYPE_BLOB},
	} {
		for name := range strings.FieldsSeq(names) {
			types[name] = logged
		}
	}
	return types
}()

// fits reports whether rows in the log may have this layout. They may have hidden columns after it.
func (columns layout) fits(logged *replication.TableMapEvent) bool {
	if len(logged.ColumnType) < len(columns) || len(columns) == 0 {
		return false
	}
	for i, c := range columns {
		if len(logged.ColumnName) > 0 && string(logged.ColumnName[i]) != c.Name || !c.fits(logged.ColumnType[i]) {
			return false
		}
	}
	return true
}

func (c column) fits(logged byte) bool {
	types, known := loggedAs[c.Type]
	return !known || slices.Contains(types, logged)
}

// layoutOf returns the layout that rows were written with.
func (r *reader) layoutOf(ctx context.Context, logged *replication.TableMapEvent) (layout, error) {
	known := r.notes.Layout
	if !r.notes.Altered && known.fits(logged) {
		return known, nil
	}
	// It is read first, so that any statement that made it is before the log's end.
	current, err := r.log.layout(ctx, r.table)
	if err != nil {
		return nil, err
	}
	found, unsure := current, false
	var later []statement
	switch appended := len(current) >= len(known) && slices.Equal(current[:len(known)], known); {
	case len(logged.ColumnName) > 0:
		found = named(logged, current, known)
	case !appended:
		later, err = r.laterChanges(ctx)
		unsure = len(later) > 0
	case len(logged.ColumnType) <= len(known):
		found = known
	default: // a column may have been added in the middle, and taken out since
		found = current[:min(len(current), len(logged.ColumnType))]
		later, err = r.laterChanges(ctx)
		unsure = slices.ContainsFunc(later, func(s statement) bool { return mayRemoveColumn(s.text) })
	}
	if err != nil {
		return nil, err
	}
	if unsure {
		// The log may by now have a statement that came after current.
		if again, err := r.log.layout(ctx, r.table); err != nil || !slices.Equal(again, current) {
			return nil, cmp.Or(err, errors.New("the table was changed while its columns were being read"))
		}
		found = r.words.layoutBefore(later, current, known)
		unsure = len(found) != len(logged.ColumnType)
	}
	if unsure || !found.fits(logged) {
		return nil, dblog.Lost("the table has changed, and its columns at %s:%d are not known (with binlog_row_metadata = FULL they would be)", r.at.File, r.at.Offset)
	}
	r.notes.Layout, r.notes.Altered, r.notesChanged, r.renamed = found, false, true, nil
	return found, nil
}

// named finds the columns that the log names. One that no layout has cannot be read.
func named(logged *replication.TableMapEvent, layouts ...layout) layout {
	candidates, found := slices.Concat(layouts...), make(layout, len(logged.ColumnName))
	for i, name := range logged.ColumnNameString() {
		found[i].Name = name
		if j := slices.IndexFunc(candidates, func(c column) bool { return c.Name == name && c.fits(logged.ColumnType[i]) }); j >= 0 {
			found[i] = candidates[j]
		}
	}
	return found
}

// rows gives the wanted columns of inserted rows.
func (r *reader) rows(ctx context.Context, e *replication.RowsEvent) ([]dblog.Row, error) {
	columns, err := r.layoutOf(ctx, e.Table)
	if err != nil {
		return nil, err
	}
	rows := make([]dblog.Row, len(e.Rows))
	for i := range rows {
		rows[i] = make(dblog.Row, len(r.table.Columns))
	}
	for _, name := range r.table.Columns {
		at, err := r.find(ctx, columns, name)
		switch {
		case err != nil:
			return nil, err
		case at < 0 || columns[at].unreadable() != "":
			return nil, dblog.Stop("the table has changed: the next row in the log has no column %q that can be read: make the config name the columns that the table had when that row was written", name)
		case slices.Contains(e.SkippedColumns[0], at):
			return nil, dblog.Lost("a session wrote to the table with a binlog_row_image other than FULL, so the binlog after %s:%d lacks column %q", r.at.File, r.at.Offset, name)
		}
		for i, values := range e.Rows {
			if values[at] != nil {
				rows[i][name] = columns[at].asQueried(values[at])
			}
		}
	}
	return rows, nil
}
