package surety

import "github.com/surety-tx/surety/internal/store"

// Store is a [DB] without its transaction type: what an [Engine] runs on, and
// what an operator inspects and acts on.
type Store store.Store

func (s *Store) inner() *store.Store { return (*store.Store)(s) }
