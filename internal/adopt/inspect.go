package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/internal/wire"
	"github.com/surety-tx/surety/transport"
)

// Report is what adopting a table would do.
type Report struct {
	Table string `json:"table"`
	// Layout is what the table was recognised as, or empty if it had a config.
	Layout string `json:"layout,omitempty"`
	// Config is a YAML file.
	Config string `json:"config"`
	// Notes are what to know or check before running it.
	Notes    []string  `json:"notes"`
	Pending  int       `json:"pending"`
	Messages []Preview `json:"messages"`
}

// Preview is one row's message.
type Preview struct {
	Message transport.Message `json:"-"`
	// Event is the message as a CloudEvent, unless the row would be a dead letter.
	Event      json.RawMessage `json:"event,omitempty"`
	ID         string          `json:"id"`
	DeadLetter string          `json:"dead_letter,omitempty"`
}

// Inspect reports on a table and its first messages, and changes nothing. It
// uses the table's config if that is among the given ones, and else proposes one.
func Inspect(ctx context.Context, s *store.Store, name string, configs []Config, messages int) (*Report, error) {
	table, err := findTable(ctx, s, name)
	if err != nil {
		return nil, err
	}
	g := &guess{store: s, table: table}
	if i := slices.IndexFunc(configs, func(c Config) bool { return c.Table == table.Label() || c.Table == table.Schema+"."+table.Name }); i >= 0 {
		g.Config = configs[i]
	} else if g, err = guessConfig(ctx, s, table); err != nil {
		return nil, err
	}
	source, err := s.Source(ctx, nil)
	if errors.Is(err, store.ErrNotMigrated) {
		source, err = "SOURCE", nil
		g.note(`Surety's own tables are missing. Run "surety migrate" first; it also sets the name that stands as SOURCE here.`)
	}
	if err != nil {
		return nil, err
	}
	r := &Report{Table: table.Label(), Layout: g.layout}
	m, err := r.preview(ctx, s, g.Config, source, messages)
	if err == nil && g.layout != "" && g.guessContentType(r.Messages, m.sql.Payload) {
		m, err = r.preview(ctx, s, g.Config, source, messages)
	}
	if err != nil {
		return nil, err
	}
	if r.Pending, err = s.CountPending(ctx, &m.sql); err != nil {
		return nil, err
	}
	g.noteIDs(m)
	g.noteOrder(m)
	g.noteMarks(m)
	g.noteWire(m, r.Messages)
	r.Notes = g.notes
	r.Config, err = g.YAML()
	return r, err
}

func (r *Report) preview(ctx context.Context, s *store.Store, c Config, source string, limit int) (*Mapping, error) {
	m, err := Bind(ctx, s, c, source)
	if err != nil {
		return nil, err
	}
	rows, err := s.PeekRows(ctx, &m.sql, limit)
	if err != nil {
		return nil, err
	}
	now, err := s.Now(ctx)
	if err != nil {
		return nil, err
	}
	r.Messages = make([]Preview, len(rows))
	for i, row := range rows {
		a, p := m.message(row), &r.Messages[i]
		if p.ID, p.DeadLetter = store.Label(a.ID, store.MaxName), a.Fault; a.Fault != "" {
			continue
		}
		p.Message, err = store.Wire(&store.Row{Message: a.Message, EnqueuedAt: now.UnixMicro()}, store.Body{Headers: a.Headers, Payload: a.Payload}, source)
		if err == nil {
			p.Event, err = wire.EncodeJSON(p.Message)
		}
		if p.Message = wire.Received(p.Message); err != nil {
			p.DeadLetter = err.Error()
		}
	}
	return m, nil
}

// guessContentType reports whether the payloads belie their column's default.
func (g *guess) guessContentType(previews []Preview, payload store.AppColumn) bool {
	var all, valid int
	for _, p := range previews {
		if p.DeadLetter == "" {
			if all++; json.Valid(p.Message.Payload) {
				valid++
			}
		}
	}
	switch {
	case all == 0 || g.ContentType != "":
		return false
	case payload.IsBinary() && valid == all:
		g.ContentType = "application/json"
	case !payload.IsBinary() && valid == 0:
		g.ContentType = "text/plain; charset=utf-8"
	}
	return g.ContentType != ""
}

