package adopt

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/surety-tx/surety/internal/store"
)

// guess is a config in the making, and what its reader should check.
type guess struct {
	store *store.Store
	table *store.AppTable
	Config
	layout string
	notes  []string
}

func (g *guess) note(format string, args ...any) {
	g.notes = append(g.notes, fmt.Sprintf(format, args...))
}

// plain makes MessageType and message_type one name.
func plain(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// find returns the first of the columns, given in plain form, that the table has.
func (g *guess) find(candidates string) (store.AppColumn, bool) {
	for candidate := range strings.FieldsSeq(candidates) {
		if i := slices.IndexFunc(g.table.Columns, func(c store.AppColumn) bool { return plain(c.Name) == candidate }); i >= 0 {
			return g.table.Columns[i], true
		}
	}
	return store.AppColumn{}, false
}

// placeholder is find for a template, or "".
func (g *guess) placeholder(candidates string) string {
	if c, found := g.find(candidates); found {
		return placeholder(c.Name)
	}
	return ""
}

const creationTimes = "createdat createdon createdatutc createdonutc createddate creationtime created occurredat occurredon occurredonutc timestamp"

func guessConfig(ctx context.Context, s *store.Store, table *store.AppTable) (*guess, error) {
	g := &guess{store: s, table: table, Config: Config{Table: table.Label()}}
	if err := g.guessMessage(); err != nil {
		return nil, err
	}
	sequence := slices.IndexFunc(table.Columns, isSerial)
	created, hasTime := g.find(creationTimes)
	switch {
	case sequence >= 0:
		g.Order = Names{table.Columns[sequence].Name}
	case hasTime && !table.KeepsWritingOrder():
		g.Order = Names{created.Name}
	}
	return g, g.guessMarks(ctx)
}

func (g *guess) guessMessage() error {
	payload, found := g.find("payload body content data messagebody eventdata message")
	if !found {
		return fmt.Errorf("no column looks like a payload (it has %q): write an adopt block with topic, payload, pending and done, and pass it with --config to see its messages", names(g.table.Columns))
	}
	g.Payload, g.ID = payload.Name, names(g.table.Key)
	// Beside a sequence, such a column is what the receivers know a message by.
	if id, found := g.find("messageid id"); found && (len(g.ID) == 0 || !id.Nullable) && len(g.table.Key) < 2 {
		g.ID = Names{id.Name}
	}
	g.Type = g.placeholder("messagetype eventtype type eventname")
	g.Key = g.placeholder("aggregateid partitionkey messagekey orderingkey key")
	g.CorrelationID, g.ContentType = g.placeholder("correlationid"), g.placeholder("contenttype")
	if headers, found := g.find("headers"); found {
		g.HeadersColumn = headers.Name
	}
	g.Topic = g.placeholder("topic destination routingkey")
	if aggregate := g.placeholder("aggregatetype"); g.Topic == "" && aggregate != "" && len(g.ID) > 0 {
		g.Topic, g.Headers = "outbox.event."+aggregate, map[string]string{"id": cmp.Or(g.placeholder("id"), placeholder(g.ID[0]))}
	} else if g.Topic == "" {
		g.Topic = cmp.Or(g.Type, strings.ReplaceAll(g.table.Name, "<", "<<")+".event")
	}
	if g.placeholder("topic") == "" {
		g.note("The table has no topic column, so the topic is a guess. Set it to what your consumers read today.")
	}
	return nil
}

func (g *guess) guessMarks(ctx context.Context) error {
	sentAt, hasSentAt := g.find("sentat senton sentatutc processedat processedon processedonutc processedatutc processeddate publishedat publishedon dispatchedat deliveredat")
	flag, hasFlag := g.find("issent sent isprocessed processed ispublished published isdispatched dispatched isdelivered delivered")
	status, hasStatus := g.find("status state")
	switch {
	case hasStatus:
		g.layout = "an outbox with a status"
		if err := g.guessStatus(ctx, status, sentAt); err != nil {
			return err
		}
	case hasFlag && (flag.Kind == store.BoolColumn || flag.Kind == store.IntegerColumn):
		g.layout = "an outbox with a sent flag"
		g.Pending, g.Done = map[string]Values{flag.Name: {new(Value("false"))}}, map[string]*Value{flag.Name: new(Value("true"))}
		if flag.Nullable {
			g.Pending[flag.Name] = append(g.Pending[flag.Name], nil)
		}
	case hasSentAt && sentAt.Nullable:
		g.layout = "an outbox with a time of sending"
		g.Pending, g.Done = map[string]Values{sentAt.Name: nil}, map[string]*Value{}
	default:
		if i := slices.IndexFunc(g.table.Columns, mayBeMarker); i >= 0 {
			return fmt.Errorf("column %q may mark the rows that were sent, and a wrong guess would send them again and delete them: "+
				"write an adopt block with topic, payload, pending and done (or delete: true), and pass it with --config to see its messages", g.table.Columns[i].Name)
		}
		g.layout, g.Delete = "an outbox with no pending marker, as Debezium's is", true
		return nil
	}
	if hasSentAt && sentAt.Kind == store.IntegerColumn {
		g.Done[sentAt.Name] = new(Value(valueMillis))
		g.note("%q is a number. If it counts seconds, write <unix_seconds> for it.", sentAt.Name)
	} else if hasSentAt {
		g.Done[sentAt.Name] = new(Value(valueNow))
	}
	if reason, found := g.find("error lasterror errormessage failurereason"); found && reason.Kind == store.TextColumn {
		if g.Failed == nil {
			g.Failed = map[string]*Value{}
			for name := range g.Pending {
				g.Failed[name] = g.Done[name]
			}
		}
		g.Failed[reason.Name] = new(Value(valueError))
	}
	if retries, found := g.find("retrycount retries attempts"); found {
		g.note("Surety counts attempts itself, and leaves %q as it is. To pass over rows that your sender gave up on, add below: {%s: N}.", retries.Name, strconv.Quote(retries.Name))
	}
	return nil
}

// mayBeMarker goes by the name too, since SQLite has no type for a flag or a time.
func mayBeMarker(c store.AppColumn) bool {
	name := plain(c.Name)
	switch {
	case slices.Contains(strings.Fields(creationTimes), name):
		return false
	case c.Kind == store.BoolColumn, c.Type == "tinyint", c.Type == "bit", c.Kind == store.TimeColumn && c.Nullable:
		return true
	}
	return markerName.MatchString(name)
}

var markerName = regexp.MustCompile(`^is|status|state$|sent|done|pending|ed(at|on)?(utc)?$`)

// guessStatus goes by the values that the column has, or may have.
func (g *guess) guessStatus(ctx context.Context, status, sentAt store.AppColumn) error {
	witness := status
	if sentAt.Name != "" {
		witness = sentAt
	}
	tallies, err := g.store.TallyValues(ctx, g.table, status, witness)
	if err != nil {
		return err
	}
	tallies = slices.DeleteFunc(tallies, func(t store.Tally) bool { return t.Null })
	var seen, counts []string
	for _, t := range tallies {
		seen, counts = append(seen, t.Value), append(counts, fmt.Sprintf("%d with %.40q", t.Rows, t.Value))
	}
	seen = slices.DeleteFunc(slices.Concat(seen, []string{status.Default}, status.Labels), func(s string) bool { return s == "" })
	pending, sent, failed := statusWords(seen)
	if status.Kind == store.IntegerColumn || (len(seen) > 0 && strings.Trim(strings.Join(seen, ""), "0123456789") == "") {
		pending, sent, failed = statusNumbers(tallies, status.Default, sentAt.Nullable)
	}
	g.Pending, g.Done = map[string]Values{status.Name: {new(Value(pending))}}, map[string]*Value{status.Name: new(Value(sent))}
	if len(status.Labels) == 0 || slices.Contains(status.Labels, failed) {
		g.Failed = map[string]*Value{status.Name: new(Value(failed))}
	}
	g.note("Check %q against your application: it is taken to be %q for pending, %q for sent and %q for failed. Its rows: %s. Failed rows are left alone, unless you list their value under pending and take out failed.",
		status.Name, pending, sent, failed, cmp.Or(strings.Join(counts, ", "), "none"))
	return nil
}

// statusWords spells a word that it has not seen in the letter case of the others.
func statusWords(seen []string) (pending, sent, failed string) {
	word := func(synonyms ...string) string {
		for _, synonym := range synonyms {
			if i := slices.IndexFunc(seen, func(s string) bool { return plain(s) == synonym }); i >= 0 {
				return seen[i]
			}
		}
		switch usual := synonyms[0]; {
		case len(seen) == 0 || seen[0] == strings.ToLower(seen[0]):
			return usual
		case seen[0] == strings.ToUpper(seen[0]):
			return strings.ToUpper(usual)
		default:
			return strings.ToUpper(usual[:1]) + usual[1:]
		}
	}
	return word("pending", "new", "created", "ready", "queued", "waiting", "unsent", "notsent", "notpublished"),
		word("sent", "published", "processed", "dispatched", "delivered", "completed", "done"),
		word("failed", "error", "publishedfailed", "dead")
}

// statusNumbers takes an enumeration to go pending, sent, failed, from 0 or from
// the column's default. The rows that have a time of sending know better.
func statusNumbers(tallies []store.Tally, byDefault string, witnessed bool) (pending, sent, failed string) {
	first, noDefault := strconv.Atoi(byDefault)
	done := first + 1
	if witnessed && len(tallies) > 0 {
		most := slices.MaxFunc(tallies, func(a, b store.Tally) int { return a.Witnessed - b.Witnessed })
		if n, err := strconv.Atoi(most.Value); err == nil && most.Witnessed > 0 && n != first {
			done = n
		}
	}
	has := func(value string) bool {
		return slices.ContainsFunc(tallies, func(t store.Tally) bool { return t.Value == value })
	}
	if noDefault != nil && done > 1 && !has("0") {
		first = 1
	}
	return strconv.Itoa(first), strconv.Itoa(done), strconv.Itoa(max(first, done) + 1)
}
