package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/surety-tx/surety/transport"
)

// Received is a message from a broker that a subscriber has to keep for later.
type Received struct {
	Message transport.Message
	// Garbled says that its id is missing or not to be trusted.
	Garbled bool
	// State is Queued, Retry or Dead; a Retry is due after Wait.
	State    State
	Wait     time.Duration
	Attempts int
	Error    string
	// Ungate lets a dead letter's key go on.
	Ungate bool
}

// Gate is the form in which a received message's key holds others back.
func Gate(key string) string { return Label(key, MaxKey) }

// ParkReceived stores messages, in order, for the lease holder of a subscriber's
// lane to retry. A message that is already parked there is not stored again.
//
// Any consumer may call it, lease or none. So each row gets a due time of its
// own: it cannot count on being woken by a row that may be leaving just now.
func (s *Store) ParkReceived(ctx context.Context, lane, route string, messages []Received) error {
	return s.tx(ctx, func(c Conn) error {
		// The counter's lock also lets one parking at a time look for its twins.
		if _, err := s.exec(ctx, c, `UPDATE {meta} SET parked_seq = parked_seq + ?`, len(messages)); err != nil {
			return err
		}
		var last int64
		if _, err := s.queryRow(ctx, c, `SELECT parked_seq FROM {meta}`, nil, &last); err != nil {
			return err
		}
		for i := range messages {
			if err := s.parkReceived(ctx, c, lane, route, last-int64(len(messages)-1-i), &messages[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Store) parkReceived(ctx context.Context, c Conn, lane, route string, seq int64, r *Received) error {
	m := &r.Message
	id, source := Label(m.ID, MaxName), Label(m.Source, MaxName)
	if id == "" {
		id = uuid.NewString() // for operators to call it by
	}
	if !r.Garbled {
		twins, err := s.twins(ctx, c, lane, route, source, id)
		if err != nil || len(twins) > 0 {
			return err
		}
	}
	sealed, err := sealEnvelope(m, r.Garbled)
	if err != nil {
		return err
	}
	var dataRef []byte
	if m.Blob != nil {
		if dataRef, err = json.Marshal(m.Blob); err != nil {
			return err
		}
	}
	key := Gate(m.Key)
	part, gate := s.PartOf(key), orNull(key)
	if key == "" {
		part = s.PartOf(id)
	}
	if r.Ungate {
		gate = nil
	}
	var wait, failed any
	if r.State != Dead {
		wait = r.Wait.Microseconds()
	}
	if r.Error != "" {
		failed = 0
	}
	_, err = s.exec(ctx, c, `
		INSERT INTO {parked} (enqueued_at, ready_at, due_at, failed_at, seq, lane, part, route, state, gate, attempts, error,
			id, source, topic, ordering_key, type, correlation_id, dataref, envelope, payload_bytes)
		VALUES ({now}, {now}, {now} + ?, {now} + ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		wait, failed, seq, lane, part, route, string(r.State), gate, r.Attempts, orNull(Clip(r.Error, MaxError)),
		id, source, Label(m.Topic, MaxName), orNull(key), orNull(Label(m.Type, MaxName)), orNull(Label(m.CorrelationID, MaxName)),
		orNull(Clip(string(dataRef), MaxHeaders)), sealed, m.Payload)
	if err != nil || r.Error == "" {
		return err
	}
	return s.recordFailures(ctx, c, []int64{seq})
}

// twins finds a message's parked copies. The id's index does the work, and the
// rest is compared here so that no planner prefers another. A garbled copy is no
// twin, since its id may be another message's.
func (s *Store) twins(ctx context.Context, c Conn, lane, route, source, id string) ([]int64, error) {
	var seqs []int64
	err := s.query(ctx, c, `SELECT seq, lane, route, COALESCE(source, ''), state, envelope FROM {parked} WHERE id = ?`, []any{Replan{}, id}, func(rows Rows) error {
		var seq int64
		var itsLane, itsRoute, itsSource, state string
		var sealed []byte
		if err := rows.Scan(&seq, &itsLane, &itsRoute, &itsSource, &state, &sealed); err != nil {
			return err
		}
		if itsLane == lane && itsRoute == route && itsSource == source && State(state) != Discarded && !garbled(sealed) {
			seqs = append(seqs, seq)
		}
		return nil
	})
	return seqs, err
}

// Expedite ends the wait of a copy that was parked while its handler ran. If
// that handled it, the lease holder has only to remove it.
func (s *Store) Expedite(ctx context.Context, lane, route string, m *transport.Message, handled bool) error {
	state := Retry
	if handled {
		state = Discarded
	}
	return s.tx(ctx, func(c Conn) error {
		seqs, err := s.twins(ctx, c, lane, route, Label(m.Source, MaxName), Label(m.ID, MaxName))
		if err == nil && len(seqs) > 0 {
			_, err = s.exec(ctx, c, `UPDATE {parked} {by_pk} SET state = ?, due_at = {now} WHERE seq IN ? AND state = 'retry' AND failed_at IS NULL`,
				Replan{}, string(state), seqs)
		}
		return err
	})
}
