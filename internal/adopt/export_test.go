package adopt

import (
	"context"

	"github.com/surety-tx/surety/internal/store"
)

// TakeAll takes the pending rows under a fence of the test's choosing.
func (m *Mapping) TakeAll(ctx context.Context, s *store.Store, fence store.Fence) error {
	rows, err := s.PendingRows(ctx, &m.sql, batchRows)
	if err != nil {
		return err
	}
	return s.TakeRows(ctx, fence, &m.sql, rows, func(locked map[string]store.AppRow) (all []store.Adopted) {
		for _, row := range locked {
			all = append(all, m.message(row))
		}
		return all
	})
}
