package store

import (
	"strconv"
	"strings"
)

// literal is an argument that goes into the statement as it is. It never holds
// users' text.
type literal string

// render turns a template into the dialect's SQL and arguments.
//
//	{outbox}     a macro of the dialect, or else the table surety_outbox
//	? and ?2     the next argument, and the second
//	IN ?         with an []int64 or a []string: any of them; also NOT IN
//
// A leading [Replan] is passed on to the driver and not counted.
func (s *Store) render(template string, args []any) (string, []any) {
	args, replan := WithoutReplan(args)
	r := renderer{numbered: s.dialect.Numbered, sql: make([]byte, 0, 2*len(template)), bound: make([]any, 0, len(args)+1)}
	if replan {
		r.bound, r.offset = append(r.bound, Replan{}), 1
	}
	next := 0
	for {
		i := strings.IndexAny(template, "{?")
		if i < 0 {
			return string(append(r.sql, template...)), r.bound
		}
		r.sql = append(r.sql, template[:i]...)
		if template[i] == '{' {
			var name string
			name, template, _ = strings.Cut(template[i+1:], "}")
			r.sql = append(r.sql, s.macro(name)...)
			continue
		}
		rest := strings.TrimLeft(template[i+1:], "0123456789")
		if n, err := strconv.Atoi(template[i+1 : len(template)-len(rest)]); err == nil {
			r.bind(args[n-1])
		} else {
			r.bind(args[next])
			next++
		}
		template = rest
	}
}

func (s *Store) macro(name string) string {
	if name == "real_now" { // which [Store.Advance] does not move
		return s.dialect.Macros["now"]
	}
	text, ok := s.dialect.Macros[name]
	if !ok {
		return s.dialect.Qualify(s.schema, "surety_"+name)
	}
	if skew := s.skew.Load(); name == "now" && skew != 0 {
		return "(" + text + " + " + strconv.FormatInt(skew, 10) + ")"
	}
	return text
}

type renderer struct {
	numbered bool
	sql      []byte
	bound    []any
	offset   int
}

func (r *renderer) bind(arg any) {
	switch v := arg.(type) {
	case nil:
		r.sql = append(r.sql, "NULL"...)
	case literal:
		r.sql = append(r.sql, v...)
	case string:
		r.placeholder(v, "::text")
	case []byte:
		if v == nil {
			v = []byte{} // drivers take a nil slice for NULL
		}
		r.placeholder(v, "::bytea")
	case int:
		r.placeholder(int64(v), "::bigint")
	case int64:
		r.placeholder(v, "::bigint")
	case []int64:
		r.numbers(v)
	case []string:
		r.strings(v)
	default:
		r.placeholder(v, "")
	}
}

// placeholder casts where it can, so that no driver has to guess a type.
func (r *renderer) placeholder(v any, cast string) {
	r.bound = append(r.bound, v)
	if !r.numbered {
		r.sql = append(r.sql, '?')
		return
	}
	r.sql = strconv.AppendInt(append(r.sql, '$'), int64(len(r.bound)-r.offset), 10)
	r.sql = append(r.sql, cast...)
}

func (r *renderer) numbers(list []int64) {
	text := make([]byte, 0, 8*len(list))
	for i, n := range list {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	switch {
	case r.numbered:
		r.array("{"+string(text)+"}", "::bigint[]")
	case len(list) == 0:
		r.sql = append(r.sql, emptyList...)
	default:
		r.sql = append(append(append(r.sql, '('), text...), ')')
	}
}

const emptyList = "(SELECT NULL WHERE 1 = 0)"

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (r *renderer) strings(list []string) {
	switch {
	case r.numbered:
		quoted := make([]string, len(list))
		for i, v := range list {
			quoted[i] = `"` + arrayEscaper.Replace(v) + `"`
		}
		r.array("{"+strings.Join(quoted, ",")+"}", "::text[]")
	case len(list) == 0:
		r.sql = append(r.sql, emptyList...)
	default:
		separator := byte('(')
		for _, v := range list {
			r.sql, separator = append(r.sql, separator), ','
			r.placeholder(v, "")
		}
		r.sql = append(r.sql, ')')
	}
}

// array binds a PostgreSQL array in its text form, which every driver can send.
func (r *renderer) array(text, cast string) {
	for _, form := range [...][2]string{{" NOT IN ", " <> ALL("}, {" IN ", " = ANY("}} {
		if start := len(r.sql) - len(form[0]); start >= 0 && string(r.sql[start:]) == form[0] {
			r.sql = append(r.sql[:start], form[1]...)
			r.placeholder(text, cast+")")
			return
		}
	}
	r.placeholder(text, cast)
}

// orNull makes an empty string NULL.
func orNull(s string) any {
	if s == "" {
		return nil
	}
	return s
}
