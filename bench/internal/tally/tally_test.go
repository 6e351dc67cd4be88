package tally_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/surety-tx/surety/bench/internal/tally"
)

func TestPayloadIs256BytesOfJSON(t *testing.T) {
	if p := tally.Payload(1234); len(p) != 256 || !json.Valid(p) || tally.Number(p) != 1234 {
		t.Errorf("got %d bytes: %s", len(p), p)
	}
}

func TestOnlyACompleteDeliveryPasses(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		keys     int
		arrivals []int
		want     string
	}{
		{2, []int{1, 0, 2}, "<nil>"},
		{0, []int{2, 1, 0}, "<nil>"},
		{2, []int{2, 1, 0}, "2 overtook 0"},
		{2, []int{0, 1}, "1 of 3 payloads did not arrive"},
		{2, []int{0, 1, 2, 1}, "1 arrived twice"},
		{2, []int{0, 1, 2, 3}, "was not sent"},
	} {
		all := tally.New(3, c.keys)
		for _, n := range c.arrivals {
			all.Receive(tally.Payload(n))
		}
		if got := fmt.Sprint(all.Wait(ended)); !strings.Contains(got, c.want) {
			t.Errorf("%v over %d keys: got %q, want %q", c.arrivals, c.keys, got, c.want)
		}
	}
}
