package limit

// Buckets counts the buckets in memory.
func (s *Set) Buckets() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.buckets)
}

// Idle reports whether the set has stopped looking for changes often.
func (s *Set) Idle() bool { return s.idle.Load() }

var StorePause, ReadNews = storePause, readNews
