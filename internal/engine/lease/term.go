package lease

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/surety-tx/surety/internal/engine/retry"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/wake"
)

const (
	renewalsPerTTL = 5
	// handoverPoll is how often a member looks for a share that it waits for.
	handoverPoll = 100 * time.Millisecond
	// workerGrace is how long a stopping engine waits for cancelled workers.
	workerGrace = 500 * time.Millisecond
)

var (
	errExpired   = errors.New("the membership could not be renewed in time")
	errForgotten = errors.New("the database does not have this engine's last renewal: it failed over or was restored, or another engine took this one for dead")
)

// term is one membership, from joining until it is lost or given up.
type term struct {
	*Keeper
	id     string
	leases []*Lease
	// nextLane is where [term.rebalance] goes on. A round that fails or runs out of time
	// would otherwise never reach the lanes after the slow one.
	nextLane int
	// deadline is when the membership ends by our clock: a little before another
	// may expel us, so that we stop before anyone else starts.
	deadline atomic.Pointer[time.Time]
	released chan struct{}
	// clockWentBack is signalled when the database's clock has jumped back.
	clockWentBack chan struct{}
	end           context.CancelCauseFunc
	// strayCheck is when [term.disownStrays] last ran.
	strayCheck time.Time
}

func (k *Keeper) join(ctx context.Context, previous string) (*term, error) {
	ctx, cancel := context.WithTimeout(sqlstore.WithoutLimit(ctx), max(k.TTL, 5*time.Second))
	defer cancel()
	if _, err := k.Store.Check(ctx); err != nil {
		return nil, err
	}
	if previous != "" {
		if err := Leave(ctx, k.Store, previous); err != nil {
			return nil, err
		}
	}
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	t := &term{Keeper: k, id: id.String(), released: make(chan struct{}, 1), clockWentBack: make(chan struct{}, 1)}
	abilities := map[string]string{}
	for _, lane := range k.Lanes {
		abilities[lane.Name] = lane.Abilities
		t.leases = append(t.leases, &Lease{
			lane: lane.Name, term: t, changed: make(chan struct{}, 1), stamp: stamp{owner: t.id, lane: lane.Name},
			tokens: map[int]int64{}, released: map[int]int64{},
		})
	}
	lanes, err := json.Marshal(abilities)
	if err != nil {
		return nil, err
	}
	t.extend(time.Now())
	// A join that is cut short may have happened, and would hold a share until
	// it expires. So it runs to its end, or is undone.
	if err := Join(ctx, k.Store, Member{ID: t.id, Lanes: string(lanes), Info: k.Info(), TTL: k.TTL}); err != nil {
		k.leave(ctx, t.id)
		return nil, err
	}
	return t, nil
}

func (t *term) extend(from time.Time) {
	deadline := from.Add(t.TTL - t.TTL/10)
	t.deadline.Store(&deadline)
}

func (t *term) valid() bool { return time.Now().Before(*t.deadline.Load()) }

// serve runs the lanes' work until the membership is lost, or stop has ended
// and the work has drained.
func (t *term) serve(stop context.Context) error {
	ctx, end := context.WithCancelCause(context.WithoutCancel(stop))
	t.end = end
	defer context.AfterFunc(stop, func() {
		if retry.Sleep(ctx, t.Drain) {
			end(ErrDrainTimeout)
		}
	})()

	var running sync.WaitGroup
	running.Go(func() { end(t.renew(sqlstore.WithoutLimit(ctx))) })
	running.Go(func() {
		for t.valid() && retry.Sleep(ctx, time.Until(*t.deadline.Load())) {
		}
		end(errExpired)
	})
	running.Go(func() { t.balance(ctx, stop); end(nil) })
	running.Go(func() { t.mendDueTimes(ctx) })
	if t.Guest != nil {
		running.Go(func() { t.Guest.Serve(ctx, Membership{ID: t.id, Valid: t.valid}) })
	}
	for i, lane := range t.Lanes {
		running.Go(func() { lane.Work(ctx, t.leases[i]) })
	}
	<-ctx.Done()

	stopped := make(chan struct{})
	go func() { running.Wait(); close(stopped) }()
	select {
	case <-stopped:
	case <-stop.Done():
		select {
		case <-stopped:
		case <-time.After(workerGrace):
		}
	}
	return context.Cause(ctx)
}

