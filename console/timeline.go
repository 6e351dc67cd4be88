package console

import (
	"context"
	"slices"
	"time"

	"github.com/surety-tx/surety"
)

// moment is an event as a story shows it.
type moment struct {
	surety.TimelineEvent
	// Day is set on the first event of each, and Gap is the time since the one before.
	Day, Gap string
	// Link leads to what it happened to, if that is in this console's store.
	Link string
	// Merged means that it may be of any of several services.
	Merged bool
}

func (v *visit) moments(events []surety.TimelineEvent) []moment {
	all := make([]moment, len(events))
	day := ""
	for i, e := range events {
		m := moment{TimelineEvent: e, Merged: e.Source != "" && len(v.opts.Others) > 0}
		m.At = e.At.UTC()
		if today := m.At.Format("Monday, 2 January 2006"); today != day {
			m.Day, day = today, today
		}
		if i > 0 && e.At.Sub(events[i-1].At) >= time.Millisecond {
			m.Gap = age(e.At.Sub(events[i-1].At).Seconds())
		}
		switch {
		case e.Source != v.source || e.Handle == "":
		case e.Kind == "message":
			m.Link = link("message", "handle", e.Handle)
		default:
			m.Link = link("txn", "handle", e.Handle)
		}
		all[i] = m
	}
	return all
}

type story struct {
	Events, Waiting []moment
	Diagrams        []diagram
	Capped, Partial bool
}

const maxDiagrams = 3

func (v *visit) timeline(ctx context.Context) (page, error) {
	id := v.query.Get("id")
	if id == "" {
		return page{Title: "Timeline", Data: story{}}, nil
	}
	t, err := v.store.Timeline(ctx, id, v.opts.Others...)
	if err != nil {
		return page{}, err
	}
	s := story{Events: v.moments(t.Events), Waiting: v.moments(t.Waiting), Capped: t.Capped, Partial: t.Partial}
	for _, e := range slices.Backward(t.Events) {
		if e.Event != "started" || e.Source != v.source || len(s.Diagrams) == maxDiagrams {
			continue
		}
		found, err := v.store.Txns(ctx, surety.TxnFilter{Handle: e.Handle})
		if err != nil {
			return page{}, err
		}
		for _, txn := range found.Txns {
			s.Diagrams = append(s.Diagrams, draw(txn))
		}
	}
	return page{Title: id, Live: len(t.Waiting) > 0, Data: s}, nil
}
