package store

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
)

// What an operator is told of a row, besides its [State].
const (
	// Blocked is a parked row behind its key's dead letter.
	Blocked State = "blocked"
	// Delivered, Handled and Cancelled are a message's last event in the
	// history, as Discarded is.
	Delivered State = "delivered"
	Handled   State = "handled"
	Cancelled State = "cancelled"
)

// Listed is a message without its body, from whichever table has it. A row in
// the outbox is Queued or Delayed, and a delayed row that is due is Queued.
type Listed struct {
	Message
	// Pos is its place in the history, or 0 if it is not there.
	Pos, Seq           int64
	State              State
	Lane, Route, Error string
	Attempts, Size     int
	// UpdatedAt is its last failure or its end, and DueAt its next turn, or 0.
	EnqueuedAt, UpdatedAt, DueAt int64
}

// MessageFilter selects messages. A zero field selects all.
type MessageFilter struct {
	// States must not be empty.
	States                 []State
	Pos, Seq               int64
	ID, Key, CorrelationID string
	// Any matches the id, the key or the correlation id.
	Any                []string
	Topic, Lane, Route string
	// Since and Until bound [Listed.EnqueuedAt].
	Since, Until int64
	// Window, if not 0, bounds the rows that are examined where no index helps.
	Window int
}

// Subscriber is the subscriber whose lane this is, or "".
func Subscriber(lane string) string {
	if name, ok := strings.CutPrefix(lane, inboxPrefix); ok {
		return name
	}
	return ""
}

// Shelf is a set of messages that are numbered in the order of their arrival.
type Shelf int

// The shelves. A message moves only to the last, so reading them in order
// misses none.
const (
	OutboundShelf Shelf = iota
	ReceivedShelf
	HistoryShelf
	Shelves
)

// firstReceived is where the meta table's parked_seq starts.
const firstReceived = 1_000_000_000_000_000

const (
	described = `COALESCE(type, ''), COALESCE(correlation_id, ''), COALESCE(source, ''), COALESCE(dataref, ''), enqueued_at,
		COALESCE(OCTET_LENGTH(payload), OCTET_LENGTH(payload_bytes), 0)`
	// notDue is the condition that an outbox row is delayed.
	notDue = `COALESCE({not_before}, 0) > {now}`
)

// blocked is the condition that the parked row p waits behind a dead letter.
func (s *Store) blocked() string {
	return `(p.gate IS NOT NULL AND EXISTS (SELECT 1 FROM {parked} d ` + s.useIndex("surety_parked_key") + `
		WHERE d.ordering_key = p.gate AND d.state = 'dead'
			AND CASE WHEN d.gate IS NOT NULL AND d.lane = p.lane AND d.route IN (p.route, '') THEN d.seq END < p.seq))`
}

func (s *Store) useIndex(name string) string {
	if s.dialect.Name == "mysql" {
		return "FORCE INDEX (" + name + ")"
	}
	return ""
}

// conditions is a WHERE clause in the making.
type conditions struct {
	terms []string
	args  []any
}

func (c conditions) and(given bool, term string, args ...any) conditions {
	if !given {
		return c
	}
	return conditions{append(slices.Clip(c.terms), term), append(slices.Clip(c.args), args...)}
}

func (c conditions) String() string { return cmp.Or(strings.Join(c.terms, " AND "), "1 = 1") }

// selection is one table's part of a list.
type selection struct {
	columns, from, number string
	// ordered is what an index gives in order of number, and rest is tested row by row.
	ordered, rest conditions
	// few says that another index finds the rows, which are then sorted.
	few bool
}

func (f *MessageFilter) has(state State) bool { return slices.Contains(f.States, state) }

func (f *MessageFilter) indexed() bool {
	return f.ID != "" || f.Key != "" || f.CorrelationID != "" || len(f.Any) > 0
}

func (f *MessageFilter) isText() bool {
	return IsText(strings.Join(append([]string{f.ID, f.Key, f.CorrelationID, f.Topic, f.Lane, f.Route}, f.Any...), " "))
}

