package relay

import (
	"context"
	"math/bits"
	"slices"
	"time"

	"github.com/surety-tx/surety/internal/engine/fair"
	"github.com/surety-tx/surety/internal/messaging/msgstore"
	"github.com/surety-tx/surety/internal/sqlstore"
)

const (
	// tenantsAtOnce is the most tenants whose parked rows one read takes.
	tenantsAtOnce = 250
	leastShare    = 2
	// A tenant's share is also bounded by what it sends, so that a slow one's rows
	// are not read again and again: to firstShare, and twice its sends in paceSpan.
	firstShare = 64
	paceSpan   = maxWait / 4
)

// pace counts the parked rows that each tenant has lately sent.
type pace struct {
	since        time.Time
	this, before fair.Tally
}

func (p *pace) turn(now time.Time) {
	switch passed := now.Sub(p.since); {
	case passed > 2*paceSpan:
		*p = pace{since: now}
	case passed > paceSpan:
		*p = pace{since: now, before: p.this}
	}
}

func (p *pace) add(now time.Time, tenant string) {
	p.turn(now)
	p.this.Add(tenant, 1)
}

func (p *pace) of(now time.Time, tenant string) int {
	p.turn(now)
	return max(p.this[tenant], p.before[tenant])
}

// readsByTenant says that the route's parked rows can be read in shares. In and
// just after an outage, the probes choose the rows.
func (rt *route) readsByTenant() bool {
	return rt.sends() && !rt.breaker.Open() && !rt.newestFirst && (rt.pool == nil || rt.answers && rt.tenant == "")
}

// readByTenant is [pump.readRoute] for a route whose parked rows have tenants.
func (p *pump) readByTenant(ctx context.Context, rt *route) error {
	var most int
	// Beyond its room, a route still takes a few rows of each tenant that has none.
	p.locked(func() {
		if room := rt.parkedRoom(); rt.fromParked < 2*room {
			most = room
		}
	})
	if most == 0 {
		return nil
	}
	after := rt.lastTenant
	tenants, more, err := msgstore.DueTenants(ctx, p.Store, p.Lane, p.active, rt.Name, after, tenantsAtOnce)
	if err != nil {
		return err
	}
	rt.lastTenant = ""
	if more {
		rt.lastTenant = tenants[len(tenants)-1]
	}
	if more || after != "" && len(tenants) == 0 {
		p.lookBy(time.Now().Add(busyPoll))
	}
	var quotas []msgstore.Quota
	p.locked(func() { quotas = rt.quotas(time.Now(), tenants, most) })
	due, err := msgstore.DueOfTenants(ctx, p.Store, p.Lane, p.active, rt.Name, quotas)
	if err != nil {
		return err
	}

	p.mu.Lock()
	if p.window.numberReused(due) {
		p.mu.Unlock()
		return sqlstore.ErrWentBack
	}
	byDepth, caughtUp := p.window.admitShares(time.Now(), rt, quotas, due)
	sawAll := after == "" && !more
	p.endCrowding(rt, func(tenant string) bool { return caughtUp[tenant] || sawAll && !slices.Contains(tenants, tenant) })
	rt.backlogged = rt.backlogged && (!sawAll || len(caughtUp) < len(tenants))
	rt.foundNothing = len(due) == 0 && rt.fromParked == 0
	p.dispatch()
	p.mu.Unlock()
	for depth, groups := range byDepth {
		if err := p.readChains(ctx, rt, groups, due, depth); err != nil {
			return err
		}
	}
	return nil
}

// quotas shares out the route's room by weight, and returns the shares of the
// tenants that hold half of theirs or less.
func (rt *route) quotas(now time.Time, tenants []string, room int) (quotas []msgstore.Quota) {
	var total float64
	for _, tenant := range tenants {
		total += rt.ready.Weight(tenant)
	}
	for _, tenant := range tenants {
		share := max(int(float64(room)*rt.ready.Weight(tenant)/total), leastShare)
		share = min(share, firstShare+2*max(rt.sent.of(now, tenant), rt.inFlight))
		if rt.fromParked > room {
			share = max(share/4, leastShare)
		}
		if rt.parkedOf[tenant] <= share/2 {
			quotas = append(quotas, msgstore.Quota{Tenant: tenant, Rows: share})
		}
	}
	return quotas
}

// admitShares is [window.admitDue] for each tenant. It returns the groups by how
// many of their first rows are to be read, and the tenants with no more rows due.
func (w *window) admitShares(now time.Time, rt *route, quotas []msgstore.Quota, due []msgstore.Row) (byDepth map[int][]msgstore.Group, caughtUp map[string]bool) {
	of := map[string][]msgstore.Row{}
	for i := range due {
		of[due[i].Tenant] = append(of[due[i].Tenant], due[i])
	}
	byDepth, caughtUp = map[int][]msgstore.Group{}, map[string]bool{}
	chosen := map[msgstore.Group]bool{} // two tenants may share a key
	for _, q := range quotas {
		if len(of[q.Tenant]) < q.Rows {
			caughtUp[q.Tenant] = true
		}
		groups, room := w.admitDue(now, rt, of[q.Tenant], q.Rows-rt.parkedOf[q.Tenant])
		for _, g := range groups {
			// Powers of two keep the reads few.
			depth := 1 << (bits.Len(uint(max(1, room/len(groups)))) - 1)
			if !chosen[g] {
				chosen[g], byDepth[depth] = true, append(byDepth[depth], g)
			}
		}
	}
	return byDepth, caughtUp
}
