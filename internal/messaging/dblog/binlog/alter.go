package binlog

import (
	"regexp"
	"slices"
	"strings"
)

// alteration is what one ALTER TABLE does to the columns. Its clauses take effect
// together, so an old name is one from before the statement.
type alteration struct {
	added, dropped []string
	// changed are the columns that get another name or definition.
	changed []change
	moves   bool
}

type change struct {
	old, name string
	redefines bool
}

var (
	token = regexp.MustCompile(`^(?:(\s+|/\*(?s:.*?)\*/|(?:--\s|#)[^\n]*)|` + "`(?:[^`]|``)+`" + `|"(?:[^"\\]|""|\\.)*"|'(?:[^'\\]|''|\\.)*'|[\w$\x{80}-\x{10ffff}]+|[^'"` + "`])")
	// notColumns follow ADD, DROP or RENAME in a clause that is not about a column.
	notColumns = []string{"INDEX", "KEY", "PRIMARY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CONSTRAINT", "CHECK"}
	// vague follow them in a clause that may do nothing, or whose effect is not followed here.
	vague = []string{"(", "IF", "PARTITION", "SYSTEM", "PERIOD", "VECTOR"}
)

// clauses splits a statement into words, at the commas outside parentheses.
func clauses(text string) (all [][]string, ok bool) {
	var words []string
	for depth := 0; text != ""; {
		match := token.FindStringSubmatch(text)
		if match == nil || strings.HasPrefix(text, "/*!") || strings.HasPrefix(text, "/*M!") {
			return nil, false
		}
		text = text[len(match[0]):]
		switch word := match[0]; {
		case match[1] != "", word == ";":
		case word == "(":
			if depth++; depth == 1 {
				words = append(words, word)
			}
		case word == ")":
			depth--
		case depth > 0:
		case word == ",":
			all, words = append(all, words), nil
		default:
			words = append(words, word)
		}
	}
	return append(all, words), true
}

func isAny(word string, keywords ...string) bool {
	return slices.Contains(keywords, strings.ToUpper(word))
}

// skip takes the first word off if it is one of the keywords.
func skip(words []string, keywords ...string) []string {
	if len(words) > 0 && isAny(words[0], keywords...) {
		return words[1:]
	}
	return words
}

// alteration reads an ALTER TABLE of the table. It refuses any that it does not wholly
// understand, since a wrong guess would put values in the wrong columns.
func (w statements) alteration(schema, text string) (a alteration, ok bool) {
	all, ok := clauses(text)
	if !ok || len(all[0]) < 4 || !isAny(all[0][0], "ALTER") || !isAny(all[0][1], "TABLE") {
		return a, false
	}
	words := all[0][2:]
	if len(words) > 2 && words[1] == "." {
		schema, words = unquote(words[0]), words[2:]
	}
	if !w.server.sameName(schema, w.table.Schema) || !w.server.sameName(unquote(words[0]), w.table.Name) {
		return a, false
	}
	all[0] = words[1:]
	for _, clause := range all {
		if len(clause) < 2 || !a.add(strings.ToUpper(clause[0]), clause[1:]) {
			return a, false
		}
	}
	return a, true
}

func (a *alteration) add(verb string, rest []string) (understood bool) {
	words := skip(rest, "COLUMN")
	switch {
	case len(words) == 0 || isAny(words[0], vague...):
		return false
	case isAny(verb, "ALTER", "ALGORITHM", "LOCK"), isAny(verb, "ADD", "DROP", "RENAME") && isAny(rest[0], notColumns...):
		return true
	}
	name := unquote(words[0])
	switch {
	case verb == "ADD":
		a.added = append(a.added, name)
		return true
	case verb == "DROP":
		a.dropped = append(a.dropped, name)
	case verb == "RENAME" && isAny(rest[0], "COLUMN") && len(words) == 3:
		a.changed = append(a.changed, change{old: name, name: unquote(words[2])})
	case verb == "CHANGE" && len(words) > 2:
		a.changed = append(a.changed, change{name, unquote(words[1]), true})
	case verb == "MODIFY":
		a.changed = append(a.changed, change{name, name, true})
	default:
		return false
	}
	a.moves = a.moves || slices.ContainsFunc(words, func(word string) bool { return isAny(word, "FIRST", "AFTER") })
	return true
}

// nameAfter is what a column is called after the alteration, or empty if that drops it.
func (a alteration) nameAfter(name string) string {
	if has(a.dropped, name) {
		return ""
	}
	for _, c := range a.changed {
		if strings.EqualFold(c.old, name) {
			return c.name
		}
	}
	return name
}

// nameBefore is what a column was called before the alteration, or empty if that adds it.
func (a alteration) nameBefore(name string) string {
	if has(a.added, name) {
		return ""
	}
	for _, c := range a.changed {
		if strings.EqualFold(c.name, name) {
			return c.old
		}
	}
	return name
}

func has(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// undo returns the layout before the alteration, or nil if the one after does not show it.
// A column that it redefines keeps its new type.
func (a alteration) undo(after layout) layout {
	if a.moves || len(a.dropped) > 0 {
		return nil
	}
	before := slices.Clone(after)
	for _, c := range a.changed {
		i := after.index(c.name)
		if i < 0 {
			return nil
		}
		before[i].Name = c.old
	}
	for _, name := range a.added {
		i := after.index(name)
		if i < 0 {
			return nil
		}
		before[i].Name = ""
	}
	return slices.DeleteFunc(before, func(c column) bool { return c.Name == "" })
}
