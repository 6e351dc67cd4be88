package lease

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
)

const (
	renewalsPerTTL = 5
	// handoverPoll is how often a member looks for a share that it waits for.
	handoverPoll = 100 * time.Millisecond
	// workerGrace is how long a stopping engine waits for cancelled workers.
	workerGrace = 500 * time.Millisecond
)

var errExpired = errors.New("the membership could not be renewed in time")

// term is one membership, from joining until it is lost or given up.
type term struct {
	*Keeper
	id     string
	leases []*Lease
	// deadline is when the membership ends by our clock: a little before it does
	// by the database's, so that we stop before anyone else may start.
	deadline atomic.Pointer[time.Time]
	released chan struct{}
	end      context.CancelCauseFunc
}

func (k *Keeper) join(ctx context.Context, previous string) (*term, error) {
	ctx, cancel := context.WithTimeout(store.WithoutLimit(ctx), max(k.TTL, 5*time.Second))
	defer cancel()
	if _, err := k.Store.Check(ctx); err != nil {
		return nil, err
	}
	if previous != "" {
		if err := k.Store.Leave(ctx, previous); err != nil {
			return nil, err
		}
	}
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	t := &term{Keeper: k, id: id.String(), released: make(chan struct{}, 1)}
	abilities := map[string]string{}
	for _, lane := range k.Lanes {
		abilities[lane.Name] = lane.Abilities
		t.leases = append(t.leases, &Lease{
			lane: lane.Name, term: t, changed: make(chan struct{}, 1),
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
	if err := k.Store.Join(ctx, store.Member{ID: t.id, Lanes: string(lanes), Info: k.Info()}, k.TTL); err != nil {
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
	running.Go(func() { end(t.renew(store.WithoutLimit(ctx))) })
	running.Go(func() {
		for t.valid() && retry.Sleep(ctx, time.Until(*t.deadline.Load())) {
		}
		end(errExpired)
	})
	running.Go(func() { t.balance(ctx, stop); end(nil) })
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
	// The first renewal comes at once, to take its connection before the work does.
	for pause, failures := time.Duration(0), 0; retry.Sleep(ctx, pause); {
		start := time.Now()
		try, cancel := context.WithTimeout(ctx, t.TTL/2)
		err := renewer.Renew(try, t.id, t.Info(), t.TTL)
		cancel()
		switch {
		case errors.Is(err, store.ErrFenced), !t.valid():
			return errExpired
		case err != nil:
			if failures++; ctx.Err() == nil && retry.Noteworthy(failures) {
				t.Logger.Warn("could not renew the leases; trying again", "error", err)
			}
			pause = t.TTL / (4 * renewalsPerTTL)
		default:
			t.extend(start)
			pause, failures = t.TTL/renewalsPerTTL, 0
		}
	}
	return nil
}

// balance keeps the leases at this member's share. Once stop has ended the
// share is nothing, and it returns when the workers have let go of everything.
func (t *term) balance(ctx, stop context.Context) {
	for failures := 0; stop.Err() == nil; {
		pause := t.TTL / renewalsPerTTL
		settled, err := t.rebalance(ctx, stop)
		if err == nil {
			failures = 0
		} else if failures++; ctx.Err() == nil && stop.Err() == nil && retry.Noteworthy(failures) {
			t.Logger.Warn("could not take a share of the leases; trying again", "error", err)
		}
		if !settled {
			pause = min(pause, handoverPoll)
		}
		select {
		case <-time.After(pause):
		case <-t.released:
		case <-stop.Done():
		case <-ctx.Done():
			return
		}
	}
	for {
		var held store.Parts
		for _, l := range t.leases {
			l.want(0)
			_, leaving := l.Parts()
			held |= leaving
		}
		if held == 0 {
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
	members, now, err := t.Store.Members(ctx)
	if err != nil {
		return false, err
	}
	peers := make([]peer, len(members))
	for i, m := range members {
		peers[i].id = m.ID
		if err := json.Unmarshal([]byte(m.Lanes), &peers[i].lanes); err != nil {
			return false, err
		}
	}
	settled = true
	for _, l := range t.leases {
		missing := l.want(share(peers, t.id, l.lane, t.Store.Partitions(), now/t.TTL.Microseconds()))
		if err := l.flush(ctx, t.Store); err != nil {
			return false, err
		}
		if missing == 0 {
			continue
		}
		tokens, err := t.Store.Acquire(ctx, l.lane, t.id, missing)
		if err != nil {
			return false, err
		}
		l.gain(tokens)
		settled = settled && len(tokens) == missing.Len()
	}
	return settled, nil
}
