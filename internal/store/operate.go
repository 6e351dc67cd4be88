package store

import (
	"context"
	"encoding/json"
)

// Note says who asked for an action, and why. It is the detail of the action's
// event in the history.
type Note struct {
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

func (n Note) encode() string {
	text, _ := json.Marshal(Note{By: Clip(n.By, MaxName), Reason: Clip(n.Reason, 1000)}) // strings always encode
	return string(text)
}

// Effect is what an action did.
type Effect struct {
	Changed int
	// Uncertain counts the withdrawn messages that a relay may be sending, or
	// may have sent without hearing back.
	Uncertain int
}

const eventColumns = `{history} (at, event, detail, attempts, lane, route, seq, `

// RetryDead gives dead letters new attempts. They hold their keys again.
func (s *Store) RetryDead(ctx context.Context, seqs []int64, note Note) (effect Effect, err error) {
	err = s.tx(ctx, func(c Conn) error {
		dead, err := column[int64](ctx, s, c, `SELECT seq FROM {parked} {by_pk} WHERE seq IN ? AND state = 'dead' ORDER BY seq {for_update}`, Replan{}, seqs)
		if effect.Changed = len(dead); err != nil || len(dead) == 0 {
			return err
		}
		if err := s.recordParked(ctx, c, dead, "retried", note, attributes); err != nil {
			return err
		}
		_, err = s.exec(ctx, c, `UPDATE {parked} {by_pk} SET state = 'retry', attempts = 0, due_at = {now}, failed_at = NULL, gate = ordering_key WHERE seq IN ?`, Replan{}, dead)
		return err
	})
	return effect, err
}

// DiscardDead asks the lease holder to remove dead letters.
func (s *Store) DiscardDead(ctx context.Context, seqs []int64, note Note) (effect Effect, err error) {
	err = s.tx(ctx, func(c Conn) error {
		effect, err = s.withdrawParked(ctx, c, Discarded, note, `{by_pk} WHERE seq IN ? AND state = 'dead'`, seqs)
		return err
	})
	return Effect{Changed: effect.Changed}, err
}

// Cancel withdraws messages, from the outbox first and then from the parked
// table, which is the way that they move.
func (s *Store) Cancel(ctx context.Context, seqs []int64, note Note) (effect Effect, err error) {
	err = s.tx(ctx, func(c Conn) error {
		effect, err = s.cancel(ctx, c, seqs, note, `{by_pk} WHERE seq IN ? AND state <> 'discarded'`, seqs)
		return err
	})
	return effect, err
}

// CancelID withdraws the outbound messages with an id, in the caller's transaction.
func (s *Store) CancelID(ctx context.Context, c Conn, id string) (effect Effect, err error) {
	if !IsText(id) {
		return effect, s.invalid
	}
	if err := s.PrepareUserTx(ctx, c); err != nil {
		return effect, err
	}
	// A delayed row that falls due moves the other way, so a miss is looked at again.
	for try := 0; try < 2 && effect.Changed == 0 && err == nil; try++ {
		// This scan takes no lock, since it would wait for every other writer.
		var seqs []int64
		if seqs, err = column[int64](ctx, s, c, `SELECT seq FROM {outbox} WHERE {row_id} = ?`, Replan{}, id); err == nil {
			effect, err = s.cancel(ctx, c, seqs, Note{}, s.useIndex("surety_parked_id")+` WHERE id = ? AND COALESCE(lane, '') = 'outbox' AND state <> 'discarded'`, id)
		}
	}
	return effect, err
}

func (s *Store) cancel(ctx context.Context, c Conn, seqs []int64, note Note, parked string, arg any) (Effect, error) {
	var uncertain, changed int
	err := s.inChunks(seqs, func(seqs []int64) error {
		held, due, err := s.lockRows(ctx, c, `SELECT seq, `+notDue+` FROM {outbox} {by_pk} WHERE seq IN ?`, seqs)
		if changed, uncertain = changed+len(held), uncertain+due; err != nil || len(held) == 0 {
			return err
		}
		return s.move(ctx, c, move{
			from: "{outbox}", where: `seq IN ?1`, orderBy: `ORDER BY seq`, args: []any{Replan{}, held, note.encode()},
			into: eventColumns + messageColumns + `)`, values: `{now}, 'cancelled', ?2, 0, 'outbox', '', seq, ` + outboxMessage,
		})
	})
	if err != nil {
		return Effect{}, err
	}
	effect, err := s.withdrawParked(ctx, c, Cancelled, note, parked, arg)
	return Effect{Changed: effect.Changed + changed, Uncertain: effect.Uncertain + uncertain}, err
}

// withdrawParked leaves the gate alone: the lease holder removes the row, and in
// the same transaction wakes the one behind it.
func (s *Store) withdrawParked(ctx context.Context, c Conn, event State, note Note, where string, arg any) (Effect, error) {
	held, due, err := s.lockRows(ctx, c, `SELECT seq, state = 'delayed' FROM {parked} `+where, arg)
	if err != nil {
		return Effect{}, err
	}
	return Effect{Changed: len(held), Uncertain: due}, s.inChunks(held, func(seqs []int64) error {
		if err := s.recordParked(ctx, c, seqs, string(event), note, `envelope, `+messageColumns); err != nil {
			return err
		}
		_, err := s.exec(ctx, c, `UPDATE {parked} {by_pk} SET state = 'discarded', due_at = {now} WHERE seq IN ?`, Replan{}, seqs)
		return err
	})
}

// lockRows locks what a query for seq and "is delayed" finds, and counts the
// rows that are not delayed.
func (s *Store) lockRows(ctx context.Context, c Conn, template string, arg any) (seqs []int64, due int, err error) {
	err = s.query(ctx, c, template+` {for_update}`, []any{Replan{}, arg}, func(rows Rows) error {
		var seq int64
		var delayed bool
		err := rows.Scan(&seq, &delayed)
		if seqs = append(seqs, seq); !delayed {
			due++
		}
		return err
	})
	return seqs, due, err
}

func (s *Store) recordParked(ctx context.Context, c Conn, seqs []int64, event string, note Note, columns string) error {
	_, err := s.exec(ctx, c, `INSERT INTO `+eventColumns+columns+`) SELECT {now}, ?, ?, attempts, lane, route, seq, `+columns+`
		FROM {parked} {by_pk} WHERE seq IN ? ORDER BY seq`, Replan{}, event, note.encode(), seqs)
	return err
}

// Replay copies outbound messages from the history to the outbox's end, in the
// order in which they were first there.
func (s *Store) Replay(ctx context.Context, positions []int64, note Note) (effect Effect, err error) {
	const from = ` FROM {history} {by_pk} WHERE pos IN ? AND lane = 'outbox' AND (payload IS NULL) <> (payload_bytes IS NULL) ORDER BY seq`
	err = s.tx(ctx, func(c Conn) error {
		n, err := s.exec(ctx, c, `INSERT INTO {outbox} (ready_at, `+messageColumns+`) SELECT {now}, `+messageColumns+from, Replan{}, positions)
		if effect.Changed = int(n); err != nil {
			return err
		}
		_, err = s.exec(ctx, c, `INSERT INTO `+eventColumns+attributes+`) SELECT {now}, 'replayed', ?, 0, lane, route, seq, `+attributes+from, Replan{}, note.encode(), positions)
		return err
	})
	return effect, err
}

// SetPaused pauses or resumes a route, and reports whether that changed it.
func (s *Store) SetPaused(ctx context.Context, route string, paused bool, note Note) (changed bool, err error) {
	statement, event := `DELETE FROM {pauses} WHERE route = ?`, "resumed"
	if paused {
		statement, event = `{insert_new} {pauses} (route, paused_at) VALUES (?, {now}) {if_new}`, "paused"
	}
	err = s.tx(ctx, func(c Conn) error {
		n, err := s.exec(ctx, c, statement, route)
		if changed = n > 0; err != nil || !changed {
			return err
		}
		// With the route's name for its id, the event is in that name's timeline.
		_, err = s.exec(ctx, c, `INSERT INTO `+eventColumns+`enqueued_at, id, topic) VALUES ({now}, ?1, ?2, 0, 'outbox', ?3, 0, {now}, ?3, '')`, event, note.encode(), route)
		return err
	})
	return changed && err == nil, err
}