func (t *term) renew(ctx context.Context) error {
	renewer := t.Store.NewRenewer()
	defer renewer.Close()
	self := Member{ID: t.id}
	var confirmed int64
	failures := retry.Failures{Log: func(err error) { t.Logger.Warn("could not renew the leases; trying again", "error", err) }}
	// The first renewal comes at once, to take its connection before the work does.
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		start := time.Now()
		try, cancel := context.WithTimeout(ctx, t.TTL/2)
		self.Beats, self.Info = self.Beats+1, t.Info()
		err := Renew(try, renewer, self, confirmed)
		cancel()
		switch {
		case !t.valid():
			return errExpired
		case errors.Is(err, sqlstore.ErrFenced):
			return errForgotten
		case err != nil:
			pause = t.TTL / (4 * renewalsPerTTL)
		default:
			t.extend(start)
			confirmed, pause = self.Beats, t.TTL/renewalsPerTTL
		}
		failures.Record(ctx, err)
	}
	return nil
}

// balance keeps the leases at this member's share. Once stop has ended the
// share is nothing, and it returns when the workers have let go of everything.
func (t *term) balance(ctx, stop context.Context) {
	failures := retry.Failures{Log: func(err error) { t.Logger.Warn("could not take a share of the leases; trying again", "error", err) }}
	for stop.Err() == nil {
		pause := t.TTL / renewalsPerTTL
		settled, err := t.rebalance(ctx, stop)
		if stop.Err() == nil {
			failures.Record(ctx, err)
		}
		if !settled {
			pause = min(pause, handoverPoll)
		}
		pause = t.watch.sooner(time.Now(), pause)
		select {
		case <-time.After(pause):
		case <-t.released:
		case <-stop.Done():
		case <-ctx.Done():
			return
		}
	}
	for {
		var held sqlstore.Parts
		for _, l := range t.leases {
			l.want(0)
			_, leaving := l.Parts()
			held |= leaving
		}
		if held == 0 {
			if t.Guest != nil {
				t.Guest.Drain(ctx)
			}
			return
		}
		select {
		case <-t.released:
		case <-ctx.Done():
			return
		}
	}
}

func (t *term) rebalance(ctx, stop context.Context) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.TTL)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	members, now, err := t.liveMembers(ctx)
	if err != nil {
		return false, err
	}
	if t.Guest != nil {
		t.Guest.Saw(members)
	}
	peers := make([]peer, len(members))
	for i, m := range members {
		peers[i].id = m.ID
		if err := json.Unmarshal([]byte(m.Lanes), &peers[i].lanes); err != nil {
			return false, err
		}
	}
	if len(members) > 1 && time.Since(t.strayCheck) > t.TTL {
		if err := t.disownStrays(ctx); err != nil {
			return false, err
		}
	}
	settled = true
	for range t.leases {
		l := t.leases[t.nextLane]
		t.nextLane = (t.nextLane + 1) % len(t.leases)
		missing := l.want(share(peers, t.id, l.lane, t.Store.Partitions(), now/t.TTL.Microseconds()))
		if err := l.flush(ctx, t.Store); err != nil {
			return false, err
		}
		if missing == 0 {
			continue
		}
		gain, err := Acquire(ctx, t.Store, l.lane, t.id, missing)
		if err != nil {
			return false, err
		}
		if gain.Orphaned != 0 && t.Inherits != nil {
			t.Inherits(l.lane)
		}
		l.gain(gain)
		settled = settled && gain.Parts == missing
	}
	return settled, nil
}

// disownStrays finds the leases that are ours only in the database, as when the
// answer to a take was lost, or a failover undid a release. No other member could
// take them for as long as this one lives.
func (t *term) disownStrays(ctx context.Context) error {
	byLane := make(map[string]*Lease, len(t.leases))
	for _, l := range t.leases {
		byLane[l.lane] = l
	}
	err := owned(ctx, t.Store, t.id, func(lane string, part int, token int64) {
		if l := byLane[lane]; l != nil {
			l.disown(part, token)
		}
	})
	if err == nil {
		t.strayCheck = time.Now()
	}
	return err
}

// liveMembers returns the members and the database's time, after expelling
// those that have stopped renewing.
func (t *term) liveMembers(ctx context.Context) (live []Member, now int64, err error) {
	asked := time.Now()
	members, now, err := allMembers(ctx, t.Store)
	if err != nil {
		return nil, 0, err
	}
	answered := time.Now()
	if jump := t.watch.clockJump(asked, answered, now); jump != 0 {
		t.Logger.Warn("the database's clock jumped", "by", jump.Round(time.Second))
		if jump < 0 {
			wake.Signal(t.clockWentBack)
		}
	}
	silent := t.watch.silent(answered, members)
	for _, m := range members {
		gone := false
		if silent[m.ID] && m.ID != t.id {
			gone, err = expel(ctx, t.Store, m)
			if err != nil {
				return nil, 0, err
			}
		}
		if !gone {
			live = append(live, m)
		}
	}
	return live, now, nil
}
