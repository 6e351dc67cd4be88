package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

// TxnKey identifies a saga, TCC or XA transaction.
type TxnKey struct{ Kind, Name, ID string }

// Txn is a transaction's row.
type Txn struct {
	TxnKey
	// Seq numbers the rows. Rev counts a row's writes, each of which is a
	// compare-and-set on it.
	Seq, Rev                          int64
	Part, Version                     int
	Lane, State, CorrelationID, Trace string
	// DueAt is when the lease holder is to look at the row, or 0 for never.
	CreatedAt, UpdatedAt, DueAt int64
	// Progress is the executor's, and Data the kind's.
	Progress, Data []byte

	// clock is the database's time, less the store's skew, at readAt.
	clock  int64
	readAt time.Time
}

// TxnNow is the database's time, counted on from when the row was read.
func (s *Store) TxnNow(t *Txn) int64 {
	return t.clock + s.skew.Load() + time.Since(t.readAt).Microseconds()
}

const txnColumns = `seq, rev, part, version, kind, name, id, lane, state, COALESCE(correlation_id, id), trace,
	created_at, updated_at, COALESCE(due_at, 0), {now}, progress`

// txns selects rows. data is the expression for [Txn.Data].
func (s *Store) txns(ctx context.Context, c Conn, data, rest string, args ...any) ([]Txn, error) {
	var found []Txn
	skew := s.skew.Load()
	err := s.query(ctx, c, `SELECT `+txnColumns+`, `+data+` FROM {txn} `+rest, args, func(rows Rows) error {
		t := Txn{readAt: time.Now()}
		err := rows.Scan(&t.Seq, &t.Rev, &t.Part, &t.Version, &t.Kind, &t.Name, &t.ID, &t.Lane, &t.State, &t.CorrelationID, &t.Trace,
			&t.CreatedAt, &t.UpdatedAt, &t.DueAt, &t.clock, &t.Progress, &t.Data)
		t.clock -= skew
		found = append(found, t)
		return err
	})
	return found, err
}

// ReadTxn reads a row. In a transaction (c is not nil) it also locks it.
func (s *Store) ReadTxn(ctx context.Context, c Conn, key TxnKey) (t Txn, found bool, err error) {
	if !IsText(key.ID) || !IsText(key.Name) {
		return Txn{}, false, s.invalid
	}
	where := `WHERE id = ? AND name = ? AND kind = ?`
	if c != nil {
		where += ` {for_update}`
	}
	rows, err := s.txns(ctx, c, "data", where, key.ID, key.Name, key.Kind)
	if err != nil || len(rows) == 0 {
		return Txn{}, false, err
	}
	return rows[0], true, nil
}

// InsertReturnsTxns reports whether [Store.InsertTxns] fills in its rows.
func (s *Store) InsertReturnsTxns() bool { return s.dialect.DataModifyingWith }

// InTxnTx runs fn on c, or if c is nil in a transaction of our own.
func (s *Store) InTxnTx(ctx context.Context, c Conn, fn func(Conn) error) error {
	if c != nil {
		return fn(c)
	}
	return s.tx(ctx, fn)
}

// Answers reports whether the connection of c's transaction is still there.
func (s *Store) Answers(ctx context.Context, c Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	_, err := s.exec(ctx, c, `SELECT 1`)
	// After a failed statement, PostgreSQL answers all others with this.
	var coded interface{ SQLState() string }
	return err == nil || (errors.As(err, &coded) && coded.SQLState() == "25P02")
}

// TxnShare is the rows of a lane that a process may take up: those in its
// partitions that it is not already running.
type TxnShare struct {
	Lane   string
	Parts  Parts
	Except []int64
}

func (s *Store) inShare(share TxnShare) string {
	return `WHERE lane = ? AND due_at IS NOT NULL AND seq NOT IN ? AND ` + s.inParts("part", share.Parts)
}

// DueTxns returns the share's rows that have been due longest.
func (s *Store) DueTxns(ctx context.Context, share TxnShare, limit int) ([]Txn, error) {
	return s.txns(ctx, nil, "data", s.inShare(share)+` AND due_at <= {now} ORDER BY due_at LIMIT ?`, Replan{}, share.Lane, share.Except, limit)
}

// lanesPerPoll keeps under SQLite's limit on the terms of a UNION.
const lanesPerPoll = 400

// NextDueTxns returns how long it is until each share has a row due, by lane.
// A lane with nothing ahead is left out.
func (s *Store) NextDueTxns(ctx context.Context, shares []TxnShare) (map[string]time.Duration, error) {
	waits := map[string]time.Duration{}
	for chunk := range slices.Chunk(shares, lanesPerPoll) {
		selects, args := make([]string, len(chunk)), []any{Replan{}}
		for i, share := range chunk {
			selects[i] = `SELECT lane, due_at - {now} FROM (SELECT lane, due_at FROM {txn} ` + s.inShare(share) + ` ORDER BY due_at LIMIT 1) soonest`
			args = append(args, share.Lane, share.Except)
		}
		err := s.query(ctx, nil, strings.Join(selects, " UNION ALL "), args, func(rows Rows) error {
			var lane string
			var micros int64
			err := rows.Scan(&lane, &micros)
			waits[lane] = time.Duration(min(micros, farthest.Microseconds())) * time.Microsecond
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return waits, nil
}

// farthest keeps a wait from overflowing.
const farthest = 200 * 365 * 24 * time.Hour

// LeaseToken returns a partition's token, as c's snapshot has it. It takes no
// lock, since one that a frozen process held would stop the lease passing on.
func (s *Store) LeaseToken(ctx context.Context, c Conn, lane string, part int) (token int64, err error) {
	_, err = s.queryRow(ctx, c, `SELECT token FROM {leases} WHERE lane = ? AND part = ?`, []any{lane, part}, &token)
	return token, err
}
