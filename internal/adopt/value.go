package adopt

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/suggest"
)

// The values that are computed when a row is marked.
const (
	valueNow    = "<now>"
	valueMillis = "<unix_millis>"
	valueError  = "<error>"
)

var computedValues = map[string]struct {
	value store.Computed
	fits  []store.ColumnKind
}{
	valueNow:         {store.NowAsTime, []store.ColumnKind{store.TimeColumn, store.TextColumn, store.OtherColumn}},
	"<unix_seconds>": {store.NowAsSeconds, []store.ColumnKind{store.IntegerColumn}},
	valueMillis:      {store.NowAsMillis, []store.ColumnKind{store.IntegerColumn}},
	valueError:       {store.FailureReason, []store.ColumnKind{store.TextColumn}},
}

// constant reads a value as its column's type. MySQL and SQLite would compare a
// value of the wrong type without complaint, and take the wrong rows.
func (b *binder) constant(key string, c store.AppColumn, value *Value) any {
	if value == nil {
		if !c.Nullable {
			b.fail("%s: %q cannot be NULL: give it a value", key, c.Name)
		}
		return nil
	}
	text := string(*value)
	truth, notBool := strconv.ParseBool(text)
	number, notNumber := strconv.ParseInt(text, 10, 64)
	moment, isTime := parseTime(text)
	var wanted string
	switch {
	case c.Kind == store.BoolColumn && notBool == nil:
		return truth
	case c.Kind == store.BoolColumn:
		wanted = "use true or false"
	case (c.Kind == store.IntegerColumn || c.Type == "") && notNumber == nil: // SQLite's columns need no type
		return number
	case c.Kind == store.IntegerColumn && text == "true":
		return int64(1)
	case c.Kind == store.IntegerColumn && text == "false":
		return int64(0)
	case c.Kind == store.IntegerColumn:
		wanted = "use a whole number"
	case c.Kind == store.TimeColumn && isTime:
		return moment
	case c.Kind == store.TimeColumn:
		wanted = "use a time such as 2026-01-31T12:00:00Z"
	case len(c.Labels) > 0 && !slices.Contains(c.Labels, text):
		wanted = suggest.Hint(text, c.Labels)
	case !store.IsText(text) || (c.Length > 0 && utf8.RuneCountInString(text) > c.Length):
		wanted = "use text that fits it"
	default:
		return text
	}
	b.fail("%s: %q is of type %s and cannot hold %q: %s", key, c.Name, c.Type, text, wanted)
	return nil
}

// localDate is such as 01/03/2026 or 1 Mar 2026. A text column would compare it
// letter by letter, and take the wrong rows.
var localDate = regexp.MustCompile(`^\d{1,4}[/.-]\d\d?[/.-]\d| \d{4}\b`)

// bound is constant for a comparison, where a time is one even in a text column.
func (b *binder) bound(key string, c store.AppColumn, value Value) any {
	if value == "" {
		b.fail("%s: %q has no value: give it one", key, c.Name)
	}
	switch moment, isTime := parseTime(string(value)); {
	case isTime && c.Kind == store.TextColumn && b.table.KeepsTimesAsText():
		return moment
	case !isTime && localDate.MatchString(string(value)):
		b.fail("%s: %q for %q could be misread: use a time such as 2026-01-31T12:00:00Z", key, value, c.Name)
	}
	return b.constant(key, c, &value)
}

func (b *binder) assigned(key string, c store.AppColumn, value *Value) any {
	if value == nil || !strings.HasPrefix(string(*value), "<") {
		return b.constant(key, c, value)
	}
	text := string(*value)
	computed, known := computedValues[text]
	switch {
	case !known:
		b.fail("%s: %q is not a value that can be computed: %s", key, text, suggest.Hint(text, slices.Sorted(maps.Keys(computedValues))))
	case text == valueError && key != "failed":
		b.fail("%s: a row that was taken has no %s: move it to failed", key, text)
	case !slices.Contains(computed.fits, c.Kind):
		b.fail("%s: %q is of type %s and cannot hold %s: use <now> for a time, <unix_seconds> or <unix_millis> for a number, and <error> for text", key, c.Name, c.Type, text)
	}
	return computed.value
}

// parseTime takes a time with no zone to be in UTC.
func parseTime(text string) (time.Time, bool) {
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}
