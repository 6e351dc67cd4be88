package store

import (
	"context"
	"slices"
)

const (
	// attributes describe a message in the parked and history tables, and
	// messageColumns are the whole of it.
	attributes     = `enqueued_at, id, topic, ordering_key, type, correlation_id, source`
	messageColumns = attributes + `, dataref, headers, payload, payload_bytes`
	// outboxMessage gives messageColumns from an outbox row.
	outboxMessage = `enqueued_at, {row_id}, {row_topic}, {row_key}, type, correlation_id, source, dataref, headers, payload, payload_bytes`
)

// move takes rows, found by primary key, out of one table and into another, or
// nowhere if into is empty. Its placeholders are numbered.
type move struct {
	from, where  string
	into, values string
	orderBy      string
	args         []any
}

// move locks the rows as it copies them, so one that is being cancelled is not
// brought back. c is a transaction unless the dialect needs only one statement.
func (s *Store) move(ctx context.Context, c Conn, m move) error {
	remove := s.dialect.DeleteFrom(m.from, "enqueued_at", m.where)
	insert := `INSERT INTO ` + m.into + ` SELECT ` + m.values
	statements := []string{remove}
	switch {
	case m.into == "":
	case s.dialect.DataModifyingWith:
		statements = []string{`WITH moved AS (` + remove + ` RETURNING *) ` + insert + ` FROM moved ` + m.orderBy}
	default:
		statements = []string{insert + ` FROM ` + m.from + ` {by_pk} WHERE ` + m.where + ` ` + m.orderBy + ` {for_update}`, remove}
	}
	for _, statement := range statements {
		if _, err := s.exec(ctx, c, statement, m.args...); err != nil {
			return err
		}
	}
	return nil
}

// maxList keeps an IN list under the length at which MariaDB makes a join of
// it, which may scan and lock the table.
const maxList = 900

func (s *Store) inChunks(seqs []int64, fn func([]int64) error) error {
	size := maxList
	if s.dialect.Numbered {
		size = max(len(seqs), 1)
	}
	for chunk := range slices.Chunk(seqs, size) {
		if err := fn(chunk); err != nil {
			return err
		}
	}
	return nil
}
