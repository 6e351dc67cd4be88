package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// XADialect is a database's two-phase commit. An XID is made by Surety, of
// letters, digits and hyphens, and goes into the statements as it is.
type XADialect struct {
	// Begin turns a transaction that a driver has just begun into a branch, which
	// the server is to let go of if it is idle for longer than idle.
	Begin func(xid string, idle time.Duration) []string
	// Prepare and Abort end the branch's work. The driver's transaction can be
	// rolled back afterwards, to no effect.
	Prepare, Abort func(xid string) []string
	// Commit and Rollback come before the quoted XID of a prepared branch.
	Commit, Rollback string
	// Pinned means that a prepared branch may stay with its session, and that no
	// other can end it until that one closes.
	Pinned bool

	// Check refuses a server or an account that is not set up for it.
	Check func(ctx context.Context, c Conn) error
	// Prepared is a query for the prepared branches, whose rows ScanXID reads. An
	// XID of a form that Surety never makes may be read as "".
	Prepared string
	ScanXID  func(Rows) (string, error)
	// IsNotFound recognises a branch that is not there for this session to end.
	IsNotFound func(error) bool
}

// ErrBranchHeld means that a prepared branch belongs to another session for now.
var ErrBranchHeld = errors.New("another connection still holds the branch")

// A branch writes a barrier row, its receipt. Once the branch is no longer
// prepared, the receipt alone tells whether it committed.
const receiptName = "surety xa"

func receipt(xid string) Barrier {
	return Barrier{Subscriber: receiptName, Source: receiptName, ID: xid}
}

// HasXA reports whether the database has two-phase commit.
func (s *Store) HasXA() bool { return s.dialect.XA != nil }

// CheckXA refuses a database whose branches could not be prepared or recovered.
func (s *Store) CheckXA(ctx context.Context) error {
	if err := s.withPool(ctx, func(c Conn) error { return s.dialect.XA.Check(ctx, c) }); err != nil {
		return err
	}
	_, err := s.Check(ctx)
	return err
}

// BeginBranch makes a branch of the transaction that a driver has begun on c.
func (s *Store) BeginBranch(ctx context.Context, c Conn, xid string, idle time.Duration) error {
	if err := s.execAll(ctx, c, s.dialect.XA.Begin(xid, idle)); err != nil {
		return err
	}
	_, err := s.Claim(ctx, c, receipt(xid), receiptName)
	return err
}

// PrepareBranch prepares it. If it is pinned, c is to be kept for [Store.EndPinnedBranch].
func (s *Store) PrepareBranch(ctx context.Context, c Conn, xid string) (pinned bool, err error) {
	return s.dialect.XA.Pinned, s.execAll(ctx, c, s.dialect.XA.Prepare(xid))
}

// AbortBranch rolls back a branch that is not prepared.
func (s *Store) AbortBranch(ctx context.Context, c Conn, xid string) error {
	return s.execAll(ctx, c, slices.Concat(s.dialect.XA.Abort(xid), s.dialect.AfterTx))
}

// EndPinnedBranch commits or rolls back a branch on the session that prepared it.
func (s *Store) EndPinnedBranch(ctx context.Context, c Conn, xid string, commit bool) error {
	return s.execAll(ctx, c, append([]string{s.endBranch(xid, commit)}, s.dialect.AfterTx...))
}

func (s *Store) endBranch(xid string, commit bool) string {
	if commit {
		return s.dialect.XA.Commit + " '" + xid + "'"
	}
	return s.dialect.XA.Rollback + " '" + xid + "'"
}

// EndBranch commits or rolls back a branch from any session. It reports what
// became of the branch, which someone else may have ended the other way.
func (s *Store) EndBranch(ctx context.Context, xid string, commit bool) (committed bool, err error) {
	_, err = s.exec(ctx, nil, s.endBranch(xid, commit))
	switch {
	case err == nil && !s.dialect.XA.Pinned:
		return commit, nil
	case err == nil:
		// Its session may have been closing just then, so check all the same.
	case !s.dialect.XA.IsNotFound(err):
		return false, err
	default:
		// "Unknown XID" is also the answer while another session holds it.
		if held, err := s.PreparedBranches(ctx, xid); err != nil {
			return false, err
		} else if slices.Contains(held, xid) {
			return false, fmt.Errorf("%w %s", ErrBranchHeld, xid)
		}
	}
	err = s.withPool(ctx, func(c Conn) error {
		_, committed, err = s.Mark(ctx, c, receipt(xid))
		return err
	})
	return committed, err
}

// PreparedBranches lists the XIDs that begin with prefix. On MySQL they are
// those of the whole server.
func (s *Store) PreparedBranches(ctx context.Context, prefix string) (xids []string, err error) {
	err = s.query(ctx, nil, s.dialect.XA.Prepared, nil, func(rows Rows) error {
		xid, err := s.dialect.XA.ScanXID(rows)
		if strings.HasPrefix(xid, prefix) {
			xids = append(xids, xid)
		}
		return err
	})
	return xids, err
}

// BranchReceipt is what a branch that committed leaves behind.
type BranchReceipt struct {
	XID string
	Age time.Duration
}

// BranchReceipts lists, in order, those whose XID begins with prefix and follows after.
func (s *Store) BranchReceipts(ctx context.Context, prefix, after string, limit int) (receipts []BranchReceipt, err error) {
	err = s.query(ctx, nil, `SELECT id, {now} - created_at FROM {inbox} WHERE id > ? AND id < ? AND subscriber = ?3 AND source = ?3 ORDER BY id LIMIT ?4`,
		[]any{Replan{}, max(prefix, after), prefix + "~", receiptName, limit}, func(rows Rows) error {
			var r BranchReceipt
			var micros int64
			err := rows.Scan(&r.XID, &micros)
			r.Age = time.Duration(micros) * time.Microsecond
			receipts = append(receipts, r)
			return err
		})
	return receipts, err
}

// DeleteBranchReceipts deletes receipts that nothing will ask for again.
func (s *Store) DeleteBranchReceipts(ctx context.Context, xids []string) error {
	if len(xids) == 0 {
		return nil
	}
	return s.tx(ctx, func(c Conn) error {
		_, err := s.exec(ctx, c, s.dialect.DeleteFrom("{inbox}", "created_at", `id IN ? AND subscriber = ?2 AND source = ?2`), Replan{}, xids, receiptName)
		return err
	})
}

// TxnsBySeq reads those of the rows that exist and are of a kind.
func (s *Store) TxnsBySeq(ctx context.Context, kind string, seqs []int64) ([]Txn, error) {
	return s.txns(ctx, nil, "data", `WHERE seq IN ? AND kind = ?`, Replan{}, seqs, kind)
}

// Reachable reports whether the database answers.
func (s *Store) Reachable(ctx context.Context) bool { return s.Answers(ctx, nil) }
