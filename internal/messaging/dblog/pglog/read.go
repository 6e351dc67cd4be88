package pglog

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

const (
	// acknowledgeEvery is also how often the server is asked how far it has read.
	acknowledgeEvery = 500 * time.Millisecond
	// silence ends a connection that died without a word.
	silence = 2 * time.Minute
)

// Read streams from the slot.
func (l *Log) Read(ctx context.Context, t dblog.Table, from dblog.Position, sink dblog.Sink) error {
	if err := l.awaitFree(ctx, t.Slot); err != nil {
		return err
	}
	s, _, err := l.look(ctx, t, from)
	if err != nil {
		return err
	}
	if s.confirmed > from.Offset { // the server would start there without a word
		return dblog.Lost("replication slot %s is ahead of the stored position: something else read it or made it again, or Surety's own database lost commits", t.Slot)
	}
	r := &reader{log: l, table: t, sink: sink, from: from, at: from, lastDue: from.Last.Sum != 0 && s.confirmed <= from.Last.Offset}
	if r.domains, err = l.domains(ctx); err != nil {
		return err
	}
	conn, err := l.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(from.Origin, system.SystemID+"/") {
		return otherHistory(from)
	}
	// Starting at the last commit that was read shows whether the server still has it.
	err = pglogrepl.StartReplication(ctx, conn, t.Slot, pglogrepl.LSN(from.Last.Offset), pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication, PluginArgs: []string{"proto_version '1'", "publication_names '" + publication(t) + "'"},
	})
	if err != nil {
		return err
	}
	streaming, stop := context.WithCancel(ctx)
	var acknowledging sync.WaitGroup
	acknowledging.Go(func() { acknowledge(streaming, conn, sink) })
	err = r.receive(ctx, conn)
	stop()
	acknowledging.Wait()
	return err
}

// acknowledge runs beside the reader, so that a slow sink does not make the server
// hang up. It closes the socket when it ends, which ends the reader.
func acknowledge(ctx context.Context, conn *pgconn.PgConn, sink dblog.Sink) {
	socket := conn.Conn()
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })() // in case a write hangs
	ticker := time.NewTicker(acknowledgeEvery)
	defer ticker.Stop()
	for {
		update := pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(sink.Stored().Offset), ReplyRequested: true}
		if pglogrepl.SendStandbyStatusUpdate(ctx, conn, update) != nil {
			return
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// domains maps each domain to the type that it is based on.
func (l *Log) domains(ctx context.Context) (map[uint32]uint32, error) {
	rows, err := l.pool.QueryContext(ctx, `SELECT oid::bigint, typbasetype::bigint FROM pg_type WHERE typtype = 'd'`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	bases := map[uint32]uint32{}
	for rows.Next() {
		var domain, base uint32
		if err := rows.Scan(&domain, &base); err != nil {
			return nil, err
		}
		bases[domain] = base
	}
	return bases, rows.Err()
}

type reader struct {
	log     *Log
	table   dblog.Table
	sink    dblog.Sink
	domains map[uint32]uint32
	// from is where the last reader stopped, and at is where this one is.
	from, at dblog.Position
	// lastDue is true until the server has sent the commit from.Last again.
	lastDue bool
	// relations has, for each table or partition, the wanted columns.
	relations map[uint32]relation

	// commit is that of the transaction being sent, or zero, and rows counts its rows.
	commit dblog.Mark
	rows   int
}

type relation struct {
	columns []column
	// missing is a wanted column that it lacks.
	missing string
}

type column struct {
	name  string
	index int
	kind  uint32
}

// The messages are read with no context, which would cost more than the message.
// Closing the socket ends the wait.
func (r *reader) receive(ctx context.Context, conn *pgconn.PgConn) error {
	r.relations = map[uint32]relation{}
	for {
		if err := conn.Conn().SetReadDeadline(time.Now().Add(silence)); err != nil {
			return err
		}
		message, err := conn.Frontend().Receive()
		if err != nil {
			return fmt.Errorf("the replication connection broke: %w", err)
		}
		switch m := message.(type) {
		case *pgproto3.ErrorResponse:
			if m.Code == "42704" { // the server looks the publication up as of each row
				return dblog.Lost("publication %s had another name when the next row was written (%s)", publication(r.table), m.Message)
			}
			return pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return errors.New("the server has ended the replication stream, as when it shuts down")
		case *pgproto3.CopyData:
			if err := r.copyData(ctx, m.Data); err != nil {
				return err
			}
		}
	}
}

func (r *reader) copyData(ctx context.Context, data []byte) error {
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil || r.commit != (dblog.Mark{}) {
			return err
		}
		return r.reach(uint64(keepalive.ServerWALEnd))
	}
	wal, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return err
	}
	message, err := pglogrepl.Parse(wal.WALData)
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		r.commit, r.rows = dblog.Mark{Offset: uint64(m.FinalLSN), Sum: uint64(m.CommitTime.UnixMicro())}, 0
	case *pglogrepl.RelationMessage:
		return r.describe(ctx, m)
	case *pglogrepl.InsertMessage:
		return r.insert(m)
	case *pglogrepl.CommitMessage:
		if r.rows > 0 && r.commit.Offset >= r.from.Offset {
			r.at.Last, r.at.Next, r.at.Rows = r.commit, dblog.Mark{}, 0
		}
		r.commit = dblog.Mark{}
		return r.reach(uint64(m.TransactionEndLSN))
	}
	return err
}

