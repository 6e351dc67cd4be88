package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/surety-tx/surety"
)

type span struct {
	Name, Label string
	length      time.Duration
}

type overview struct {
	surety.Status
	// All is the outbox and the inbox together.
	All      surety.Backlog
	Troubles []trouble
	Activity surety.Activity
	Charts   []chart
	Spans    []span
	Span     span
}

// trouble is something that needs an operator, and where to go for it.
type trouble struct{ Tone, What, Why, Link, Label string }

func (v *visit) overview(ctx context.Context) (p page, err error) {
	o := overview{Spans: []span{{"5m", "5 min", 5 * time.Minute}, {"15m", "15 min", 15 * time.Minute}, {"1h", "1 hour", time.Hour}, {"24h", "24 hours", 24 * time.Hour}}}
	i := slices.IndexFunc(o.Spans, func(s span) bool { return s.Name == cmp.Or(v.query.Get("span"), "15m") })
	if i < 0 {
		return p, refuse(http.StatusBadRequest, "The span must be 5m, 15m, 1h or 24h.")
	}
	o.Span = o.Spans[i]
	if o.Status, err = v.store.Status(ctx); err != nil {
		return p, err
	}
	if o.Activity, err = v.store.Activity(ctx, o.Span.length); err != nil {
		return p, err
	}
	out, in := o.Outbox, o.Inbox
	o.All = surety.Backlog{
		Pending: out.Pending + in.Pending, Dead: out.Dead + in.Dead, Delayed: out.Delayed + in.Delayed,
		Retrying: out.Retrying + in.Retrying, Blocked: out.Blocked + in.Blocked, Unrouted: out.Unrouted + in.Unrouted,
		OldestPendingSeconds: max(out.OldestPendingSeconds, in.OldestPendingSeconds), Capped: out.Capped || in.Capped,
	}
	o.Troubles, o.Charts = o.troubles(), charts(o.Activity)
	return page{Title: "Overview", Section: "overview", Live: true, Data: o}, nil
}

func (o overview) troubles() (all []trouble) {
	add := func(is bool, t trouble) {
		if is {
			all = append(all, t)
		}
	}
	add(len(o.Engines) == 0, trouble{Tone: "bad", What: "No engine is running", Why: `Messages wait, and none is lost. Start one with "surety run".`})
	for _, r := range o.Routes {
		add(r.Down, trouble{"bad", "Route " + r.Name + " is down", cmp.Or(r.Error, "Delivery resumes when it answers."), link("messages", "route", r.Name, "state", "pending"), "See what waits"})
	}
	held := "Each waits to be retried or discarded."
	if o.All.Blocked > 0 {
		held = "Holding back " + plural(o.All.Blocked, "later message") + "."
	}
	add(o.All.Dead > 0, trouble{"bad", plural(o.All.Dead, "dead letter"), held, link("dead"), "See the causes"})
	add(o.Transactions.Stuck > 0, trouble{"bad", plural(o.Transactions.Stuck, "stuck transaction"), "Repair what failed and retry, or resolve by hand.", link("txns", "state", "stuck"), "See why"})
	add(o.Transactions.Unattended > 0, trouble{"warn", plural(o.Transactions.Unattended, "unattended transaction"), "No engine has the definition in that version. Deploy it again.", link("txns"), "See transactions"})
	add(o.All.Unrouted > 0, trouble{"warn", plural(o.All.Unrouted, "unrouted message"), "No relay has a route for the topic. Add one, or cancel.", link("messages", "state", "unrouted"), "See which"})
	for _, r := range o.Routes {
		add(r.Paused, trouble{"warn", "Route " + r.Name + " is paused", "Its messages wait until it is resumed.", link("timeline", "id", r.Name), "See who paused it"})
	}
	for _, s := range o.Subscribers {
		add(s.Engines == 0 && s.Pending > 0, trouble{"warn", "Subscriber " + s.Name + " is not running", "Its messages wait for an engine that has it.", link("messages", "subscriber", s.Name, "state", "pending"), "See what waits"})
	}
	return all
}
