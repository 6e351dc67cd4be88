// Package tally makes numbered payloads, and checks that each arrives once.
package tally

import (
	"context"
	"fmt"
	"strconv"
	"sync"
)

// A payload is Head, its number in Digits digits, and Tail: 256 bytes of JSON.
const (
	Head   = `{"n":"`
	Digits = 8
	Tail   = `","text":"` +
		`Please leave the parcel with the neighbour at number twelve if nobody answers, since the porch floods when it rains. ` +
		`The invoice goes to our head office, quoting the purchase order, and the crates should be back with you by Friday` + `"}`
)

// Payload returns the payload with the number n.
func Payload(n int) []byte {
	return fmt.Appendf(make([]byte, 0, 256), "%s%0*d%s", Head, Digits, n, Tail)
}

// Number reads a payload's number, or returns -1.
func Number(payload []byte) int {
	if len(payload) != len(Head)+Digits+len(Tail) {
		return -1
	}
	n, err := strconv.Atoi(string(payload[len(Head):][:Digits]))
	if err != nil {
		return -1
	}
	return n
}

// Tally awaits the payloads numbered from 0.
type Tally struct {
	keys int
	done chan struct{}

	mu      sync.Mutex
	seen    []bool
	missing int
	fault   error
}

// New awaits count payloads. Those whose numbers are equal modulo keys must
// arrive in order; with no keys, any order will do.
func New(count, keys int) *Tally {
	return &Tally{keys: keys, done: make(chan struct{}), seen: make([]bool, count), missing: count}
}

// Receive notes an arrival.
func (t *Tally) Receive(payload []byte) {
	n := Number(payload)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case n < 0 || n >= len(t.seen):
		t.fault = fmt.Errorf("a payload arrived that was not sent: %.40q", payload)
		return
	case t.seen[n]:
		t.fault = fmt.Errorf("payload %d arrived twice", n)
		return
	case t.keys > 0 && n >= t.keys && !t.seen[n-t.keys]:
		t.fault = fmt.Errorf("payload %d overtook %d", n, n-t.keys)
	}
	t.seen[n] = true
	if t.missing--; t.missing == 0 {
		close(t.done)
	}
}

// Wait returns when all have arrived or ctx ends, with what went wrong.
func (t *Tally) Wait(ctx context.Context) error {
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fault == nil && t.missing > 0 {
		return fmt.Errorf("%d of %d payloads did not arrive: %w", t.missing, len(t.seen), context.Cause(ctx))
	}
	return t.fault
}
