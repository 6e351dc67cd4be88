package pglog

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

// notes is [dblog.Position.Notes].
type notes struct {
	// Absent are the places that the log left out when the feed began.
	Absent []int `json:",omitempty"`
}

// place is a column's place in its table. A column keeps it whatever it is called, a
// dropped one leaves it empty, and a new one comes last.
type place struct {
	name string
	kind uint32
	// absent says that the log leaves it out.
	absent bool
}

func (l *Log) places(ctx context.Context, t dblog.Table) (all []place, err error) {
	rows, err := l.pool.QueryContext(ctx, `
		SELECT attname::text, atttypid::bigint, attisdropped OR COALESCE(
			NOT to_jsonb(attnum) <@ NULLIF(to_jsonb(r) -> 'prattrs', 'null'), attgenerated <> '' AND to_jsonb(p) ->> 'pubgencols' IS DISTINCT FROM 's')
		FROM pg_attribute JOIN pg_publication_rel r ON r.prrelid = attrelid JOIN pg_publication p ON p.oid = r.prpubid
		WHERE attrelid = to_regclass($1) AND attnum > 0 AND p.pubname = $2 ORDER BY attnum`, quoted(t), publication(t))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var p place
		if err := rows.Scan(&p.name, &p.kind, &p.absent); err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, rows.Err()
}

// notesNow are those of a feed that begins after this call.
func (l *Log) notesNow(ctx context.Context, t dblog.Table) (json.RawMessage, error) {
	places, err := l.places(ctx, t)
	if err != nil {
		return nil, err
	}
	var n notes
	for i, p := range places {
		if p.absent {
			n.Absent = append(n.Absent, i)
		}
	}
	return json.Marshal(n)
}

// renamedFrom finds a column of today's table among those of an older row, which has another
// name for it. It returns -1 unless that is certain.
func (r *reader) renamedFrom(ctx context.Context, m *pglogrepl.RelationMessage, name string) (int, error) {
	if m.Namespace != r.table.Schema || m.RelationName != r.table.Name {
		return -1, nil
	}
	var begun notes
	if err := json.Unmarshal(r.from.Notes, &begun); err != nil {
		return -1, err
	}
	today, err := r.log.places(ctx, r.table)
	if err != nil {
		return -1, err
	}
	at := 0
	for i, p := range today {
		switch {
		case p.absent != slices.Contains(begun.Absent, i): // the row may be from before or after that change
			return -1, nil
		case p.absent:
		case p.name != name:
			at++
		case at < len(m.Columns) && m.Columns[at].DataType == p.kind:
			return at, nil
		default:
			return -1, nil
		}
	}
	return -1, nil
}
