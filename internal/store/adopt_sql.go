package store

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// Adoption says how an application's outbox table is read and marked.
type Adoption struct {
	Table *AppTable
	// Read are the columns that make a message, and Gate those of its key.
	Read, Gate []AppColumn
	Payload    AppColumn
	Order      []AppColumn
	// Pending must all hold for a row to be taken.
	Pending []Condition
	// Done marks a row that was taken, and Failed one that became a dead
	// letter. No assignments means that the row is deleted.
	Done, Failed []Assignment
}

// Condition is a test of one column.
type Condition struct {
	Column AppColumn
	Test   Test
	// Values are nil, an int64, a bool, a string or a time.Time.
	Values []any
}

// Test is the way in which a [Condition] compares.
type Test int

// The tests. The last two take one value, and let NULL pass: a row that is sent
// once too often is better than one that is never sent.
const (
	IsOneOf Test = iota
	IsBelow
	IsAtLeast
)

// Assignment sets a column to one of a [Condition]'s values, or to a [Computed].
type Assignment struct {
	Column AppColumn
	Value  any
}

// Computed is a value that is known only when a row is marked.
type Computed int

// The computed values: the database's clock in UTC, and a dead letter's reason.
const (
	NowAsTime Computed = iota
	NowAsSeconds
	NowAsMillis
	FailureReason
)

// statement is SQL in pieces: literals and the values between them. Names of
// the application's may hold ? and {, so they cannot stand in a template.
type statement []any

func sqlText(text ...string) statement { return statement{literal(strings.Join(text, ""))} }

func (q statement) then(text ...string) statement { return append(q, sqlText(text...)...) }

func (q statement) with(more ...any) statement { return append(q, more...) }

func (q statement) template() (string, []any) {
	return strings.Repeat("?", len(q)), append([]any{Replan{}}, q...)
}

