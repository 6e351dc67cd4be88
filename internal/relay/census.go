package relay

import (
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

const censusSize = 100_000

// census lets a backlog be read from a moving position where the scan's floor
// cannot follow: on MySQL, or behind a writer that stays open. Each read from
// the floor walks over all the deleted rows that are not cleaned up yet.
//
// It lists the rows that one snapshot saw. A row's predecessors committed before
// it, so they are listed too. A row that commits later is passed over, as are
// its successors, until a read starts from the floor again.
type census struct {
	wanted  bool
	seqs    []int64
	expires time.Time
}

func newCensus(seqs []int64, start, now time.Time) census {
	return census{seqs: seqs, expires: now.Add(max(patience, 20*now.Sub(start)))}
}

// floor returns where the next read starts, if any of the census is left.
func (c *census) floor(now time.Time) (floor int64, ok bool) {
	if len(c.seqs) == 0 || now.After(c.expires) {
		c.seqs = nil
		return 0, false
	}
	return c.seqs[0] - 1, true
}

// take returns the listed ones of the rows that a read gave.
func (c *census) take(rows []store.Row, limit int) []store.Row {
	listed := c.seqs
	if c.seqs = nil; len(rows) == limit {
		next, _ := slices.BinarySearch(listed, rows[limit-1].Seq+1)
		c.seqs = listed[next:]
	}
	return slices.DeleteFunc(rows, func(row store.Row) bool {
		_, found := slices.BinarySearch(listed, row.Seq)
		return !found
	})
}