// matching takes the expressions for a row's id, key and topic.
func (f *MessageFilter) matching(id, key, topic string) conditions {
	return conditions{}.and(f.ID != "", id+" = ?", f.ID).and(f.Key != "", key+" = ?", f.Key).
		and(f.CorrelationID != "", "correlation_id = ?", f.CorrelationID).
		and(len(f.Any) > 0, "("+id+" IN ? OR "+key+" IN ? OR correlation_id IN ?)", f.Any, f.Any, f.Any).
		and(f.Topic != "", topic+" = ?", f.Topic).
		and(f.Since != 0, "enqueued_at >= ?", f.Since).and(f.Until != 0, "enqueued_at < ?", f.Until)
}

// routed is matching for the tables whose rows have a lane and a route.
// COALESCE keeps planners from the relay's indexes, which give no order.
func (f *MessageFilter) routed() conditions {
	return f.matching("id", "ordering_key", "topic").
		and(f.Lane != "", "COALESCE(lane, '') = ?", f.Lane).and(f.Route != "", "COALESCE(route, '') = ?", f.Route)
}

func (f *MessageFilter) outbox() []selection {
	if !f.has(Queued) && !f.has(Delayed) || f.Route != "" || cmp.Or(f.Lane, Outbox) != Outbox {
		return nil
	}
	return []selection{{
		columns: `0, seq, CASE WHEN ` + notDue + ` THEN 'delayed' ELSE 'queued' END, 'outbox', '', '', 0, 0, COALESCE({not_before}, 0),
			{row_id}, {row_topic}, COALESCE({row_key}, ''), ` + described,
		from: "{outbox}", number: "seq", ordered: conditions{}.and(f.Seq != 0, "seq = ?", f.Seq),
		rest: f.matching("{row_id}", "{row_key}", "{row_topic}").and(!f.has(Queued), notDue).and(!f.has(Delayed), "NOT "+notDue),
	}}
}

func (s *Store) parkedSelections(f *MessageFilter, shelf Shelf) (all []selection) {
	side := "seq < ?"
	if shelf == ReceivedShelf {
		side = "seq >= ?"
	}
	if f.Lane != "" && (f.Lane == Outbox) != (shelf == OutboundShelf) {
		return nil
	}
	for _, state := range []State{Queued, Retry, Unrouted, Delayed, Dead} {
		rest, shown := f.routed(), "state"
		switch blockable := state == Queued || state == Retry; {
		case state == Delayed && (f.has(Delayed) || f.has(Queued)):
			shown = `CASE WHEN due_at <= {now} THEN 'queued' ELSE state END`
			rest = rest.and(!f.has(Delayed), "due_at + 0 <= {now}").and(!f.has(Queued), "due_at + 0 > {now}")
		case !f.has(state) && (!blockable || !f.has(Blocked)):
			continue
		case blockable:
			shown = `CASE WHEN ` + s.blocked() + ` THEN 'blocked' ELSE state END`
			rest = rest.and(!f.has(state), s.blocked()).and(!f.has(Blocked), "NOT "+s.blocked())
		}
		is := "state = '" + string(state) + "'"
		if f.indexed() {
			is = "COALESCE(state, '') = '" + string(state) + "'"
		}
		all = append(all, selection{
			columns: `0, seq, ` + shown + `, lane, route, COALESCE(error, ''), attempts, COALESCE(failed_at, 0), COALESCE(due_at, 0),
				id, topic, COALESCE(ordering_key, ''), ` + described,
			from: "{parked} p", number: "seq", rest: rest, few: f.indexed(),
			ordered: conditions{}.and(true, is).and(!f.indexed(), side, firstReceived).
				and(f.indexed(), strings.Replace(side, "seq", "seq + 0", 1), firstReceived).and(f.Seq != 0, "seq = ?", f.Seq),
		})
	}
	return all
}

func (f *MessageFilter) history() []selection {
	var events []string
	for _, state := range []State{Delivered, Handled, Discarded, Cancelled} {
		if f.has(state) {
			events = append(events, string(state))
		}
	}
	if len(events) == 0 {
		return nil
	}
	return []selection{{
		columns: `pos, seq, event, lane, route, '', attempts, at, 0, id, topic, COALESCE(ordering_key, ''), ` + described,
		from:    "{history}", number: "pos", few: f.indexed(), ordered: conditions{}.and(f.Pos != 0, "pos = ?", f.Pos),
		rest: f.routed().and(true, "event IN ?", events).and(f.Seq != 0, "seq = ?", f.Seq),
	}}
}

