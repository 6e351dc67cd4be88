package housekeeping

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// Forever is the retention time of what is never deleted.
const Forever time.Duration = math.MaxInt64

const (
	day = 24 * time.Hour
	// reportName is the field of a member's report that holds its policy.
	reportName = "retention"
)

// Policy is how long things are kept; the root package documents it. Its JSON
// is read by other processes, and so is fixed.
type Policy struct {
	History      time.Duration `json:"history"`
	Inbox        time.Duration `json:"inbox"`
	Transactions time.Duration `json:"transactions"`
	Barriers     time.Duration `json:"barriers"`
	Payloads     time.Duration `json:"payloads"`
	Archive      bool          `json:"archive"`
}

// resolve fills in the defaults and checks the result.
func (p Policy) resolve(s *store.Store) (Policy, error) {
	for _, field := range [...]struct {
		name            string
		value           *time.Duration
		fallback, least time.Duration
	}{
		{"history", &p.History, 7 * day, time.Second},
		{"inbox rows", &p.Inbox, store.DefaultDedupWindow, time.Second},
		{"transactions", &p.Transactions, 30 * day, time.Second},
		{"barriers", &p.Barriers, Forever, time.Second},
		{"payloads", &p.Payloads, 7 * day, time.Minute},
	} {
		if *field.value = cmp.Or(*field.value, field.fallback); *field.value < field.least {
			return p, fmt.Errorf("the retention time of %s is %s: use %s or more, or keep them for ever", field.name, *field.value, field.least)
		}
	}
	if p.Archive && s.Bucket() == nil {
		return p, errors.New("the archive is on, and there is no bucket to write it to: configure one, or turn the archive off")
	}
	return p, nil
}

// agreed returns the most careful of p and every running engine's policy, so
// that one left at its defaults deletes nothing that another was told to keep.
// It also returns the database's time.
func (p Policy) agreed(ctx context.Context, s *store.Store) (Policy, int64, error) {
	members, _, err := s.Members(ctx)
	if err != nil {
		return p, 0, err
	}
	for _, m := range members {
		var report struct {
			Policy `json:"retention"`
		}
		if err := json.Unmarshal([]byte(m.Info), &report); err != nil {
			return p, 0, fmt.Errorf("reading the retention of engine %s: %w", m.ID, err)
		}
		p = Policy{
			History: max(p.History, report.History), Inbox: max(p.Inbox, report.Inbox),
			Transactions: max(p.Transactions, report.Transactions), Barriers: max(p.Barriers, report.Barriers),
			Payloads: max(p.Payloads, report.Payloads), Archive: p.Archive || report.Archive,
		}
	}
	now, err := s.Now(ctx)
	return p, now.UnixMicro(), err
}
