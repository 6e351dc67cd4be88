package store

import (
	"context"
	"slices"
	"strings"
	"time"
)

// InsertTxn adds a row that is due after delay, and reports false if its key
// is taken. With a nil c it commits at once.
func (s *Store) InsertTxn(ctx context.Context, c Conn, t *Txn, delay time.Duration) (inserted bool, err error) {
	n, err := s.exec(ctx, c, `
		{insert_new} {txn} (created_at, updated_at, due_at, part, version, kind, name, id, lane, state, correlation_id, trace, progress, data)
		VALUES ({now}, {now}, {now} + ?, ?, ?, ?, ?, ?, ?, ?, NULLIF(?, ''), ?, ?, ?) {if_new}`,
		delay.Microseconds(), s.PartOf(t.ID), t.Version, t.Kind, t.Name, t.ID, t.Lane, t.State, t.ownCorrelationID(), t.Trace, t.Progress, t.Data)
	return n > 0, err
}

// ownCorrelationID is empty for the default, which then needs no index entry.
func (t *Txn) ownCorrelationID() string {
	if t.CorrelationID == t.ID {
		return ""
	}
	return t.CorrelationID
}

// InsertTxns adds rows that are due at once, in one commit, and reports which
// of them it added. Where that is free, it fills those in as if they had been
// read; otherwise their Seq stays 0.
func (s *Store) InsertTxns(ctx context.Context, txns []*Txn) ([]bool, error) {
	inserted := make([]bool, len(txns))
	if !s.dialect.DataModifyingWith {
		return inserted, s.tx(ctx, func(c Conn) (err error) {
			for i := 0; i < len(txns) && err == nil; i++ {
				inserted[i], err = s.InsertTxn(ctx, c, txns[i], 0)
			}
			return err
		})
	}
	skew := s.skew.Load()
	var parts, versions []int64
	var kinds, names, ids, lanes, states, correlations, traces []string
	var progress, data packed
	first := make(map[TxnKey]int, len(txns))
	for i, t := range txns {
		if _, repeated := first[t.TxnKey]; repeated {
			continue
		}
		first[t.TxnKey] = i
		parts, versions = append(parts, int64(s.PartOf(t.ID))), append(versions, int64(t.Version))
		kinds, names, ids = append(kinds, t.Kind), append(names, t.Name), append(ids, t.ID)
		lanes, states = append(lanes, t.Lane), append(states, t.State)
		correlations, traces = append(correlations, t.ownCorrelationID()), append(traces, t.Trace)
		progress.add(t.Progress)
		data.add(t.Data)
	}
	return inserted, s.query(ctx, nil, `
		INSERT INTO {txn} (created_at, updated_at, due_at, part, version, kind, name, id, lane, state, correlation_id, trace, progress, data)
		SELECT {now}, {now}, {now}, part, version, kind, name, id, lane, state, NULLIF(correlation_id, ''), trace,
			`+unpack("progress")+`, `+unpack("data")+`
		FROM unnest(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) AS u (part, version, kind, name, id, lane, state, correlation_id, trace, progress, data)
		ON CONFLICT DO NOTHING RETURNING kind, name, id, seq, created_at`,
		[]any{progress.bytes, data.bytes, parts, versions, kinds, names, ids, lanes, states, correlations, traces, progress.spans, data.spans},
		func(rows Rows) error {
			var key TxnKey
			var seq, now int64
			err := rows.Scan(&key.Kind, &key.Name, &key.ID, &seq, &now)
			t := txns[first[key]]
			inserted[first[key]], t.Seq, t.Part = true, seq, s.PartOf(t.ID)
			t.CreatedAt, t.UpdatedAt, t.DueAt, t.clock, t.readAt = now, now, now, now-skew, time.Now()
			return err
		})
}

// packed is many values as one binary parameter and an array of their places
// in it. An array of bytea in text form would double them.
type packed struct {
	bytes []byte
	spans []int64
}

func (p *packed) add(value []byte) {
	p.spans = append(p.spans, int64(len(p.bytes)+1)<<32|int64(len(value)))
	p.bytes = append(p.bytes, value...)
}

// unpack is a value of a [packed], whose bytes are the next argument.
func unpack(span string) string {
	return `substr(?, (u.` + span + ` >> 32)::int, (u.` + span + ` & 2147483647)::int)`
}

// TxnWrite replaces a row as it was read, and appends to its log.
type TxnWrite struct {
	// Txn has the new State, DueAt and Progress, and the Rev that was read.
	*Txn
	// NewData and Log are empty for no change and no entry.
	NewData, Log []byte
	// Token is the lease's, or 0 for a writer that needs none.
	Token int64
}

// SaveTxn makes one write in c's transaction, and reports false if the row has
// changed or the lease has passed on.
func (s *Store) SaveTxn(ctx context.Context, c Conn, w TxnWrite) (saved bool, err error) {
	if s.dialect.DataModifyingWith {
		// The timeout frees the row if this process freezes before it commits.
		var n int64
		_, err := s.queryRow(ctx, c, `
			WITH saved AS (
				UPDATE {txn} t SET `+txnChanges+`
				WHERE seq = ?5 AND rev = ?6 AND (?7 = 0 OR ?7 = `+txnToken+`) RETURNING seq, rev),
			logged AS (INSERT INTO {txn_log} (txn, rev, at, entries) SELECT seq, rev, {now}, ?8 FROM saved WHERE length(?8) > 0)
			SELECT COUNT(*) FROM saved WHERE ?7 = 0 OR set_config('idle_in_transaction_session_timeout', ?9, true) <> ''`,
			[]any{w.State, w.DueAt, w.Progress, w.NewData, w.Seq, w.Rev, w.Token, w.Log, idleInTx.String()}, &n)
		return n > 0, err
	}
	if w.Token != 0 {
		if token, err := s.LeaseToken(ctx, c, w.Lane, w.Part); err != nil || token != w.Token {
			return false, err
		}
	}
	if saved, err = s.updateTxn(ctx, c, w); !saved {
		return false, err
	}
	return true, s.logTxns(ctx, c, []TxnWrite{w})
}

