package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/messaging/relay"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// deadRow is the envelope of the dead letter that an unreadable row becomes.
type deadRow struct {
	msgstore.Envelope
	// NextSeq is an unused sequence number between the dead letter's and that of
	// its key's next message. The row gets it when it has been corrected.
	NextSeq int64 `json:",omitempty"`
}

// routing says where a row goes that is parked at once. The relay never reads such
// a row from the outbox, so this must come to the same routes as the relay would.
type routing struct {
	msgstore.Table
	sender *relay.Relay
}

// read reads the recorded routes, and keeps them from changing until c's
// transaction ends. A route that was added in between would miss its copy.
func (r *routing) read(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn) error {
	if _, err := sqlstore.Column[int64](ctx, s, c, `SELECT version FROM {routing} {for_share}`); err != nil {
		return err
	}
	recorded, err := msgstore.ChangedRoutes(ctx, s, c, 0)
	r.Apply(recorded)
	return err
}

// maxKeptPayload bounds the payload of a dead letter that has to pass through memory.
const maxKeptPayload = 64 << 20

// readWhole adds to a row all that its dead letter keeps.
func readWhole(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, a *Adoption, row *AppRow) error {
	columns := cut(s, a, besidePayload(a))
	if a.Detached {
		columns = append(columns, firstBytes(s, a.Payload, maxKeptPayload+1))
	}
	whole, err := appRows(ctx, s, c, a, columns, fromRows(s, a, []AppRow{*row}))
	for _, found := range whole {
		maps.Copy(row.Values, found.Values)
	}
	if err == nil && len(whole) == 0 { // only SQL Server's rows are not locked by now
		return errors.New("a row was locked or deleted while it was being read")
	}
	if err == nil && len(row.Values[a.Payload.Name]) > maxKeptPayload {
		return errors.New("a row's payload is over 64 MiB, too large even for a dead letter, so the row stays in the table: shorten it, or delete the row")
	}
	return err
}

// buryRow turns a row that makes no message into a dead letter, in the row's place
// among its key's messages.
func buryRow(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, a *Adoption, routes *routing, dead *Adopted) error {
	var ungate bool
	dead.Route, ungate = routes.sender.RouteFor(dead.Topic, &routes.Table)
	key := dead.Key
	if len(key) > sqlstore.MaxKey || !sqlstore.IsText(key) {
		key = "" // no message that can be sent has such a key
	}
	seqs, part, err := drawSeqs(ctx, s, c, key)
	if err != nil {
		return err
	}
	sealed, err := sealRow(a, dead, seqs[1])
	if err != nil {
		return err
	}
	id := sqlstore.Label(dead.ID, sqlstore.MaxName)
	if id == "" {
		id = uuid.NewString() // for operators to call it by
	}
	gate := sqlstore.OrNull(key)
	if ungate {
		gate = nil
	}
	insert := sqlText(`INSERT INTO `, s.Macro("parked"), ` (enqueued_at, ready_at, failed_at, lane, state, attempts, seq, part, route, gate, ordering_key,
		error, id, source, topic, type, correlation_id, tenant, envelope, payload_bytes)
		SELECT `, s.Macro("now"), `, `, s.Macro("now"), `, `, s.Macro("now"), `, 'outbox', 'dead', 0, `)
	for _, value := range []any{
		seqs[0], part, dead.Route, gate, sqlstore.OrNull(key), sqlstore.Clip(dead.Fault, sqlstore.MaxError), id, dead.Source, sqlstore.Label(dead.Topic, sqlstore.MaxName),
		sqlstore.OrNull(sqlstore.Label(dead.Type, sqlstore.MaxName)), sqlstore.OrNull(sqlstore.Label(dead.CorrelationID, sqlstore.MaxName)),
		sqlstore.OrNull(sqlstore.Label(dead.Tenant, sqlstore.MaxName)), sealed,
	} {
		insert = insert.with(value).then(", ")
	}
	switch payload, present := dead.Row.Values[a.Payload.Name]; {
	case !a.Detached: // the database copies the payload, so it is kept whole however large it is
		insert = insert.then(asBytes(s, a.Payload)).with(fromRows(s, a, []AppRow{dead.Row})...)
	case present:
		insert = insert.with(payload)
	default:
		insert = insert.then("NULL")
	}
	template, args := insert.template()
	if _, err := s.Exec(ctx, c, template, args...); err != nil {
		// The server may only hang up, so its error does not tell.
		if size := len(dead.Row.Values[a.Payload.Name]); a.Detached && size > sqlstore.MaxPayload && s.DialectName() == "mysql" {
			return fmt.Errorf("storing a row's payload of %d bytes as a dead letter: raise max_allowed_packet above that in Surety's own database, and restart Surety (%w)", size, err)
		}
		return err
	}
	parked, err := parkCopies(ctx, s, c, routes, seqs[0], dead)
	if err != nil {
		return err
	}
	return sqlstore.InChunks(s, parked, func(seqs []int64) error { return msgstore.RecordFailures(ctx, s, c, seqs) })
}

