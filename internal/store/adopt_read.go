package store

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

// AppRow is a row of an [AppTable].
type AppRow struct {
	// Handle tells the row from the table's others.
	Handle string
	// Values holds the columns that were read and are not NULL. One that is too
	// long for any message is cut off a byte past [MaxHeaders] or [MaxPayload].
	Values map[string][]byte

	handle []any
}

// String gives the row's key, for a log.
func (r AppRow) String() string {
	parts := make([]string, len(r.handle))
	for i, value := range r.handle {
		if raw, ok := value.([]byte); ok {
			value = string(raw)
		}
		parts[i] = fmt.Sprint(value)
	}
	return strings.Join(parts, "/")
}

// PendingRows lists the first pending rows in order, with their gate's columns.
// It remembers no position, so a row that commits late is simply seen later.
// And it locks nothing, so it waits for no writer.
func (s *Store) PendingRows(ctx context.Context, a *Adoption, limit int) ([]AppRow, error) {
	return s.appRows(ctx, nil, a, s.cut(a, a.Gate), s.firstPending(a, limit))
}

// PeekRows reads the first rows that would be taken.
func (s *Store) PeekRows(ctx context.Context, a *Adoption, limit int) ([]AppRow, error) {
	rows, err := s.PendingRows(ctx, a, limit)
	if err != nil {
		return nil, err
	}
	return s.appRows(ctx, nil, a, s.cut(a, a.Read), s.fromRows(a, rows).then(s.orderBy(a)))
}

// WeighRows gives the bytes that taking each row would read, by handle.
func (s *Store) WeighRows(ctx context.Context, a *Adoption, rows []AppRow) (map[string]int, error) {
	sizes := []string{"0"}
	for _, c := range a.Read {
		sizes = append(sizes, "COALESCE(OCTET_LENGTH("+s.asBytes(c)+"), 0)")
	}
	size := selected{"size", s.castToBytes(strings.Join(sizes, " + "))}
	weighed, err := s.appRows(ctx, nil, a, []selected{size}, s.fromRows(a, rows))
	weights := make(map[string]int, len(weighed))
	for _, row := range weighed {
		weights[row.Handle], _ = strconv.Atoi(string(row.Values[size.name])) // a sum of lengths
	}
	return weights, err
}

func (s *Store) castToBytes(number string) string {
	if s.dialect.Numbered {
		return "convert_to((" + number + ")::text, 'UTF8')"
	}
	return "CAST(" + number + " AS CHAR)"
}

func (s *Store) firstPending(a *Adoption, limit int) statement {
	return sqlText(" FROM ", s.appTable(a.Table), " WHERE ").with(s.pending(a)...).then(s.orderBy(a), " LIMIT ", strconv.Itoa(limit))
}

func (s *Store) fromRows(a *Adoption, rows []AppRow) statement {
	return sqlText(" FROM ", s.byKey(a.Table), " WHERE ").with(s.among(a.Table, rows)...)
}

// selected is an expression that gives bytes, and its name in [AppRow.Values].
type selected struct{ name, expression string }

func (s *Store) cut(a *Adoption, columns []AppColumn) []selected {
	list := make([]selected, len(columns))
	for i, c := range columns {
		limit := MaxHeaders
		if c.Name == a.Payload.Name {
			limit = MaxPayload
		}
		expression := fmt.Sprintf("SUBSTR(%s, 1, %d)", s.asBytes(c), limit+1)
		if s.dialect.Name == "sqlite" { // its SUBSTR of an empty blob is NULL
			expression = "COALESCE(" + expression + ", " + s.asBytes(c) + ")"
		}
		list[i] = selected{c.Name, expression}
	}
	return list
}

func (s *Store) appRows(ctx context.Context, c Conn, a *Adoption, columns []selected, from statement) ([]AppRow, error) {
	var list []string
	handle := a.Table.handle()
	for _, column := range handle {
		if s.dialect.Name == "sqlite" { // + keeps the value's own type from the driver's conversions
			list = append(list, "+"+s.Quote(column.Name))
		} else {
			list = append(list, s.asBytes(column))
		}
	}
	for _, column := range columns {
		list = append(list, column.expression)
	}
	// An alias keeps ORDER BY from mistaking an expression for its column.
	for i := range list {
		list[i] += " AS surety_" + strconv.Itoa(i)
	}
	values, fields := make([]any, len(list)), make([]any, len(list))
	for i := range values {
		fields[i] = &values[i]
	}
	var all []AppRow
	err := s.queryApp(ctx, c, sqlText("SELECT ", strings.Join(list, ", ")).with(from...), func(rows Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		row := AppRow{handle: append([]any(nil), values[:len(handle)]...), Values: make(map[string][]byte, len(columns))}
		row.Handle = fmt.Sprintf("%#v", row.handle)
		for i, column := range columns {
			switch v := values[len(handle)+i].(type) {
			case []byte:
				row.Values[column.name] = v
			case string:
				row.Values[column.name] = []byte(v)
			}
		}
		all = append(all, row)
		return nil
	})
	return all, err
}