// Quote returns a name from the catalogue as it stands in SQL.
func (s *Store) Quote(name string) string {
	mark := `"`
	// In SQLite an unknown name in double quotes is taken for a string.
	if !s.dialect.Numbered {
		mark = "`"
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

func (s *Store) appTable(t *AppTable) string {
	if s.dialect.Name == "sqlite" {
		return s.Quote(t.Name)
	}
	return s.Quote(t.Schema) + "." + s.Quote(t.Name)
}

// byKey keeps MySQL to the rows that a statement names: a scan would wait for
// every writer's uncommitted row.
func (s *Store) byKey(t *AppTable) string {
	if s.dialect.Name != "mysql" {
		return s.appTable(t)
	}
	return s.appTable(t) + " FORCE INDEX (" + s.Quote(t.keyIndex) + ")"
}

// asBytes gives a column as bytes: text in UTF-8, whatever it is stored in.
func (s *Store) asBytes(c AppColumn) string {
	name := s.Quote(c.Name)
	switch {
	case s.dialect.Name == "sqlite":
		return "CAST(" + name + " AS BLOB)"
	case c.Type == "oid": // a large object; one that is gone must not fail the other rows
		return "(SELECT lo_get(surety_lo) FROM pg_largeobject_metadata m (surety_lo) WHERE surety_lo = " + name + ")"
	case c.IsBinary():
		return name
	case c.Type == "timestamp with time zone":
		return "convert_to((to_json(" + name + " AT TIME ZONE 'UTC') #>> '{}') || 'Z', 'UTF8')"
	case s.dialect.Name == "postgres" && c.Kind == TimeColumn:
		return "convert_to(to_json(" + name + ") #>> '{}', 'UTF8')"
	case s.dialect.Name == "postgres":
		// That is UTF8, or SQL_ASCII, whose text may hold any bytes.
		return "convert_to(" + name + "::text, getdatabaseencoding())"
	case c.Type == "bit":
		name += " + 0"
	}
	return "CAST(CONVERT(" + name + " USING utf8mb4) AS BINARY)"
}

// constant is a value of the column's type.
func (s *Store) constant(c AppColumn, value any) statement {
	switch v := value.(type) {
	case nil:
		return sqlText("NULL")
	case bool:
		return sqlText(strconv.FormatBool(v))
	case int64:
		return sqlText(strconv.FormatInt(v, 10))
	case time.Time:
		if s.dialect.Name == "mysql" && c.Type == "timestamp" { // it is read in the session's zone
			return sqlText("FROM_UNIXTIME(", strconv.FormatInt(v.UnixMicro(), 10), " * 0.000001)")
		}
		text := v.UTC().Format("2006-01-02 15:04:05.999999")
		if s.dialect.Numbered {
			text += "Z"
		}
		value = text
	}
	if s.dialect.Numbered {
		return sqlText("CAST(").with(value).then(" AS ", c.Type, ")")
	}
	return statement{value}
}

func (s *Store) computed(c AppColumn, value Computed, reason string) statement {
	switch {
	case value == FailureReason && c.Length > 0:
		return s.constant(c, Clip(reason, c.Length))
	case value == FailureReason:
		return s.constant(c, reason)
	case value == NowAsSeconds:
		return sqlText("(", s.macro("now"), " / 1000000)")
	case value == NowAsMillis:
		return sqlText("(", s.macro("now"), " / 1000)")
	case s.dialect.Name == "sqlite":
		return sqlText("strftime('%Y-%m-%d %H:%M:%f', 'now')")
	case c.Type == "timestamp with time zone":
		return sqlText("statement_timestamp()")
	case s.dialect.Name == "postgres":
		return sqlText("(statement_timestamp() AT TIME ZONE 'UTC')")
	case c.Type == "timestamp":
		return sqlText("NOW(6)")
	}
	return sqlText("UTC_TIMESTAMP(6)")
}

func (s *Store) pending(a *Adoption) statement {
	q := sqlText("1 = 1")
	for _, c := range a.Pending {
		q = q.then(" AND (").with(s.condition(c)...).then(")")
	}
	return q
}

func (s *Store) condition(c Condition) statement {
	name := s.Quote(c.Column.Name)
	if c.Test != IsOneOf {
		value := s.constant(c.Column, c.Values[0])
		// SQLite's times are text, in several forms that do not sort together.
		if _, isTime := c.Values[0].(time.Time); isTime && s.dialect.Name == "sqlite" {
			name, value = "julianday("+name+", 'auto')", sqlText("julianday(").with(value...).then(")")
		}
		operator := " >= "
		if c.Test == IsBelow {
			operator = " < "
		}
		return sqlText(name, " IS NULL OR ", name, operator).with(value...)
	}
	var q statement
	for i, value := range c.Values {
		if i > 0 {
			q = q.then(" OR ")
		}
		if value == nil {
			q = q.then(name, " IS NULL")
		} else {
			q = q.then(name, " = ").with(s.constant(c.Column, value)...)
		}
	}
	return q
}

// orderBy breaks ties by the best that the database knows of the order of writing.
func (s *Store) orderBy(a *Adoption) string {
	var terms []string
	ties := a.Table.handle()
	for _, c := range a.Order {
		terms = append(terms, s.Quote(c.Name))
		if c.Serial || (len(ties) == 1 && c.Name == ties[0].Name) {
			return " ORDER BY " + strings.Join(terms, ", ")
		}
	}
	if s.dialect.Name == "postgres" && (len(ties) != 1 || !ties[0].Serial) {
		terms = append(terms, "age(xmin) DESC", "cmin::text::bigint", "ctid")
	}
	for _, c := range ties {
		terms = append(terms, s.Quote(c.Name))
	}
	return " ORDER BY " + strings.Join(terms, ", ")
}

// among is the condition that a row is one of the given.
func (s *Store) among(t *AppTable, rows []AppRow) statement {
	handle := t.handle()
	if len(rows) == 0 {
		return sqlText("1 = 0")
	}
	start, between, end := "((", ") OR (", "))"
	if len(handle) == 1 {
		start, between, end = s.Quote(handle[0].Name)+" IN (", ", ", ")"
	}
	q := sqlText(start)
	for i, row := range rows {
		if i > 0 {
			q = q.then(between)
		}
		for j, c := range handle {
			if j > 0 {
				q = q.then(" AND ")
			}
			if len(handle) > 1 {
				q = q.then(s.Quote(c.Name), " = ")
			}
			q = q.with(s.handleValue(c, row.handle[j])...)
		}
	}
	return q.then(end)
}

// handleValue binds what was read of a row's handle.
func (s *Store) handleValue(c AppColumn, value any) statement {
	raw, isBytes := value.([]byte)
	switch {
	case !isBytes || s.dialect.Name == "sqlite" || c.IsBinary():
		return statement{value}
	case s.dialect.Name == "mysql" && (c.Kind == IntegerColumn || c.Type == "decimal"):
		// These are the server's own digits. As a string they would be compared as floats.
		return sqlText(string(raw))
	}
	return s.constant(c, string(raw))
}

// marking is the statement that marks rows.
func (s *Store) marking(t *AppTable, set []Assignment, reason string, rows []AppRow) statement {
	var q statement
	switch {
	case len(set) > 0:
		q = sqlText("UPDATE ", s.byKey(t), " SET ")
	case s.dialect.Name == "mysql":
		q = sqlText("DELETE ", s.appTable(t), " FROM ", s.byKey(t))
	default:
		q = sqlText("DELETE FROM ", s.appTable(t))
	}
	for i, assignment := range set {
		if i > 0 {
			q = q.then(", ")
		}
		q = q.then(s.Quote(assignment.Column.Name), " = ")
		if value, ok := assignment.Value.(Computed); ok {
			q = q.with(s.computed(assignment.Column, value, reason)...)
		} else {
			q = q.with(s.constant(assignment.Column, assignment.Value)...)
		}
	}
	q = q.then(" WHERE ").with(s.among(t, rows)...)
	if len(set) == 0 && s.dialect.Name == "mysql" {
		// Reading beyond the key keeps this from a scan; see [Dialect.DeleteFrom].
		inKey := func(c AppColumn) bool {
			return slices.ContainsFunc(t.Key, func(k AppColumn) bool { return k.Name == c.Name })
		}
		if others := slices.DeleteFunc(slices.Clone(t.Columns), inKey); len(others) > 0 {
			q = q.then(" AND ", s.Quote(others[0].Name), " <=> ", s.Quote(others[0].Name))
		}
	}
	return q
}