// ListMessages returns up to limit of a shelf's messages that are numbered below
// before (0 for all), newest first. floor is the lowest number that it examined,
// or 0 if the window left none out.
func (s *Store) ListMessages(ctx context.Context, shelf Shelf, f MessageFilter, before int64, limit int) (found []Listed, floor int64, err error) {
	var parts []selection
	switch shelf {
	case HistoryShelf:
		parts = f.history()
	case OutboundShelf:
		parts = append(f.outbox(), s.parkedSelections(&f, shelf)...)
	default:
		parts = s.parkedSelections(&f, shelf)
	}
	if len(parts) == 0 || !f.isText() {
		return nil, 0, s.invalid
	}
	before = cmp.Or(before, math.MaxInt64)
	if floor, err = s.windowFloor(ctx, parts, before, f.Window); err != nil {
		return nil, 0, err
	}
	// One statement reads the outbox and the parked rows, between which rows move.
	selects, args := make([]string, len(parts)), []any{Replan{}}
	for i, p := range parts {
		number := p.number
		if p.few {
			number += " + 0"
		}
		selects[i] = `(SELECT ` + p.columns + ` FROM ` + p.from + ` WHERE ` + p.ordered.String() + ` AND ` + p.rest.String() +
			` AND ` + number + ` >= ? AND ` + number + ` < ? ORDER BY ` + number + ` DESC ?)`
		if s.dialect.Name == "sqlite" {
			selects[i] = `SELECT * FROM ` + selects[i]
		}
		args = append(append(append(args, p.ordered.args...), p.rest.args...), floor, before, s.limit(limit))
	}
	err = s.report(ctx, strings.Join(selects, " UNION ALL "), args, func(rows Rows) error {
		var m Listed
		var state string
		err := rows.Scan(&m.Pos, &m.Seq, &state, &m.Lane, &m.Route, &m.Error, &m.Attempts, &m.UpdatedAt, &m.DueAt,
			&m.ID, &m.Topic, &m.Key, &m.Type, &m.CorrelationID, &m.Source, &m.DataRef, &m.EnqueuedAt, &m.Size)
		m.State = State(state)
		found = append(found, m)
		return err
	})
	slices.SortFunc(found, func(a, b Listed) int { return cmp.Compare(b.Number(), a.Number()) })
	return found[:min(len(found), limit)], floor, err
}

// Number is the message's place on its shelf.
func (m *Listed) Number() int64 { return cmp.Or(m.Pos, m.Seq) }

// windowFloor finds the number above which no part has more than window rows.
func (s *Store) windowFloor(ctx context.Context, parts []selection, before int64, window int) (floor int64, err error) {
	for _, p := range parts {
		if window == 0 || p.few {
			continue
		}
		var beyond int64
		found, err := s.queryRow(ctx, nil, `SELECT `+p.number+` FROM `+p.from+` WHERE `+p.ordered.String()+` AND `+p.number+` < ?
			ORDER BY `+p.number+` DESC LIMIT 1 OFFSET `+strconv.Itoa(window), append(append([]any{Replan{}}, p.ordered.args...), before), &beyond)
		if err != nil {
			return 0, err
		}
		if found {
			floor = max(floor, beyond+1)
		}
	}
	return floor, nil
}

// report runs a query that a planner may take for a costly one. PostgreSQL would
// then compile it, for longer than it runs; our own transactions forbid that.
func (s *Store) report(ctx context.Context, template string, args []any, each func(Rows) error) error {
	if !s.dialect.Numbered {
		return s.query(ctx, nil, template, args, each)
	}
	return s.tx(ctx, func(c Conn) error { return s.query(ctx, c, template, args, each) })
}

// LoadListed reads a listed message's body, if it is still where it was.
func (s *Store) LoadListed(ctx context.Context, m *Listed) (body Body, found bool, err error) {
	const columns = `SELECT COALESCE(headers, ''), {body}, payload IS NULL, `
	template := columns + `envelope FROM {parked} WHERE seq = ?1 UNION ALL ` + columns + `NULL FROM {outbox} WHERE seq = ?1`
	if m.Pos != 0 {
		template = columns + `envelope FROM {history} WHERE pos = ?1`
	}
	found, err = s.queryRow(ctx, nil, template, []any{Replan{}, m.Number()}, &body.Headers, &body.Payload, &m.Binary, &body.Envelope)
	return body, found, err
}
