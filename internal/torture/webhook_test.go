//go:build linux

package torture

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/torture/check"
	"github.com/surety-tx/surety/internal/torture/plan"
)

// webhook is a moody receiver with no code of Surety's. It logs what it accepts.
type webhook struct {
	*httptest.Server
	mu       sync.Mutex
	accepted []check.Received
}

func startWebhook(t *testing.T) *webhook {
	w := &webhook{}
	w.Server = httptest.NewServer(w)
	t.Cleanup(w.Close)
	return w
}

func (w *webhook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		out.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	attribute := func(name string) string {
		value, _ := url.PathUnescape(r.Header.Get("ce-" + name)) // the checker sees what is missing
		return value
	}
	time.Sleep(rand.N(40 * time.Millisecond))
	// Mostly it refuses little, so that at times a relay has nothing parked.
	refusesOneIn := []int{4, 15, 15}[time.Now().Unix()/5%3]
	switch {
	case strings.HasPrefix(attribute("id"), plan.Poison):
		out.WriteHeader(http.StatusUnprocessableEntity)
	case rand.N(200) == 0:
		<-r.Context().Done()
	case rand.N(refusesOneIn) == 0:
		out.WriteHeader([]int{400, 429, 500, 503}[rand.N(4)])
	default:
		stamp, _ := time.Parse(time.RFC3339Nano, attribute("time"))
		w.mu.Lock()
		defer w.mu.Unlock()
		w.accepted = append(w.accepted, check.Received{
			ID: attribute("id"), Source: attribute("source"), Destination: check.Webhook, Key: attribute("partitionkey"),
			Digest: fmt.Sprintf("%.8x", sha256.Sum256(body)), Stamp: stamp, At: time.Now(),
		})
	}
}

func (w *webhook) log() []check.Received {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.accepted)
}
