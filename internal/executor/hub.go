package executor

import (
	"slices"
	"sync"

	"github.com/surety-tx/surety/internal/store"
)

// maxExpected bounds what starts that were rolled back can leave behind.
const maxExpected = 4096

// hub is what the callers and engines of one store share in a process. All of
// it only saves statements: the rows alone are enough to be correct.
type hub struct {
	store  *store.Store
	starts batcher[*Txn]

	mu      sync.Mutex
	waiters map[Key][]chan *Txn
	// holders are the lanes that this process works on, by name.
	holders map[string]*lane
	// expected were started here, will be run here, and have not come to rest.
	expected map[Key]bool
}

func hubOf(s *store.Store) *hub {
	return store.TxnShared(s, func() *hub {
		h := &hub{store: s, waiters: map[Key][]chan *Txn{}, holders: map[string]*lane{}, expected: map[Key]bool{}}
		h.starts.write = h.startTogether
		return h
	})
}

// watch also reports whether the transaction is expected.
func (h *hub) watch(key Key) (ended <-chan *Txn, expected bool, stop func()) {
	c := make(chan *Txn, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiters[key] = append(h.waiters[key], c)
	return c, h.expected[key], func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.waiters[key] = slices.DeleteFunc(h.waiters[key], func(other chan *Txn) bool { return other == c }); len(h.waiters[key]) == 0 {
			delete(h.waiters, key)
		}
	}
}

// announce tells the waiters if t is at rest.
func (h *hub) announce(t *Txn) {
	if !t.atRest() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.expected, t.TxnKey)
	for _, c := range h.waiters[t.TxnKey] {
		select {
		case c <- t:
		default:
		}
	}
}

func (h *hub) expect(key Key, lane string) {
	if h.holder(lane, key) == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.expected) == maxExpected {
		clear(h.expected)
	}
	h.expected[key] = true
}

func (h *hub) setHolder(l *lane) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.holders[l.name] = l
}

// holder returns the lane that runs the transaction in this process, or nil.
func (h *hub) holder(lane string, key Key) *lane {
	h.mu.Lock()
	l := h.holders[lane]
	h.mu.Unlock()
	if l == nil || !l.holds(h.store.PartOf(key.ID)) {
		return nil
	}
	return l
}
