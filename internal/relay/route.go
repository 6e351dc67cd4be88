package relay

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

// maxBytesInFlight bounds the payloads that one route has in memory. A larger
// message goes alone.
const maxBytesInFlight = 24 << 20

// route is a [Route] and its present state.
type route struct {
	Route
	breaker retry.Breaker
	limiter *rate.Limiter

	// ready are the lines whose first row can be sent, and some that were emptied since.
	ready               []*line
	flying, flyingBytes int
	fromParked          int

	paused bool
	// crowded parks the route's new rows at once, until its parked ones are worked off.
	crowded bool
	// newestFirst takes from the young end. Probes alternate, and the end that
	// gave a confirm is kept, so bad messages at one end cannot hide good ones.
	newestFirst bool
	// restUntil holds sending back after the database failed to give a body.
	restUntil time.Time
	lastError string
	warned    time.Time
}

func newRoute(r Route) *route {
	limiter := rate.NewLimiter(rate.Inf, 0)
	if r.Rate > 0 {
		limiter = rate.NewLimiter(rate.Limit(r.Rate), int(math.Ceil(min(r.Rate/50, 1e6))))
	}
	return &route{Route: r, breaker: retry.Breaker{Policy: r.Retry}, limiter: limiter}
}

// batch is the rows of one call to a transport.
type batch struct {
	route       *route
	items       []*item
	start       time.Time
	newestFirst bool
}

func (rt *route) hasReady() bool { return rt.next() != nil }

// next returns the line whose turn it is, or nil.
func (rt *route) next() *line {
	for len(rt.ready) > 0 {
		l := rt.ready[0]
		if rt.newestFirst {
			l = rt.ready[len(rt.ready)-1]
		}
		if len(l.waiting) > 0 && l.flying == nil {
			return l
		}
		rt.pop(l)
	}
	return nil
}

func (rt *route) pop(l *line) {
	l.ready = false
	if last := len(rt.ready) - 1; rt.newestFirst {
		rt.ready[last], rt.ready = nil, rt.ready[:last]
	} else {
		rt.ready[0], rt.ready = nil, rt.ready[1:]
	}
}

// take returns the next rows to send, and marks them as in flight. If there are
// rows that only time holds back, it returns when to ask again.
func (rt *route) take(now time.Time) (b batch, again time.Time) {
	n := min(rt.Batch, rt.Concurrency-rt.flying)
	if n <= 0 || rt.paused || !rt.hasReady() || !rt.fits(rt.next().waiting[0]) {
		return b, again
	}
	if now.Before(rt.restUntil) {
		return b, rt.restUntil
	}
	if rt.Rate > 0 {
		tokens := rt.limiter.TokensAt(now)
		if n = min(n, int(tokens)); n <= 0 {
			return b, now.Add(time.Duration(min((1-tokens)/rt.Rate, 3600)*float64(time.Second)) + time.Microsecond)
		}
	}
	if !rt.breaker.Allow(now) {
		return b, rt.breaker.ProbeAt()
	}
	if rt.breaker.Open() {
		n = 1
	}

	b = batch{route: rt, start: now, newestFirst: rt.newestFirst}
	for l := rt.next(); l != nil && len(b.items) < n && rt.fits(l.waiting[0]); l = rt.next() {
		rt.pop(l)
		l.flying, l.waiting[0], l.waiting = l.waiting[0], nil, l.waiting[1:]
		rt.flying++
		rt.flyingBytes += l.flying.Size
		b.items = append(b.items, l.flying)
	}
	rt.limiter.AllowN(now, len(b.items))
	if rt.breaker.Open() {
		rt.newestFirst = !rt.newestFirst
	}
	return b, again
}

func (rt *route) fits(it *item) bool {
	return rt.flying == 0 || it.Size <= store.InlineSize || rt.flyingBytes+it.Size <= maxBytesInFlight
}

// land ends a row's flight.
func (rt *route) land(it *item) {
	rt.flying--
	rt.flyingBytes -= it.Size
	it.line.flying = nil
}
