package binlog

import (
	"strings"
	"testing"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

var onEvents = statementsOn(server{"lower_case_table_names": "0"}, dblog.Table{Schema: "shop", Name: "events"})

// columnsOf makes a layout of "a b:int". The default type is text.
func columnsOf(list string) (columns layout) {
	for field := range strings.FieldsSeq(list) {
		name, kind, typed := strings.Cut(field, ":")
		if !typed {
			kind = "text"
		}
		columns = append(columns, column{Name: name, Type: kind})
	}
	return columns
}

// migration makes statements of "CLAUSES | CLAUSES". A whole statement starts with "!".
func migration(text string) (later []statement) {
	for clauses := range strings.SplitSeq(text, " | ") {
		whole, isWhole := strings.CutPrefix(clauses, "!")
		if !isWhole {
			whole = "ALTER TABLE events " + clauses
		}
		later = append(later, statement{"shop", whole})
	}
	return later
}

func TestChangesAreUndoneOnlyIfTheEarlierLayoutIsCertain(t *testing.T) {
	for _, c := range []struct{ changes, current, want string }{
		{"RENAME COLUMN b TO c, ADD d text AFTER a", "a d c", "a b"},
		{"RENAME COLUMN a TO b, RENAME COLUMN b TO a", "b a", "a b"},
		{"RENAME COLUMN b TO old, ADD b text FIRST", "b a old", "a b"},
		{"CHANGE b c text | CHANGE COLUMN `C` `d` text COMMENT 'x, DROP a', ALGORITHM = INPLACE", "a d", "a b"},
		{"ADD n decimal(8, 2) | MODIFY n int | ADD UNIQUE KEY k (a, n), DROP INDEX i, RENAME KEY j TO l", "a b n:int", "a b"},
		{"!/* app */ alter table `shop` . `events` -- why, DROP a\n add column `index` text;", "a b index", "a b"},
		{"CHANGE b c blob", "a c:blob", ""},
		{"MODIFY b text FIRST", "b a", ""},
		{"CHANGE a c text AFTER b", "b c", ""},
		{"DROP a, ADD c text", "b c", ""},
		{"ADD IF NOT EXISTS b text", "a b", ""},
		{"ADD (c text, d text)", "a b c d", ""},
		{"CHANGE IF EXISTS x b text", "a b", ""},
		{"CONVERT TO CHARACTER SET latin1", "a b", ""},
		{"ADD c text /*!50100 , DROP a */", "b c", ""},
		{`ADD c text COMMENT '\', DROP a`, "b c", ""},
		{"RENAME COLUMN b TO missing", "a b", ""},
		{"RENAME TO other", "a b", ""},
		{"!ALTER TABLE other.events ADD b text", "a b", ""},
		{"!RENAME TABLE events TO old, new TO events", "a b", ""},
	} {
		var names []string
		for _, column := range onEvents.layoutBefore(migration(c.changes), columnsOf(c.current), columnsOf("a b")) {
			names = append(names, column.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("before %q it was %q, not %q", c.changes, got, c.want)
		}
	}
}

func TestColumnIsFoundByALaterName(t *testing.T) {
	for changes, want := range map[string]int{
		"RENAME COLUMN b TO z, DROP a":                                 1,
		"CHANGE a y text AFTER b | RENAME COLUMN Y TO Z":               0,
		"RENAME COLUMN a TO b, RENAME COLUMN b TO a | CHANGE a z text": 1,
		"DROP b, ADD z text":                                           -1,
		"DROP b | ADD b text | RENAME COLUMN b TO z":                   -1,
		"!RENAME TABLE events TO x, y TO events | CHANGE b z text":     -1,
	} {
		if got := onEvents.renamedTo("z", migration(changes), columnsOf("a b")); got != want {
			t.Errorf("after %q, z is column %d, not %d", changes, got, want)
		}
	}
}

func FuzzAlterationTakesNothingFromAComment(f *testing.F) {
	f.Add("x, DROP a")
	f.Add(`it's \ "FIRST" (`)
	f.Fuzz(func(t *testing.T, text string) {
		onEvents.alteration("shop", "ALTER TABLE "+text) // it must not panic
		a, ok := onEvents.alteration("shop", "ALTER TABLE events MODIFY a text COMMENT '"+listed.Replace(text)+"'")
		if !ok || a.moves || len(a.changed) != 1 || len(a.added)+len(a.dropped) > 0 {
			t.Errorf("with the comment %q it is read as %+v, %v", text, a, ok)
		}
	})
}
