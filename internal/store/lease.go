package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrFenced means that a write was refused because its lease has passed on.
var ErrFenced = errors.New("the lease has passed to another process")

// Member is a running engine. Its leases last for as long as it does.
type Member struct {
	ID string
	// Lanes and Info are JSON: what it can work on, and how it is doing.
	Lanes, Info string
}

// Fence proves that a set of leases is still held. A token only grows, and
// grows at every change of hands, so an unchanged sum means unchanged leases.
type Fence struct {
	Lane     string
	Parts    Parts
	TokenSum int64
}

// Join records a new member, and forgets those that are long gone.
func (s *Store) Join(ctx context.Context, m Member, ttl time.Duration) error {
	return s.tx(ctx, func(c Conn) error {
		gone, err := column[string](ctx, s, c, `SELECT id FROM {members} WHERE expires_at < {real_now} - ? LIMIT 100 {for_update} {skip_locked}`, time.Hour.Microseconds())
		if err == nil && len(gone) > 0 {
			_, err = s.exec(ctx, c, s.dialect.DeleteFrom("{members}", "expires_at", `id IN ?`), gone)
		}
		if err != nil {
			return err
		}
		_, err = s.exec(ctx, c, `INSERT INTO {members} (id, expires_at, lanes, info) VALUES (?, {real_now} + ?, ?, ?)`, m.ID, ttl.Microseconds(), m.Lanes, m.Info)
		return err
	})
}

// Leave ends a membership, and so frees its leases.
func (s *Store) Leave(ctx context.Context, id string) error {
	_, err := s.exec(ctx, nil, `DELETE FROM {members} WHERE id = ?`, id)
	return err
}

// Members returns the live members in order of id, and the database's time.
func (s *Store) Members(ctx context.Context) (members []Member, now int64, err error) {
	err = s.query(ctx, nil, `SELECT id, lanes, info, {real_now} FROM {members} WHERE expires_at > {real_now} ORDER BY id`, nil, func(rows Rows) error {
		var m Member
		err := rows.Scan(&m.ID, &m.Lanes, &m.Info, &now)
		members = append(members, m)
		return err
	})
	return members, now, err
}

// Renewer renews a membership on a connection of its own, so that it never
// waits for the pool.
type Renewer struct {
	store   *Store
	session Session
}

// NewRenewer returns a renewer, for one goroutine to use and close.
func (s *Store) NewRenewer() *Renewer { return &Renewer{store: s} }

// Renew extends a membership. One that has expired stays so: it is [ErrFenced].
func (r *Renewer) Renew(ctx context.Context, id, info string, ttl time.Duration) error {
	s := r.store
	// A pool of one or two has no connection to spare, and a single writer
	// waits for the write lock whatever we do.
	if size := s.pool.MaxConns(); r.session == nil && !s.dialect.SingleWriter && (size == 0 || size > 2) {
		session, err := s.pool.Session(ctx)
		if err != nil {
			return err
		}
		r.session = session
	}
	// beats changes the row for certain, so that MySQL counts it.
	n, err := s.exec(ctx, r.session, `UPDATE {members} SET expires_at = {real_now} + ?, info = ?, beats = beats + 1 WHERE id = ? AND expires_at > {real_now}`,
		ttl.Microseconds(), info, id)
	if err != nil && r.session != nil {
		r.session.Discard()
		r.session = nil
	}
	if err == nil && n == 0 {
		return ErrFenced
	}
	return err
}

// Close gives the connection back.
func (r *Renewer) Close() {
	if r.session != nil {
		r.session.Release()
	}
}