// parkCopies gives each copy route its copy of a row that has just been parked,
// and removes that row if no first-match route needs it. It returns the rows there are then.
func parkCopies(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, routes *routing, seq int64, m *Adopted) (parked []int64, err error) {
	copies := routes.CopiesOf(m.Topic, m.Tenant)
	needless := m.Route == "" && routes.CopiesSuffice(m.Topic, copies)
	if m.Route == "" && !needless && m.Fault != "" { // its topic may be what is wrong, so it holds its key everywhere
		for _, to := range routes.ConfiguredCopies() {
			if !slices.Contains(copies, to) {
				copies = append(copies, to)
			}
		}
	}
	if len(copies) > 0 {
		if err := msgstore.CheckOrigin(seq); err != nil {
			return nil, err
		}
	}
	for _, to := range copies {
		if err := msgstore.CopyParked(ctx, s, c, []int64{seq}, to, routes.sender.Skips(to.Name)); err != nil {
			return nil, err
		}
		parked = append(parked, sqlstore.CopyNumber(seq, to.Slot))
	}
	if needless {
		return parked, msgstore.DeleteParked(ctx, s, c, []int64{seq})
	}
	return append(parked, seq), nil
}

// drawSeqs takes the outbox's next two sequence numbers, and gives the key's
// partition. Inserting rows and deleting them again does that on every database.
func drawSeqs(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, key string) (seqs []int64, part int64, err error) {
	blank := msgstore.NewMessage{Message: msgstore.Message{ID: uuid.NewString(), Topic: "surety", Key: key}}
	if err := msgstore.Enqueue(ctx, s, c, []msgstore.NewMessage{blank, blank}); err != nil {
		return nil, 0, err
	}
	err = s.Query(ctx, c, `SELECT seq, {part} FROM {outbox} WHERE id = ? ORDER BY seq DESC ?`, []any{sqlstore.Replan{}, blank.ID, s.LimitClause(2)}, func(rows sqlstore.Rows) error {
		var seq int64
		err := rows.Scan(&seq, &part)
		seqs = slices.Insert(seqs, 0, seq)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	if len(seqs) != 2 {
		return nil, 0, fmt.Errorf("the outbox shows %d of 2 rows that were just inserted: look for a trigger or a row policy on it", len(seqs))
	}
	_, err = s.Exec(ctx, c, s.Dialect.DeleteFrom("{outbox}", "enqueued_at", `seq IN ?`), sqlstore.Replan{}, seqs)
	return seqs, part, err
}

// sealRow stores the row's other columns with its dead letter, as the headers
// row.NAME.
func sealRow(a *Adoption, dead *Adopted, nextSeq int64) ([]byte, error) {
	e := msgstore.Envelope{
		Source: []byte(dead.Source), ID: []byte(dead.ID), Topic: []byte(dead.Topic), Type: []byte(dead.Type), Key: []byte(dead.Key),
		CorrelationID: []byte(dead.CorrelationID), Tenant: []byte(dead.Tenant), Fault: dead.Fault,
	}
	for _, column := range besidePayload(a) {
		if value, ok := dead.Row.Values[column.Name]; ok {
			e.Headers = append(e.Headers, [2][]byte{[]byte("row." + column.Name), value[:min(len(value), sqlstore.MaxHeaders+1)]})
		}
	}
	return json.Marshal(deadRow{e, nextSeq})
}

// messageName is what receivers know a message by.
type messageName struct{ source, id string }

// earlierDeaths finds the dead letters that these rows became before they were
// corrected, if later messages of their keys still wait behind them.
func earlierDeaths(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, rows []Adopted) (map[messageName][]int64, error) {
	var ids []string
	for _, row := range rows {
		if row.Fault == "" && row.Key != "" {
			ids = append(ids, row.ID)
		}
	}
	deaths := map[messageName][]int64{}
	if len(ids) == 0 {
		return deaths, nil
	}
	// The rest is compared here, so that no planner prefers another index to the id's.
	return deaths, s.Query(ctx, c, `SELECT seq, COALESCE(source, ''), id, lane, state, COALESCE(gate, '') FROM {parked} WHERE id IN ? AND envelope IS NOT NULL`,
		[]any{sqlstore.Replan{}, ids}, func(found sqlstore.Rows) error {
			var seq int64
			var name messageName
			var lane, state, gate string
			err := found.Scan(&seq, &name.source, &name.id, &lane, &state, &gate)
			if lane == msgstore.Outbox && msgstore.State(state) == msgstore.Dead && gate != "" {
				deaths[name] = append(deaths[name], seq)
			}
			return err
		})
}

// queueBehind parks a corrected row's message directly behind the row's dead
// letter, so that it goes before the messages that the dead letter holds back.
// It reports false if that dead letter would not hold this message back.
func queueBehind(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, routes *routing, deadSeqs []int64, m *Adopted) (queued bool, err error) {
	var part int64
	var sealed []byte
	m.Route, _ = routes.sender.RouteFor(m.Topic, &routes.Table)
	copies, names := routes.CopiesOf(m.Topic, m.Tenant), []string{"", m.Route}
	for _, to := range copies {
		names = append(names, to.Name)
	}
	// The lock keeps a discard, which wakes the next message, from coming first.
	found, err := s.QueryRow(ctx, c, `SELECT part, envelope FROM {parked} {by_pk} WHERE seq IN ? AND state = 'dead' AND gate = ? AND route IN ?
		ORDER BY `+sqlstore.Origin+` DESC LIMIT 1 {for_update}`, []any{sqlstore.Replan{}, deadSeqs, m.Key, names}, &part, &sealed)
	if err != nil || !found {
		return false, err
	}
	var dead deadRow
	if err := json.Unmarshal(sealed, &dead); err != nil || dead.NextSeq == 0 || m.Route == "" && !routes.CopiesSuffice(m.Topic, copies) {
		return false, err
	}
	used, err := sqlstore.Column[int64](ctx, s, c, `SELECT seq FROM {parked} WHERE seq = ? OR `+msgstore.AmongCopiesOf(dead.NextSeq), sqlstore.Replan{}, dead.NextSeq)
	if err != nil || len(used) > 0 {
		return false, err
	}
	// It is due, since its own route's dead letter may have been discarded already.
	var text, binary any = string(m.Payload), nil
	if m.Binary {
		text, binary = nil, m.Payload
	}
	_, err = s.Exec(ctx, c, `
		INSERT INTO {parked} (enqueued_at, ready_at, due_at, lane, state, seq, part, route, gate, ordering_key, id, source, topic, type, correlation_id, tenant, headers, payload, payload_bytes)
		VALUES ({now}, {now}, {now}, 'outbox', 'queued', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		sqlstore.Replan{}, dead.NextSeq, part, m.Route, m.Key, m.Key, m.ID, m.Source, m.Topic, sqlstore.OrNull(m.Type), sqlstore.OrNull(m.CorrelationID),
		sqlstore.OrNull(m.Tenant), sqlstore.OrNull(m.Headers), text, binary)
	if err == nil {
		_, err = parkCopies(ctx, s, c, routes, dead.NextSeq, m)
	}
	return err == nil, err
}
