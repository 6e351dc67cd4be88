package adopt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/suggest"
)

// Mapping is a config that has been checked against its table.
type Mapping struct {
	config Config
	source string
	sql    store.Adoption

	id, topic, key, kind, correlationID template
	headers                             map[string]template
	headersColumn                       string
}

// findTable looks a table up by its exact name.
func findTable(ctx context.Context, s *store.Store, name string) (*store.AppTable, error) {
	tables, err := s.AppTables(ctx, name)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(tables, func(t store.AppTable) bool { return t.Label() == name || t.Schema+"."+t.Name == name })
	if i < 0 {
		return nil, misfit("there is no such table: %s", tableHint(name, tables))
	}
	table := &tables[i]
	switch err := s.Describe(ctx, table); {
	case err != nil:
		return nil, err
	case table.IsOwn():
		return nil, misfit("it is one of Surety's own tables, which need no adopting: name the application's")
	case !table.Transactional:
		return nil, misfit("it is a view, or its engine has no transactions, so rows cannot be taken safely: name a table (on MySQL, an InnoDB one)")
	case !table.Addressable():
		return nil, misfit("nothing tells its rows apart: add a primary key, or a unique index on a column that is NOT NULL")
	}
	return table, nil
}

func tableHint(name string, tables []store.AppTable) string {
	var labels []string
	for _, t := range tables {
		if strings.EqualFold(t.Name, name) {
			return fmt.Sprintf("did you mean %q?", t.Label())
		}
		labels = append(labels, t.Label())
	}
	if suggest.Nearest(name, labels) == "" {
		return "check the name, its schema and the database's URL"
	}
	return suggest.Hint(name, labels)
}

// Bind checks a config against the catalogue. installation is the
// installation's source.
func Bind(ctx context.Context, s *store.Store, c Config, installation string) (*Mapping, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	table, err := findTable(ctx, s, c.Table)
	if err != nil {
		return nil, err
	}
	b := binder{table: table, Mapping: Mapping{config: c, source: cmp.Or(c.Source, store.Label(installation+"/"+c.Table, store.MaxName))}}
	b.bindMessage()
	b.bindRows()
	if b.err != nil {
		return nil, b.err
	}
	err = s.CheckAdoption(ctx, &b.sql)
	// It is the config's fault only if it comes again from a database that answers.
	if err != nil && answers(ctx, s) {
		if err = s.CheckAdoption(ctx, &b.sql); err != nil && ctx.Err() == nil {
			err = misfit("the database refuses to read or mark it (%w): check the values in the config, and that the user may SELECT, UPDATE and, with delete, DELETE", err)
		}
	}
	if err != nil {
		return nil, err
	}
	return &b.Mapping, nil
}

// recycledIDs says why a deleted row's id would come again, or is empty.
func (m *Mapping) recycledIDs() string {
	columns := m.id.columns()
	if len(columns) != 1 || !m.sql.Table.Recycles(columns[0]) || slices.Contains(m.config.ID, placeholder(columns[0].Name)) {
		return ""
	}
	return "SQLite gives a deleted row's id to a later row, which receivers would drop as a repeat: declare the key AUTOINCREMENT, " +
		"add a column to id, or, if the application chooses the ids, write id: " + placeholder(columns[0].Name)
}

func answers(ctx context.Context, s *store.Store) bool {
	_, err := s.Now(ctx)
	return err == nil
}

// binder makes a mapping, and keeps the first fault.
type binder struct {
	Mapping
	table *store.AppTable
	err   error
}

func (b *binder) fail(format string, args ...any) {
	if b.err == nil {
		b.err = misfit(format, args...)
	}
}

func (b *binder) column(key, name string) store.AppColumn {
	c, found := b.table.Column(name)
	if !found {
		b.fail("%s: there is no column %q: %s", key, name, suggest.Hint(name, names(b.table.Columns)))
	}
	return c
}

// read is column for one that a message is made of.
func (b *binder) read(key, name string) store.AppColumn {
	c := b.column(key, name)
	if !slices.Contains(names(b.sql.Read), c.Name) {
		b.sql.Read = append(b.sql.Read, c)
	}
	return c
}

func names(columns []store.AppColumn) []string {
	list := make([]string, len(columns))
	for i, c := range columns {
		list[i] = c.Name
	}
	return list
}

