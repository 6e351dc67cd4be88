package surety

import (
	"context"
	"fmt"
	"time"

	"github.com/surety-tx/surety/internal/housekeeping"
)

// Forever is the retention time of what is never to be deleted.
const Forever = housekeeping.Forever

// Retention says how long finished work is kept. A zero field takes its default.
// Nothing that is pending, dead, stuck or in doubt is ever deleted. Where running
// engines differ, the longest time holds.
type Retention struct {
	// History is how long a delivered message can be seen and replayed. The
	// default is 7 days.
	History time.Duration
	// Inbox is the deduplication window: a message that comes again later than
	// this after it was handled takes effect again. The default is 14 days.
	Inbox time.Duration
	// Transactions is how long a finished saga, TCC or XA transaction and its log
	// are kept. After that its id can be started again. The default is 30 days.
	Transactions time.Duration
	// Barriers is how long a saga or TCC participant remembers a step. The
	// default is [Forever], since it cannot know that the transaction is over.
	Barriers time.Duration
	// Payloads is how long a payload stays in the bucket once no row refers to
	// it. It must outlast any transaction, and a message's stay in the broker.
	// The default is 7 days.
	Payloads time.Duration
	// Archive writes rows to [DBOptions.Bucket] before they are deleted.
	Archive bool
}

// warnOfRepeat returns a warning if a message of this age may no longer be
// recognised when it comes again.
func (s *Store) warnOfRepeat(ctx context.Context, age time.Duration) (string, error) {
	window, err := s.inner().DedupWindow(ctx)
	if err != nil || age <= window {
		return "", err
	}
	return fmt.Sprintf("a message is %s old, past the deduplication window of %s: a receiver that has handled it may have forgotten that, and apply it again",
		roughly(age), roughly(window)), nil
}

func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	if d >= 2*day {
		return fmt.Sprintf("%d days", d/day)
	}
	return d.Round(time.Second).String()
}
