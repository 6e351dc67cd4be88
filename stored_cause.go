package surety

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/surety-tx/surety/internal/store"
)

// DeadCause is the dead letters of one route or subscriber that failed alike.
// Its first three fields, in a [MessageFilter], select them.
type DeadCause struct {
	// Cause is the first line of their error, with # for each number or id.
	Cause      string `json:"cause"`
	Route      string `json:"route,omitempty"`
	Subscriber string `json:"subscriber,omitempty"`
	Count      int    `json:"count"`
	// FirstAt and LastAt are when the first and the last of them died.
	FirstAt time.Time `json:"first_at"`
	LastAt  time.Time `json:"last_at"`
	// Example is the newest of them.
	Example StoredMessage `json:"example"`
}

// DeadCauses is dead letters in groups, the largest first.
type DeadCauses struct {
	Causes []DeadCause `json:"causes"`
	// Capped means that only the newest were looked at: as many as the filter's
	// Limit, and at most 10,000.
	Capped bool `json:"capped,omitempty"`
}

const maxGrouped = 10_000

// DeadCauses groups the dead letters that a filter selects by cause.
func (s *Store) DeadCauses(ctx context.Context, filter MessageFilter) (DeadCauses, error) {
	filter.State = MessageDead
	w, err := s.walk(filter)
	if err != nil {
		return DeadCauses{}, err
	}
	causes, index := []DeadCause{}, map[[3]string]int{}
	err = w.run(ctx, min(cmp.Or(filter.Limit, maxGrouped), maxGrouped), func(listed *store.Listed) {
		m := publicMessage(listed)
		key := [3]string{causeOf(m.Error), m.Route, m.Subscriber}
		i, known := index[key]
		if !known {
			i, index[key] = len(causes), len(causes)
			causes = append(causes, DeadCause{Cause: key[0], Route: m.Route, Subscriber: m.Subscriber, FirstAt: m.UpdatedAt, Example: m})
		}
		c := &causes[i]
		if c.Count++; m.UpdatedAt.Before(c.FirstAt) {
			c.FirstAt = m.UpdatedAt
		}
		if m.UpdatedAt.After(c.LastAt) {
			c.LastAt = m.UpdatedAt
		}
	})
	slices.SortStableFunc(causes, func(a, b DeadCause) int { return b.Count - a.Count })
	return DeadCauses{Causes: causes, Capped: !w.done()}, err
}

// particulars matches a word with a digit in it, and before that a status code,
// which belongs to the cause.
var particulars = regexp.MustCompile(`(?i)\b(?:http|status|answered|code|sqlstate|error) \d{3,5}\b|[\w-]*\d[\w-]*`)

func causeOf(failure string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(store.Clip(failure, 300)), "\n")
	return cmp.Or(particulars.ReplaceAllStringFunc(strings.TrimSpace(line), func(match string) string {
		if strings.Contains(match, " ") {
			return match
		}
		return "#"
	}), "unknown")
}
