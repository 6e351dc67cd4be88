package lease

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/surety-tx/surety/internal/sqlstore"
)

// Member is a running engine. Its leases last for as long as it does: until it
// leaves, or another member sees that it has stopped renewing and expels it.
type Member struct {
	ID string
	// Lanes and Info are JSON: what it can work on, and how it is doing.
	Lanes, Info string
	// TTL is how long it may go without renewing.
	TTL time.Duration
	// Beats grows with each renewal.
	Beats int64
	// Left is how much of the TTL remains by the database's clock. It is wrong
	// if that clock has jumped since the last renewal.
	Left time.Duration
}

// An expelled member keeps its row while a lease names it, which tells the next
// holder that it did not stop cleanly.
const expelled = `expires_at = 0`

// Join records a new member, and forgets those that were expelled.
func Join(ctx context.Context, s *sqlstore.Store, m Member) error {
	return s.InTx(ctx, func(c sqlstore.Conn) error {
		gone, err := sqlstore.Column[string](ctx, s, c, `SELECT id FROM {members} WHERE `+expelled+`
			AND id NOT IN (SELECT owner FROM {leases} WHERE owner IS NOT NULL) LIMIT 100 {for_update} {skip_locked}`)
		if err == nil && len(gone) > 0 {
			_, err = s.Exec(ctx, c, s.Dialect.DeleteFrom("{members}", "expires_at", `id IN ?`), gone)
		}
		if err == nil {
			err = forgetStamps(ctx, s, c)
		}
		if err != nil {
			return err
		}
		_, err = s.Exec(ctx, c, `INSERT INTO {members} (id, ttl, expires_at, lanes, info) VALUES (?1, ?2, {real_now} + ?2, ?3, ?4)`,
			m.ID, m.TTL.Microseconds(), m.Lanes, m.Info)
		return err
	})
}

// Renew extends a membership, and sets its beats to m's. confirmed is the beats
// of the last renewal that succeeded. It returns [ErrFenced] if the member was
// expelled, or if the database has lost that renewal: it has then gone back in
// time, and nothing that was read from it before can be relied on.
func Renew(ctx context.Context, r *sqlstore.Renewer, m Member, confirmed int64) error {
	return r.Use(ctx, func(c sqlstore.Conn) error {
		n, err := r.Store.Exec(ctx, c, `UPDATE {members} SET expires_at = {real_now} + ttl, info = ?1, beats = ?2
			WHERE id = ?3 AND beats >= ?4 AND beats < ?2 AND NOT `+expelled, m.Info, m.Beats, m.ID, confirmed)
		if err == nil && n == 0 {
			return sqlstore.ErrFenced
		}
		return err
	})
}

// Leave ends a membership, and so frees its leases.
func Leave(ctx context.Context, s *sqlstore.Store, id string) error {
	_, err := s.Exec(ctx, nil, `DELETE FROM {members} WHERE id = ?`, id)
	return err
}

// expel ends the membership of another, unless it has renewed since m was read.
func expel(ctx context.Context, s *sqlstore.Store, m Member) (done bool, err error) {
	n, err := s.Exec(ctx, nil, `UPDATE {members} SET `+expelled+` WHERE id = ? AND beats = ?`, m.ID, m.Beats)
	return n > 0, err
}

// allMembers returns the members that have not been expelled, in order of id,
// and the database's time.
func allMembers(ctx context.Context, s *sqlstore.Store) (members []Member, now int64, err error) {
	err = s.Query(ctx, nil, `SELECT id, lanes, info, ttl, beats, expires_at, {real_now} FROM {members} WHERE NOT `+expelled+` ORDER BY id`, nil, func(rows sqlstore.Rows) error {
		var m Member
		var ttl, expires int64
		err := rows.Scan(&m.ID, &m.Lanes, &m.Info, &ttl, &m.Beats, &expires, &now)
		m.TTL, m.Left = sqlstore.Duration(ttl), sqlstore.Duration(expires-now)
		members = append(members, m)
		return err
	})
	return members, now, err
}

// Members returns those of [Store.AllMembers] that look alive at a glance: their
// last renewal is neither too old, nor dated in the future.
func Members(ctx context.Context, s *sqlstore.Store) (alive []Member, now int64, err error) {
	all, now, err := allMembers(ctx, s)
	for _, m := range all {
		if m.Left > 0 && m.Left < m.TTL+ClockJump {
			alive = append(alive, m)
		}
	}
	return alive, now, err
}

// Attended returns the lanes that a live process works on.
func Attended(ctx context.Context, s *sqlstore.Store) (map[string]bool, error) {
	members, _, err := Members(ctx, s)
	attended := map[string]bool{}
	for _, m := range members {
		var lanes map[string]string
		err = cmp.Or(err, json.Unmarshal([]byte(m.Lanes), &lanes))
		for lane := range lanes {
			attended[lane] = true
		}
	}
	return attended, err
}
