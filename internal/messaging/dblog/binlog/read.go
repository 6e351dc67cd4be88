package binlog

import (
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

// heldBytes bounds the rows that are kept while their transactions' ends are
// awaited. A transaction with more is read a second time.
const heldBytes = 8 << 20

// notes is [dblog.Position.Notes].
type notes struct {
	// Layout is the table's columns. Altered says that a statement may have changed them since.
	Layout  layout
	Altered bool `json:",omitempty"`
	// Created is when the position's file was. After a reset, another file has its name.
	Created uint32 `json:",omitempty"`
	// Prepared are the XA transactions with rows that are in the log and not decided.
	Prepared []*transaction `json:",omitempty"`
}

// transaction is the table's part in one group of events. Its rows are in the log
// before it says whether they count: a savepoint or an XA transaction may be rolled back.
type transaction struct {
	// File and Offset are where it begins.
	File   string
	Offset uint64
	// Rows counts its rows. Undone are the ranges of them that were rolled back.
	Rows   int
	Undone [][2]int `json:",omitempty"`
	XID    string   `json:",omitempty"`

	// held has all of its rows, or none.
	held       []dblog.Row
	size       int
	savepoints map[string]int
}

type reader struct {
	log    *Log
	server server
	table  dblog.Table
	sink   dblog.Sink
	words  statements

	at    dblog.Position
	notes notes
	// notesChanged says that at.Notes is out of date.
	notesChanged bool
	// renamed has the places in notes.Layout of the wanted columns that it has under older names.
	renamed map[string]int
	// lastDue is true until the server has sent the commit at.Last again.
	lastDue bool
	// open is the group being read, or nil. It ends with its first statement unless begun.
	open  *transaction
	begun bool
	// ended is set by the event that ends the group, and committed is what that commits.
	// decided is the prepared transaction that it commits or rolls back.
	ended              bool
	committed, decided *transaction
}

// Read dumps the log.
func (l *Log) Read(ctx context.Context, t dblog.Table, from dblog.Position, sink dblog.Sink) error {
	s, _, err := l.look(ctx, t, from)
	if err != nil {
		return err
	}
	r := &reader{log: l, server: s, table: t, sink: sink, words: statementsOn(s, t), at: from, lastDue: from.Last.Offset != 0}
	if err := json.Unmarshal(from.Notes, &r.notes); err != nil {
		return err
	}
	// Starting at the last commit that was read shows whether the server still has it.
	if r.lastDue {
		from.Offset = from.Last.Offset
	}
	return l.dump(ctx, s, t, from, func(e event) error { return r.event(ctx, e) })
}

func markOf(e event) dblog.Mark {
	hash := fnv.New64a()
	hash.Write(e.RawData)
	return dblog.Mark{Offset: uint64(e.Header.LogPos - e.Header.EventSize), Sum: hash.Sum64()}
}

func (r *reader) event(ctx context.Context, e event) error {
	if rotate, ok := e.Event.(*replication.RotateEvent); ok {
		return r.rotate(string(rotate.NextLogName))
	}
	heading := e.Header.EventType == replication.FORMAT_DESCRIPTION_EVENT
	if heading && r.notes.Created != e.Header.Timestamp {
		if r.notes.Created != 0 {
			return otherHistory(r.at)
		}
		r.notes.Created, r.notesChanged = e.Header.Timestamp, true
	}
	switch {
	case heading && r.at.Offset > firstEvent, !isStored(e):
		return r.idle()
	case r.lastDue && markOf(e) != r.at.Last:
		return otherHistory(r.at)
	case r.lastDue:
		r.lastDue = false
		return r.idle()
	}
	r.ended, r.committed, r.decided = false, nil, nil
	if err := each(e, func(e event) error { return r.inGroup(ctx, e) }); err != nil {
		return err
	}
	if r.open != nil && !r.ended {
		return nil
	}
	if r.ended {
		mark := markOf(e)
		if r.at.Rows > 0 && r.at.Next != mark {
			return otherHistory(r.at)
		}
		if err := r.deliver(ctx, r.committed, mark); err != nil {
			return err
		}
		r.open, r.at.Last, r.at.Next, r.at.Rows = nil, mark, dblog.Mark{}, 0
		if i := slices.Index(r.notes.Prepared, r.decided); i >= 0 {
			r.notes.Prepared, r.notesChanged = slices.Delete(r.notes.Prepared, i, i+1), true
		}
	}
	r.at.Offset = max(r.at.Offset, uint64(e.Header.LogPos))
	return r.reach()
}

// reach gives the sink the position, which is between two groups.
func (r *reader) reach() error {
	if err := r.encodeNotes(); err != nil {
		return err
	}
	return r.sink.Reached(r.at)
}

func (r *reader) encodeNotes() (err error) {
	if r.notesChanged {
		r.at.Notes, err = json.Marshal(r.notes)
		r.notesChanged = false
	}
	return err
}

// idle repeats the position, for a log in which nothing happens.
func (r *reader) idle() error {
	if r.lastDue || r.open != nil {
		return nil
	}
	return r.reach()
}

func (r *reader) rotate(file string) error {
	switch {
	case file == r.at.File:
		return nil
	case r.lastDue, r.at.Rows > 0:
		return otherHistory(r.at)
	}
	// A group that is still open was cut short by a crash, and rolled back.
	r.open, r.at.File, r.at.Offset, r.at.Last = nil, file, firstEvent, dblog.Mark{}
	r.notes.Created, r.notesChanged = 0, true
	return nil
}

func (r *reader) begin(begun bool) {
	r.open, r.begun = &transaction{File: r.at.File, Offset: r.at.Offset}, begun
}

func (r *reader) inGroup(ctx context.Context, e event) error {
	switch v := e.Event.(type) {
	case *replication.GTIDEvent, *replication.GtidTaggedLogEvent:
		r.begin(false)
	case *replication.MariadbGTIDEvent:
		r.begin(!v.IsStandalone())
	case *replication.XIDEvent:
		r.ended, r.committed = true, r.open
	case *replication.QueryEvent:
		return r.statement(string(v.Schema), string(v.Query))
	case *replication.RowsEvent:
		if len(v.Rows) > 0 && r.open == nil {
			return otherHistory(r.at)
		}
		return r.hold(ctx, v)
	}
	switch e.Header.EventType {
	case replication.XA_PREPARE_LOG_EVENT:
		r.prepare(e.RawData[replication.EventHeaderSize] != 0)
	case replication.INCIDENT_EVENT:
		return dblog.Lost("the server says that changes are missing from its binlog after %s:%d", r.at.File, r.at.Offset)
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		if r.words.loads(string(e.RawData)) {
			return r.notAsRows()
		}
	default:
	}
	return nil
}

func (r *reader) notAsRows() error {
	return dblog.Lost("a session wrote to the table with a binlog_format other than ROW, so the binlog after %s:%d has its statement and not its rows", r.at.File, r.at.Offset)
}

func (r *reader) statement(schema, text string) error {
	if r.open == nil {
		r.begin(false)
	}
	t := r.open
	verb, name := control(text)
	switch verb {
	case "BEGIN", "XA START":
		r.begun = true
	case "COMMIT":
		r.ended, r.committed = true, t
	case "ROLLBACK":
		r.ended = true
	case "SAVEPOINT":
		if t.savepoints == nil {
			t.savepoints = map[string]int{}
		}
		t.savepoints[name] = t.Rows
	case "ROLLBACK TO":
		// A savepoint that is not in the log was set before the transaction's first change.
		t.Undone = append(t.Undone, [2]int{t.savepoints[name], t.Rows})
	case "XA END":
		t.XID = name
	case "XA COMMIT", "XA ROLLBACK":
		r.decide(name, verb == "XA COMMIT")
	default:
		if r.words.inserts(schema, text) {
			return r.notAsRows()
		}
		if r.words.alters(schema, text) {
			r.notes.Altered, r.notesChanged = true, true
		}
		r.ended = !r.begun
	}
	return nil
}

// control splits a statement that the server writes to mark out transactions.
func control(text string) (verb, name string) {
	for _, verb := range [...]string{"BEGIN", "COMMIT", "ROLLBACK TO", "ROLLBACK", "SAVEPOINT", "XA START", "XA END", "XA COMMIT", "XA ROLLBACK"} {
		if rest, ok := strings.CutPrefix(text, verb); ok {
			return verb, strings.ToLower(strings.Trim(rest, " `\""))
		}
	}
	return "", ""
}

func (r *reader) prepare(onePhase bool) {
	r.ended = true
	switch {
	case onePhase:
		r.committed = r.open
	case r.open != nil && r.open.Rows > 0:
		r.notes.Prepared, r.notesChanged = append(r.notes.Prepared, r.open), true
	}
}

// decide ends an XA transaction. The notes keep it until all its rows are delivered.
func (r *reader) decide(xid string, commit bool) {
	r.ended = true
	i := slices.IndexFunc(r.notes.Prepared, func(t *transaction) bool { return t.XID == xid })
	if i < 0 {
		return
	}
	if r.decided = r.notes.Prepared[i]; commit {
		r.committed = r.decided
	}
}

func (r *reader) hold(ctx context.Context, e *replication.RowsEvent) error {
	if len(e.Rows) == 0 {
		return nil
	}
	t, room := r.open, heldBytes
	for _, prepared := range r.notes.Prepared {
		room -= prepared.size
	}
	whole := len(t.held) == t.Rows
	if t.Rows += len(e.Rows); !whole {
		return nil
	}
	rows, err := r.rows(ctx, e)
	if errors.Is(err, dblog.ErrStopped) {
		// Only a row that is delivered may stop the feed. These may be rolled back, or have
		// been delivered by the last reader, whose config named other columns.
		t.held, t.size = nil, 0
		return nil
	}
	for _, row := range rows {
		t.size += row.Size()
	}
	if t.held = append(t.held, rows...); t.size > room {
		t.held, t.size = nil, 0
	}
	return err
}

// deliver gives the sink a committed transaction's rows, less those that the last reader gave.
func (r *reader) deliver(ctx context.Context, t *transaction, commit dblog.Mark) error {
	if t == nil || t.Rows == 0 {
		return nil
	}
	read := 0
	isDue := func(row int) bool {
		return row >= r.at.Rows && !slices.ContainsFunc(t.Undone, func(span [2]int) bool { return span[0] <= row && row < span[1] })
	}
	give := func(rows []dblog.Row) error {
		// The next reader needs these rows' layout, though the table may change again.
		if err := r.encodeNotes(); err != nil {
			return err
		}
		for _, row := range rows {
			if read++; !isDue(read - 1) {
				continue
			}
			r.at.Next, r.at.Rows = commit, read
			if err := r.sink.Row(row, r.at); err != nil {
				return err
			}
		}
		return nil
	}
	if len(t.held) == t.Rows {
		return give(t.held)
	}
	return r.log.dump(ctx, r.server, r.table, dblog.Position{File: t.File, Offset: t.Offset}, func(e event) error {
		return each(e, func(e event) error {
			inserted, ok := e.Event.(*replication.RowsEvent)
			if !ok || len(inserted.Rows) == 0 {
				return nil
			}
			// An event is of one statement, so if any of its rows is due, its last is.
			if !isDue(read + len(inserted.Rows) - 1) {
				read += len(inserted.Rows)
			} else if rows, err := r.rows(ctx, inserted); err != nil {
				return err
			} else if err := give(rows); err != nil {
				return err
			}
			if read >= t.Rows {
				return errEnough
			}
			return nil
		})
	})
}
