//go:build linux

package torture

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// link is a proxy in front of a server.
type link struct {
	*toxiproxy.Proxy
	t *testing.T
	// url is the server's, with the proxy as its host.
	url string
}

func newLink(t *testing.T, server string) *link {
	u, err := url.Parse(server)
	must(t, err)
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), u.Host, "127.0.0.1:0", u.Host)
	must(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	u.Host = proxy.Listen
	return &link{proxy, t, u.String()}
}

// with applies a toxic while during runs.
func (l *link) with(kind, stream, attributes string, during func(toxics.Toxic)) {
	toxic, err := l.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": {%s}}`, kind, stream, attributes)))
	must(l.t, err)
	during(toxic.Toxic)
	must(l.t, l.Toxics.RemoveToxic(l.t.Context(), toxic.Name))
}

// cut closes every connection, and hangs up on new ones.
func (l *link) cut(length time.Duration) {
	l.with("hang_up", "downstream", "", func(toxics.Toxic) { time.Sleep(length) })
}

// delay holds what is sent back, for up to half of its length.
func (l *link) delay(stream string, length time.Duration) {
	l.with("latency", stream, fmt.Sprintf(`"latency": %d, "jitter": %[1]d`, length.Milliseconds()/4+1), func(toxics.Toxic) { time.Sleep(length) })
}

// halfClose loses all that goes one way, and closes the connections at the end.
func (l *link) halfClose(stream string, length time.Duration) {
	l.with("timeout", stream, "", func(toxics.Toxic) { time.Sleep(length) })
}

// cutAfterCommit reports whether there was a commit to cut after.
func (l *link) cutAfterCommit(length time.Duration) (struck bool) {
	l.with("after_commit", "upstream", "", func(toxic toxics.Toxic) {
		time.Sleep(length)
		struck = toxic.(*afterCommit).struck.Load()
	})
	return struck
}

func init() {
	toxics.Register("hang_up", new(hangUp))
	toxics.Register("after_commit", new(afterCommit))
}

// hangUp stands in for stopping the proxy, whose port another could then take.
type hangUp struct{}

func (*hangUp) Pipe(stub *toxics.ToxicStub) {
	stub.Close()
	for range stub.Input {
	}
}

// afterCommit passes a commit or a prepare on, and hangs up before its answer.
type afterCommit struct{ struck atomic.Bool }

var commitStatement = regexp.MustCompile(`(?i)commit\b|PREPARE TRANSACTION|XA PREPARE`)

func (a *afterCommit) Pipe(stub *toxics.ToxicStub) {
	for {
		select {
		case <-stub.Interrupt:
			return
		case chunk, open := <-stub.Input:
			if !open {
				stub.Close()
				return
			}
			if stub.Output <- chunk; commitStatement.Match(chunk.Data) {
				a.struck.Store(true)
				new(hangUp).Pipe(stub)
				return
			}
		}
	}
}
