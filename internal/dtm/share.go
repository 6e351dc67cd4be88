package dtm

import "sync"

// leastShare is what a host may always have.
const leastShare = 8

// shares keeps services that hang from filling the lane, which all of the
// coordinator's transactions have in common.
type shares struct {
	room int

	mu     sync.Mutex
	total  int
	byHost map[string]int
}

// take gives a host up to three quarters of the room that the others leave.
func (s *shares) take(host string) (release func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byHost[host] >= max(leastShare, 3*(s.room-s.total)) {
		return nil, false
	}
	s.total++
	s.byHost[host]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.total--
		if s.byHost[host]--; s.byHost[host] == 0 {
			delete(s.byHost, host)
		}
	}, true
}
