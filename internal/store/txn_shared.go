package store

// TxnShared returns the one value that the executor keeps with this store: what
// the process's callers and engines have in common. create makes it.
func TxnShared[V any](s *Store, create func() V) V {
	s.txnSharedOnce.Do(func() { s.txnShared = create() })
	return s.txnShared.(V)
}