func (b *binder) bindMessage() {
	c := &b.config
	if err := store.CheckText("source", b.source, store.MaxName); err != nil {
		b.fail("%w", err)
	}
	id := c.ID
	if len(id) == 0 {
		id = names(b.table.Key)
	}
	if len(id) == 0 {
		b.fail("it has no primary key to take ids from: set id to a column whose values never repeat")
	}
	for i, name := range id {
		if i > 0 {
			b.id = append(b.id, piece{text: "/"})
		}
		if _, isColumn := b.table.Column(name); !isColumn && strings.Contains(name, "<") {
			b.id = append(b.id, b.template("id", name)...)
		} else {
			b.id = append(b.id, piece{column: b.read("id", name)})
		}
	}
	if len(id) > 0 && len(b.id.columns()) == 0 {
		b.fail("id names no column, so every message would be a repeat of the first: write <Name> for one")
	}
	b.topic, b.key = b.template("topic", c.Topic), b.template("key", c.Key)
	b.kind, b.correlationID = b.template("type", c.Type), b.template("correlation_id", c.CorrelationID)
	b.sql.Table, b.sql.Gate, b.sql.Payload = b.table, b.key.columns(), b.read("payload", c.Payload)

	b.headers = map[string]template{}
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		if name == "" || strings.EqualFold(name, contentType) {
			b.fail("headers cannot have the name %q: give each a name, and use the key content_type for the content type", name)
		}
		b.headers[name] = b.template("header "+name, c.Headers[name])
	}
	if c.ContentType != "" {
		b.headers[contentType] = b.template("content_type", c.ContentType)
	}
	if c.HeadersColumn != "" {
		b.headersColumn = b.read("headers_column", c.HeadersColumn).Name
	}
}

func (b *binder) bindRows() {
	c := &b.config
	for _, name := range c.Order {
		b.sql.Order = append(b.sql.Order, b.column("order", name))
	}
	if i := slices.IndexFunc(b.table.Columns, isSerial); len(c.Order) == 0 && i >= 0 {
		b.sql.Order = b.table.Columns[i : i+1]
	}
	for _, name := range slices.Sorted(maps.Keys(c.Pending)) {
		condition := store.Condition{Column: b.column("pending", name)}
		values := c.Pending[name]
		if values == nil {
			values = Values{nil}
		}
		for _, value := range values {
			condition.Values = append(condition.Values, b.constant("pending", condition.Column, value))
		}
		if len(values) == 0 {
			b.fail("pending: %q has no values, so no row would be taken: give it one, or null", name)
		}
		b.sql.Pending = append(b.sql.Pending, condition)
	}
	b.bindBounds("below", store.IsBelow, c.Below)
	b.bindBounds("start", store.IsAtLeast, c.Start)
	b.sql.Done = b.assignments("done", c.Done)
	if b.sql.Failed = b.assignments("failed", c.Failed); len(c.Failed) == 0 {
		b.sql.Failed = b.sql.Done
	}
}

func isSerial(c store.AppColumn) bool { return c.Serial }

func (b *binder) bindBounds(key string, test store.Test, bounds map[string]Value) {
	for _, name := range slices.Sorted(maps.Keys(bounds)) {
		column := b.column(key, name)
		b.sql.Pending = append(b.sql.Pending, store.Condition{Column: column, Test: test, Values: []any{b.bound(key, column, bounds[name])}})
	}
}

func (b *binder) assignments(key string, values map[string]*Value) (set []store.Assignment) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		column := b.column(key, name)
		if slices.Contains(names(b.table.Key), name) {
			b.fail("%s: %q tells the rows apart, and cannot be set: remove it", key, name)
		}
		set = append(set, store.Assignment{Column: column, Value: b.assigned(key, column, values[name])})
	}
	if len(set) > 0 && !slices.ContainsFunc(set, b.endsPending) {
		b.fail("%s leaves a row pending, so it would be sent for ever: set a column that pending names to a value that it does not list", key)
	}
	return set
}

func (b *binder) endsPending(a store.Assignment) bool {
	return slices.ContainsFunc(b.sql.Pending, func(c store.Condition) bool {
		return c.Test == store.IsOneOf && c.Column.Name == a.Column.Name && !slices.Contains(c.Values, a.Value)
	})
}