// reach notes that every transaction that committed before offset has been sent.
func (r *reader) reach(offset uint64) error {
	switch {
	case r.lastDue && offset > r.from.Last.Offset, r.at.Rows > 0 && offset > r.at.Next.Offset:
		return otherHistory(r.from)
	case offset < r.at.Offset:
		return nil
	}
	r.at.Offset = offset
	return r.sink.Reached(r.at)
}

func (r *reader) describe(ctx context.Context, m *pglogrepl.RelationMessage) error {
	var described relation
	for _, name := range r.table.Columns {
		i := slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		if i < 0 {
			var err error
			if i, err = r.renamedFrom(ctx, m, name); err != nil {
				return err
			}
		}
		if i < 0 {
			described.missing = name
			continue
		}
		kind := m.Columns[i].DataType
		if base, isDomain := r.domains[kind]; isDomain {
			kind = base
		}
		described.columns = append(described.columns, column{name, i, kind})
	}
	r.relations[m.RelationID] = described
	return nil
}

func (r *reader) insert(m *pglogrepl.InsertMessage) error {
	r.rows++
	switch {
	case r.commit == r.from.Last:
		r.lastDue = false
		return nil
	case r.lastDue, r.commit.Offset < r.from.Offset, r.at.Rows > 0 && r.commit != r.at.Next:
		return otherHistory(r.from)
	case r.rows <= r.at.Rows: // the last reader stopped in this transaction
		return nil
	}
	described := r.relations[m.RelationID]
	if described.missing != "" {
		return dblog.Stop("the table has changed: the next row in the log has no column %q: make the config name the columns that the table had when that row was written", described.missing)
	}
	row := make(dblog.Row, len(described.columns))
	for _, c := range described.columns {
		value := m.Tuple.Columns[c.index]
		switch value.DataType {
		case pglogrepl.TupleDataTypeText:
			row[c.name] = asQueried(c.kind, value.Data)
		case pglogrepl.TupleDataTypeNull:
		default:
			return dblog.Stop("the log has no value for column %q of a row", c.name)
		}
	}
	r.at.Next, r.at.Rows = r.commit, r.rows
	return r.sink.Row(row, r.at)
}

// asQueried turns a type's output into what a polled table gives.
func asQueried(kind uint32, text []byte) []byte {
	switch kind {
	case pgtype.ByteaOID:
		n, _ := hex.Decode(text, text[len(`\x`):]) // bytea_output is hex
		return text[:n]
	case pgtype.BoolOID:
		return fmt.Append(nil, string(text) == "t")
	case pgtype.BPCharOID:
		return bytes.TrimRight(text, " ")
	case pgtype.TimestampOID:
		return bytes.Replace(text, []byte(" "), []byte("T"), 1)
	case pgtype.TimestamptzOID:
		return append(bytes.Replace(bytes.TrimSuffix(text, []byte("+00")), []byte(" "), []byte("T"), 1), 'Z')
	}
	return text
}