// queryApp is query without the advice to migrate, which would not bring back
// a table of the application's.
func (s *Store) queryApp(ctx context.Context, c Conn, q statement, each func(Rows) error) error {
	template, args := q.template()
	err := s.query(ctx, c, template, args, each)
	if explained, ok := err.(interface{ Unwrap() []error }); ok && s.dialect.IsMissingTable(err) { // undoes explain
		causes := explained.Unwrap()
		return causes[len(causes)-1]
	}
	return err
}

// CheckAdoption has the database plan each statement, which shows a value that
// its column cannot hold and a missing privilege. It changes nothing.
func (s *Store) CheckAdoption(ctx context.Context, a *Adoption) error {
	for _, q := range []statement{
		sqlText("SELECT 1").with(s.firstPending(a, 1)...),
		sqlText("SELECT *").with(s.fromRows(a, nil)...).then(" ", s.macro("for_update")),
		s.marking(a.Table, a.Done, "", nil),
		s.marking(a.Table, a.Failed, "", nil),
	} {
		if err := s.queryApp(ctx, nil, sqlText("EXPLAIN ").with(q...), func(Rows) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// Tally is how many rows have one value in a column.
type Tally struct {
	Value string
	Null  bool
	// Rows counts them all, and Witnessed those whose witness is not NULL.
	Rows, Witnessed int
}

// TallyValues counts the rows for each of a column's commonest values.
func (s *Store) TallyValues(ctx context.Context, t *AppTable, c, witness AppColumn) ([]Tally, error) {
	var all []Tally
	q := sqlText("SELECT ", s.asBytes(c), ", ", s.Quote(c.Name), " IS NULL, COUNT(*), COUNT(", s.Quote(witness.Name), ") FROM ", s.appTable(t),
		" GROUP BY 1, 2 ORDER BY 3 DESC, 1 LIMIT 20")
	err := s.queryApp(ctx, nil, q, func(rows Rows) error {
		var tally Tally
		var value []byte
		err := rows.Scan(&value, &tally.Null, &tally.Rows, &tally.Witnessed)
		tally.Value = string(value)
		all = append(all, tally)
		return err
	})
	return all, err
}

// CountPending counts the rows that would be taken.
func (s *Store) CountPending(ctx context.Context, a *Adoption) (int, error) {
	return s.countApp(ctx, nil, sqlText(" FROM ", s.appTable(a.Table), " WHERE ").with(s.pending(a)...))
}

func (s *Store) countApp(ctx context.Context, c Conn, from statement) (n int, err error) {
	err = s.queryApp(ctx, c, sqlText("SELECT COUNT(*)").with(from...), func(rows Rows) error { return rows.Scan(&n) })
	return n, err
}

// IndexAdvice is a statement that spares each poll a scan of the table.
func (s *Store) IndexAdvice(t *AppTable, columns []AppColumn) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		if names[i] = s.Quote(c.Name); s.dialect.Name == "mysql" && strings.HasSuffix(c.Type, "text") {
			names[i] += "(32)"
		}
	}
	return "CREATE INDEX " + s.Quote(Clip(t.Name, 50)+"_pending") + " ON " + s.appTable(t) + " (" + strings.Join(names, ", ") + ")"
}

// SequenceAdvice is a statement that gives a table a sequence, which its writers
// need not know of. It is empty where the order of writing is known without.
func (s *Store) SequenceAdvice(t *AppTable) string {
	switch s.dialect.Name {
	case "postgres":
		return "ALTER TABLE " + s.appTable(t) + " ADD COLUMN seq bigint GENERATED ALWAYS AS IDENTITY"
	case "mysql":
		return "ALTER TABLE " + s.appTable(t) + " ADD COLUMN seq BIGINT NOT NULL AUTO_INCREMENT UNIQUE"
	}
	return ""
}
