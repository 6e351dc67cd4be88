package lease

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/surety-tx/surety/internal/sqlstore"
)

// Fence proves that a set of leases is still held. A lease gets a random token
// at every change of hands, so an unchanged sum means unchanged leases. A count
// would not do: a database that lost its last commits would repeat it.
type Fence struct {
	Lane     string
	Parts    sqlstore.Parts
	TokenSum int64
	// stamp may be nil.
	stamp *stamp
}

// maxToken leaves room to add up all partitions' tokens.
const maxToken = 1 << 56

// Gain is the leases that a member has won.
type Gain struct {
	Parts sqlstore.Parts
	Token int64
	// Orphaned are those whose last holder was expelled.
	Orphaned sqlstore.Parts
}

// Acquire takes those of the wanted partitions that no other member holds.
func Acquire(ctx context.Context, s *sqlstore.Store, lane, member string, wanted sqlstore.Parts) (Gain, error) {
	free, orphaned, err := freeLeases(ctx, s, lane, member, wanted)
	if err != nil || len(free) == 0 {
		return Gain{}, err
	}
	gain := Gain{Token: 1 + rand.Int64N(maxToken)}
	err = s.InTx(ctx, func(c sqlstore.Conn) error {
		// Skip a lease that is locked: its last holder is still finishing a write.
		won, err := sqlstore.Column[int64](ctx, s, c, `SELECT part FROM {leases} WHERE lane = ? AND `+leaseVersion+` IN ? {for_update} {skip_locked}`, lane, free)
		if err != nil {
			return err
		}
		gain.Parts = 0
		for _, part := range won {
			gain.Parts |= sqlstore.Part(int(part))
		}
		_, err = s.Exec(ctx, c, `UPDATE {leases} {by_pk} SET owner = ?, token = ? WHERE lane = ? AND part IN ?`, member, gain.Token, lane, won)
		return err
	})
	if err != nil {
		return Gain{}, err
	}
	gain.Orphaned = orphaned & gain.Parts
	return gain, nil
}

// leaseVersion packs a partition and its token, to compare both in one list.
const leaseVersion = `(token * 32 + part)`

func freeLeases(ctx context.Context, s *sqlstore.Store, lane, member string, wanted sqlstore.Parts) (free []int64, orphaned sqlstore.Parts, err error) {
	missing := wanted
	err = s.Query(ctx, nil, `
		SELECT part, token, m.id IS NOT NULL, COALESCE(`+expelled+`, FALSE)
		FROM {leases} LEFT JOIN {members} m ON m.id = owner AND m.id <> ? WHERE lane = ?`, []any{member, lane}, func(rows sqlstore.Rows) error {
		var part int
		var token int64
		var held, holderExpelled bool
		err := rows.Scan(&part, &token, &held, &holderExpelled)
		missing &^= sqlstore.Part(part)
		if wanted.Has(part) && (!held || holderExpelled) {
			free = append(free, token*32+int64(part))
		}
		if holderExpelled {
			orphaned |= sqlstore.Part(part)
		}
		return err
	})
	if err != nil || missing == 0 {
		return free, orphaned, err
	}
	var values []string
	for part := range missing.All() {
		values, free = append(values, fmt.Sprintf("(?1, %d, 0)", part)), append(free, int64(part))
	}
	_, err = s.Exec(ctx, nil, `{insert_new} {leases} (lane, part, token) VALUES `+strings.Join(values, ", ")+` {if_new}`, lane)
	return free, orphaned, err
}

// owned calls each for every lease that names the member as its owner.
func owned(ctx context.Context, s *sqlstore.Store, member string, each func(lane string, part int, token int64)) error {
	return s.Query(ctx, nil, `SELECT lane, part, token FROM {leases} WHERE owner = ?`, []any{member}, func(rows sqlstore.Rows) error {
		var lane string
		var part int
		var token int64
		err := rows.Scan(&lane, &part, &token)
		if err == nil {
			each(lane, part, token)
		}
		return err
	})
}

// release gives up the partitions that still have the given tokens.
func release(ctx context.Context, s *sqlstore.Store, lane string, tokens map[int]int64) error {
	var parts, versions []int64
	for part, token := range tokens {
		parts, versions = append(parts, int64(part)), append(versions, token*32+int64(part))
	}
	return s.InTx(ctx, func(c sqlstore.Conn) error {
		_, err := s.Exec(ctx, c, `UPDATE {leases} {by_pk} SET owner = NULL, token = token + 1 WHERE lane = ? AND part IN ? AND `+leaseVersion+` IN ?`, lane, parts, versions)
		return err
	})
}

// Fenced runs fn in a transaction during which the leases cannot change hands.
func Fenced(ctx context.Context, s *sqlstore.Store, fence Fence, fn func(sqlstore.Conn) error) error {
	err := s.InTx(ctx, func(c sqlstore.Conn) error {
		if err := holdFence(ctx, s, c, fence); err != nil {
			return err
		}
		if err := fence.stamp.write(ctx, s, c); err != nil {
			return err
		}
		return fn(c)
	})
	if err == nil {
		fence.stamp.confirm()
	}
	return err
}

// holdFence checks the leases, and keeps them from changing hands until the
// transaction ends.
func holdFence(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, fence Fence) error {
	var parts []int64
	for part := range fence.Parts.All() {
		parts = append(parts, int64(part))
	}
	tokens, err := sqlstore.Column[int64](ctx, s, c, `SELECT token FROM {leases} {by_pk} WHERE lane = ? AND part IN ? {for_share}`, fence.Lane, parts)
	var sum int64
	for _, token := range tokens {
		sum += token
	}
	if err == nil && sum != fence.TokenSum {
		return sqlstore.ErrFenced
	}
	return err
}

// FenceHolds is the fence as a condition, for a write of one statement. It
// takes no lock; lane and sum are the placeholders of the fence's fields.
func FenceHolds(s *sqlstore.Store, fence Fence, lane, sum string) string {
	return `(SELECT SUM(token) FROM {leases} WHERE lane = ` + lane + ` AND ` + s.InParts("part", fence.Parts) + `) = ` + sum
}