// Acquire takes those of the wanted partitions that no other live member holds,
// and returns their new tokens.
func (s *Store) Acquire(ctx context.Context, lane, member string, wanted Parts) (map[int]int64, error) {
	free, err := s.freeLeases(ctx, lane, member, wanted)
	if err != nil || len(free) == 0 {
		return nil, err
	}
	var tokens map[int]int64
	err = s.tx(ctx, func(c Conn) error {
		// A lease that is locked is in its last holder's hands for a moment yet.
		won, err := column[int64](ctx, s, c, `SELECT `+leaseVersion+` FROM {leases} WHERE lane = ? AND `+leaseVersion+` IN ? {for_update} {skip_locked}`, lane, free)
		if err != nil {
			return err
		}
		tokens = make(map[int]int64, len(won))
		parts := make([]int64, len(won))
		for i, version := range won {
			parts[i], tokens[int(version%32)] = version%32, version/32+1
		}
		_, err = s.exec(ctx, c, `UPDATE {leases} {by_pk} SET owner = ?, token = token + 1 WHERE lane = ? AND part IN ?`, member, lane, parts)
		return err
	})
	if err != nil {
		return nil, err
	}
	return tokens, nil
}

// leaseVersion packs a partition and its token, to compare both in one list.
const leaseVersion = `(token * 32 + part)`

func (s *Store) freeLeases(ctx context.Context, lane, member string, wanted Parts) ([]int64, error) {
	var free []int64
	missing := wanted
	err := s.query(ctx, nil, `
		SELECT part, token, (SELECT COUNT(*) FROM {members} m WHERE m.id = owner AND m.id <> ? AND m.expires_at > {real_now})
		FROM {leases} WHERE lane = ?`, []any{member, lane}, func(rows Rows) error {
		var part, token, holders int64
		err := rows.Scan(&part, &token, &holders)
		if missing &^= Part(int(part)); holders == 0 && wanted.Has(int(part)) {
			free = append(free, token*32+part)
		}
		return err
	})
	if err != nil || missing == 0 {
		return free, err
	}
	var values []string
	for part := range missing.All() {
		values, free = append(values, fmt.Sprintf("(?1, %d, 0)", part)), append(free, int64(part))
	}
	_, err = s.exec(ctx, nil, `{insert_new} {leases} (lane, part, token) VALUES `+strings.Join(values, ", ")+` {if_new}`, lane)
	return free, err
}

// Release gives up the partitions that still have the given tokens.
func (s *Store) Release(ctx context.Context, lane string, tokens map[int]int64) error {
	var parts, versions []int64
	for part, token := range tokens {
		parts, versions = append(parts, int64(part)), append(versions, token*32+int64(part))
	}
	return s.tx(ctx, func(c Conn) error {
		_, err := s.exec(ctx, c, `UPDATE {leases} {by_pk} SET owner = NULL, token = token + 1 WHERE lane = ? AND part IN ? AND `+leaseVersion+` IN ?`, lane, parts, versions)
		return err
	})
}

// fenced runs fn in a transaction during which the leases cannot change hands.
func (s *Store) fenced(ctx context.Context, fence Fence, fn func(Conn) error) error {
	return s.tx(ctx, func(c Conn) error {
		if err := s.HoldFence(ctx, c, fence); err != nil {
			return err
		}
		return fn(c)
	})
}

// HoldFence checks the leases, and keeps them from changing hands until the
// transaction ends.
func (s *Store) HoldFence(ctx context.Context, c Conn, fence Fence) error {
	var parts []int64
	for part := range fence.Parts.All() {
		parts = append(parts, int64(part))
	}
	tokens, err := column[int64](ctx, s, c, `SELECT token FROM {leases} {by_pk} WHERE lane = ? AND part IN ? {for_share}`, fence.Lane, parts)
	var sum int64
	for _, token := range tokens {
		sum += token
	}
	if err == nil && sum != fence.TokenSum {
		return ErrFenced
	}
	return err
}

// fenceHolds is the fence as a condition, for a write of one statement. It
// takes no lock; lane and sum are the placeholders of the fence's fields.
func (s *Store) fenceHolds(fence Fence, lane, sum string) string {
	return `(SELECT SUM(token) FROM {leases} WHERE lane = ` + lane + ` AND ` + s.inParts("part", fence.Parts) + `) = ` + sum
}
