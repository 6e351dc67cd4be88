package store

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
)

// AdoptReport is the field of a member's report that holds its [AdoptHealth].
const AdoptReport = "adopted"

// AdoptHealth is how an adopted table is doing.
type AdoptHealth struct {
	Table string `json:"table"`
	// Held counts the rows that could not be taken at the last look: they are
	// locked or cannot be marked, or wait behind such a row of their key.
	Held  int    `json:"held"`
	Error string `json:"error,omitempty"`
}

// AdoptedTables returns what the live engines say of their tables. Rows that
// wait there are in no count of the outbox.
func (s *Store) AdoptedTables(ctx context.Context) ([]AdoptHealth, error) {
	members, _, err := s.Members(ctx)
	tables := map[string]AdoptHealth{}
	for _, m := range members {
		var report struct{ Adopted []AdoptHealth }
		_ = json.Unmarshal([]byte(m.Info), &report) // another version's engine may say things differently
		for _, h := range report.Adopted {
			other := tables[h.Table]
			tables[h.Table] = AdoptHealth{h.Table, max(h.Held, other.Held), cmp.Or(h.Error, other.Error)}
		}
	}
	return slices.SortedFunc(maps.Values(tables), func(a, b AdoptHealth) int { return cmp.Compare(a.Table, b.Table) }), err
}