func (g *guess) noteIDs(m *Mapping) {
	if why := m.recycledIDs(); why != "" && g.Delete {
		g.note(`"surety run" will refuse this config. %s.`, why)
	} else if why != "" {
		g.note("If anything deletes the newest row, %s.", why)
	}
	if id := m.id[0].column; len(m.id) == 1 && id.Kind == store.IntegerColumn {
		g.note("A webhook's receiver knows a message by its id alone. If it also gets another table's numbers, keep them apart with id: %q.", g.table.Name+"-"+placeholder(id.Name))
	}
}

func (g *guess) noteOrder(m *Mapping) {
	order, remedy := m.sql.Order, ""
	if advice := g.store.SequenceAdvice(g.table); advice != "" && !slices.ContainsFunc(g.table.Columns, isSerial) {
		remedy = fmt.Sprintf(" For an exact order, run %s and set order: seq. Writers that name their columns need no change.", advice)
	}
	switch {
	case g.Key == "":
		g.note("There is no key, so messages are sent side by side and may arrive in any order. Set key to a column to keep each key's order, or to a fixed word for one order over the whole table, one message at a time.")
	case len(order) > 0 && order[0].Serial, len(order) == 0 && g.table.KeepsWritingOrder():
		g.note("A key's messages go in the order in which they were written, if their transactions did not overlap or locked the same business row first.")
	case len(order) > 0:
		g.note("The table's order is %q, which is no sequence. A key's messages go in that order as far as it is right: rows with equal values, or from writers whose clocks differ, may swap.%s", order[0].Name, remedy)
	case g.store.Dialect() == "postgres":
		g.note("The table has no sequence and no time, so no order is promised. Rows that wait together go by the transaction that last wrote them, which is mostly, but not always, the order of writing.%s", remedy)
	default:
		g.note("The table has no sequence and no time, so no order is promised. Rows that wait together go by primary key: with random UUIDs, that is a random order, even within one key.%s", remedy)
	}
}

func (g *guess) noteMarks(m *Mapping) {
	var tested []store.AppColumn
	for _, c := range m.sql.Pending {
		tested = append(tested, c.Column)
	}
	switch {
	case len(g.Pending) == 0:
		g.note("Nothing marks a row as pending, so every row is sent and then DELETED, also those that were sent before. Remove these first, or set start.")
		g.note("A writer that deletes its own row in the transaction that inserts it, as many Debezium writers do, cannot be polled: the row is never visible, and its message would be LOST without an error. Turn that off first (in Quarkus, quarkus.debezium-outbox.remove-after-insert=false).")
	case !g.Delete && !slices.ContainsFunc(tested, func(c store.AppColumn) bool { return slices.Contains(g.table.Indexed, c.Name) }):
		g.note("No index finds the pending rows, so each poll reads the whole table. Run %s.", g.store.IndexAdvice(g.table, tested[:1]))
	}
}

var kafkaTopic = regexp.MustCompile(`^[a-zA-Z0-9._-]*$`)

func (g *guess) noteWire(m *Mapping, previews []Preview) {
	if g.UUIDBytes == "" && slices.ContainsFunc(m.sql.Read, func(c store.AppColumn) bool { return c.Kind == store.UUIDBytesColumn }) {
		g.note("binary(16) is read as a UUID in standard byte order. If the ids differ from your application's, set uuid_bytes to swapped (UUID_TO_BIN(id, 1)) or dotnet (Guid.ToByteArray).")
	}
	if slices.ContainsFunc(previews, func(p Preview) bool { return !kafkaTopic.MatchString(p.Message.Topic) }) {
		g.note("Kafka would refuse some of these topics: it takes only letters, digits and . _ -")
	}
	if g.Key != "" {
		g.note("For Kafka, keep each key on its partition: the default is that of the Java client and Debezium. If your sender uses Confluent's client for .NET, Python or Go, add ?partitioner=librdkafka to the kafka:// URL.")
	}
}
