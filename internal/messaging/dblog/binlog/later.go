package binlog

import (
	"context"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

// statement is one from the log. schema is its session's.
type statement struct{ schema, text string }

// laterChanges looks ahead, to the log's end, for the statements that may change the table.
func (r *reader) laterChanges(ctx context.Context) (later []statement, err error) {
	files, err := r.log.files(ctx)
	if err != nil {
		return nil, err
	}
	at := dblog.Position{File: r.at.File, Offset: r.at.Offset}
	err = r.log.dump(ctx, r.server, r.table, at, func(e event) error {
		if query, ok := e.Event.(*replication.QueryEvent); ok && r.words.alters(string(query.Schema), string(query.Query)) {
			later = append(later, statement{string(query.Schema), string(query.Query)})
		}
		if rotate, ok := e.Event.(*replication.RotateEvent); ok {
			at.File, at.Offset = string(rotate.NextLogName), rotate.Position
		} else if isStored(e) {
			at.Offset = uint64(e.Header.LogPos)
		}
		if !at.Before(files[len(files)-1]) {
			return errEnough
		}
		return nil
	})
	return later, err
}

// layoutBefore undoes the statements that led to the current layout, or returns nil.
// known is the last layout that rows were read with.
func (w statements) layoutBefore(later []statement, current, known layout) layout {
	columns, redefined := current, []string{}
	for _, s := range slices.Backward(later) {
		a, ok := w.alteration(s.schema, s.text)
		if !ok {
			return nil
		}
		if columns = a.undo(columns); columns == nil {
			return nil
		}
		for i, name := range redefined {
			redefined[i] = a.nameBefore(name)
		}
		for _, c := range a.changed {
			if c.redefines {
				redefined = append(redefined, c.old)
			}
		}
	}
	// CHANGE is also how a column is only renamed. One that is now as it was known is taken
	// to have been so in between. Of any other, the type is not known.
	for _, c := range columns {
		if !has(redefined, c.Name) {
			continue
		}
		if j := known.index(c.Name); j >= 0 {
			if c.Name = known[j].Name; c == known[j] {
				continue
			}
		}
		return nil
	}
	return columns
}

// find returns the place of a wanted column in the next row's layout, or -1. The config
// must fit today's table, so it may have a name that the column was given later.
func (r *reader) find(ctx context.Context, columns layout, name string) (int, error) {
	if at := columns.index(name); at >= 0 {
		return at, nil
	}
	if at, found := r.renamed[name]; found {
		return at, nil
	}
	later, err := r.laterChanges(ctx)
	if err != nil {
		return -1, err
	}
	at := r.words.renamedTo(name, later, columns)
	if at >= 0 {
		if r.renamed == nil {
			r.renamed = map[string]int{}
		}
		r.renamed[name] = at
	}
	return at, nil
}

// renamedTo returns the place of the column to which the statements first give a name, or -1.
func (w statements) renamedTo(name string, later []statement, columns layout) int {
	columns = slices.Clone(columns)
	for _, s := range later {
		a, ok := w.alteration(s.schema, s.text)
		if !ok {
			break
		}
		for i, c := range columns {
			columns[i].Name = a.nameAfter(c.Name)
		}
		if at := columns.index(name); at >= 0 {
			return at
		}
	}
	return -1
}