const (
	txnChanges = `rev = rev + 1, updated_at = {now}, state = ?1, due_at = NULLIF(?2, 0), progress = ?3,
		data = CASE WHEN length(?4) = 0 THEN data ELSE ?4 END`
	txnToken = `(SELECT token FROM {leases} l WHERE l.lane = t.lane AND l.part = t.part)`
)

func (s *Store) updateTxn(ctx context.Context, c Conn, w TxnWrite) (bool, error) {
	n, err := s.exec(ctx, c, `UPDATE {txn} {by_pk} SET `+txnChanges+` WHERE seq = ?5 AND rev = ?6`, w.State, w.DueAt, w.Progress, w.NewData, w.Seq, w.Rev)
	return n > 0, err
}

func (s *Store) logTxns(ctx context.Context, c Conn, writes []TxnWrite) error {
	var values []string
	var args []any
	for _, w := range writes {
		if len(w.Log) > 0 {
			values, args = append(values, "(?, ?, {now}, ?)"), append(args, w.Seq, w.Rev+1, w.Log)
		}
	}
	if len(values) == 0 {
		return nil
	}
	_, err := s.exec(ctx, c, `INSERT INTO {txn_log} (txn, rev, at, entries) VALUES `+strings.Join(values, ", "), args...)
	return err
}

// SaveTxns makes many writes in one commit, and reports which it made. It
// passes over a row that is locked, so that one transaction of the
// application's, or of a frozen process, holds up no other row.
func (s *Store) SaveTxns(ctx context.Context, writes []TxnWrite) ([]bool, error) {
	// Of two writes to one row, the first is tried.
	index, seqs := make(map[int64]int, len(writes)), make([]int64, 0, len(writes))
	for i, w := range writes {
		if _, repeated := index[w.Seq]; !repeated {
			index[w.Seq], seqs = i, append(seqs, w.Seq)
		}
	}
	save := s.saveTxnsInTurn
	if s.dialect.DataModifyingWith {
		save = s.saveTxnsAtOnce
	}
	done, err := save(ctx, seqs, func(seq int64) TxnWrite { return writes[index[seq]] })
	saved := make([]bool, len(writes))
	for _, seq := range done {
		saved[index[seq]] = err == nil
	}
	return saved, err
}

// grownTable is how many rows the table must have had before a plan for it is
// kept. Planning costs as much as writing twenty rows, but a plan made for a
// small table scans it. It never shrinks, since vacuum does not truncate it.
const grownTable = 4096

func (s *Store) saveTxnsAtOnce(ctx context.Context, seqs []int64, write func(int64) TxnWrite) ([]int64, error) {
	var revs, tokens, dues []int64
	var states []string
	var progress, data, log packed
	for _, seq := range seqs {
		w := write(seq)
		revs, tokens, dues, states = append(revs, w.Rev), append(tokens, w.Token), append(dues, w.DueAt), append(states, w.State)
		progress.add(w.Progress)
		data.add(w.NewData)
		log.add(w.Log)
	}
	args := []any{Replan{}, progress.bytes, data.bytes, seqs, revs, tokens, dues, states, progress.spans, data.spans, log.spans, log.bytes}
	if seqs[0] > grownTable {
		args = args[1:]
	}
	return column[int64](ctx, s, nil, `
		WITH saved AS (
			UPDATE {txn} t SET rev = t.rev + 1, updated_at = {now}, state = u.state, due_at = NULLIF(u.due_at, 0),
				progress = `+unpack("progress")+`, data = COALESCE(NULLIF(`+unpack("data")+`, ''), t.data)
			FROM unnest(?, ?, ?, ?, ?, ?, ?, ?) AS u (seq, rev, token, due_at, state, progress, data, log)
			WHERE t.seq = ANY (ARRAY(SELECT seq FROM {txn} WHERE seq IN ?3 FOR NO KEY UPDATE SKIP LOCKED))
				AND t.seq = u.seq AND t.rev = u.rev AND (u.token = 0 OR u.token = `+txnToken+`)
			RETURNING t.seq, t.rev, `+unpack("log")+` AS entries),
		logged AS (INSERT INTO {txn_log} (txn, rev, at, entries) SELECT seq, rev, {now}, entries FROM saved WHERE entries <> '')
		SELECT seq FROM saved`, args...)
}

func (s *Store) saveTxnsInTurn(ctx context.Context, seqs []int64, write func(int64) TxnWrite) (done []int64, err error) {
	err = s.tx(ctx, func(c Conn) error {
		var writes []TxnWrite
		err := s.query(ctx, c, `SELECT seq, rev, COALESCE(`+txnToken+`, 0) FROM {txn} t {by_pk} WHERE seq IN ? {for_update} {skip_locked}`, []any{seqs}, func(rows Rows) error {
			var seq, rev, token int64
			if err := rows.Scan(&seq, &rev, &token); err != nil {
				return err
			}
			if w := write(seq); w.Rev == rev && slices.Contains([]int64{0, token}, w.Token) {
				writes = append(writes, w)
			}
			return nil
		})
		done = done[:0]
		for i := 0; i < len(writes) && err == nil; i++ {
			done = append(done, writes[i].Seq)
			_, err = s.updateTxn(ctx, c, writes[i])
		}
		if err != nil {
			return err
		}
		return s.logTxns(ctx, c, writes)
	})
	return done, err
}
