package console

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/surety-tx/surety"
)

type confirmation struct {
	Action action
	surety.ActionResult
	// Selection says what is to be changed, a line each.
	Selection []string
	// PassedOver counts the selected ones whose state does not allow it.
	PassedOver int
	// Grown means that more match than were confirmed before.
	Grown        bool
	Submit, Back string
	Operator     string
}

// confirm shows what an order would do, by a dry run.
func (v *visit) confirm(ctx context.Context) (page, error) {
	// What is enqueued after this page is shown is not confirmed by it.
	if filter, err := v.messageFilter(); err == nil && v.query.Has("all") && (filter.Until.IsZero() || filter.Until.After(v.now)) {
		v.query.Set("until", v.now.Add(time.Microsecond).UTC().Format(time.RFC3339Nano))
	}
	o, err := v.order()
	if err != nil {
		return page{}, err
	}
	result, err := v.rehearse(ctx, o)
	if err != nil {
		return page{}, err
	}
	return v.ask(ctx, o, result, false)
}

func (v *visit) rehearse(ctx context.Context, o order) (surety.ActionResult, error) {
	result, err := v.carryOut(ctx, o, "", true)
	switch {
	case err != nil:
	case result.Changed == 0:
		err = refuse(http.StatusConflict, "No %s that matches can be %s now.", o.noun(), o.Done)
	case result.Changed > maxChanged:
		err = refuse(http.StatusBadRequest, "More than %s messages match. Narrow the list by topic or time, or use the command line, which has no limit.", number(maxChanged))
	}
	return result, err
}

func (v *visit) ask(ctx context.Context, o order, result surety.ActionResult, grown bool) (page, error) {
	selection, err := v.selection(ctx, o)
	title := fmt.Sprintf("%s %s?", o.Verb, plural(result.Changed, o.noun()))
	if o.Name == "resolve-completed" || o.Name == "resolve-compensated" {
		title = o.Verb + "?"
	}
	return page{Title: title, Data: confirmation{
		Action: o.action, ActionResult: result, Selection: selection, PassedOver: max(len(o.handles)-result.Changed, 0), Grown: grown,
		Submit: relink(v.query), Back: o.home(), Operator: v.operator,
	}}, err
}

func (v *visit) selection(ctx context.Context, o order) (lines []string, err error) {
	if o.onRoute != nil {
		return []string{o.route}, nil
	}
	for _, handle := range o.handles {
		if o.onTxns != nil {
			found, err := v.store.Txns(ctx, surety.TxnFilter{Handle: handle})
			if err != nil {
				return nil, err
			}
			for _, t := range found.Txns {
				lines = append(lines, fmt.Sprintf("%s: %s · %s", t.State, t.Name, t.ID))
			}
			continue
		}
		found, err := v.store.Messages(ctx, surety.MessageFilter{Handle: handle, Limit: 1})
		if err != nil {
			return nil, err
		}
		for _, m := range found.Messages {
			lines = append(lines, fmt.Sprintf("%s: %s · %s", m.State, m.Topic, label(m)))
		}
	}
	if len(o.handles) == 0 {
		for _, name := range []string{"state", "cause", "search", "topic", "route", "subscriber", "since", "until"} {
			if value := v.query.Get(name); value != "" {
				lines = append(lines, name+": "+value)
			}
		}
	}
	return lines, nil
}

func label(m surety.StoredMessage) string {
	if m.Key == "" {
		return m.ID
	}
	return m.Key + " · " + m.ID
}

const (
	maxForm = 16 << 10
	// actionTimeout bounds an action, which goes on if the browser leaves.
	actionTimeout = 2 * time.Minute
)

// perform carries out a confirmed order, and sends the browser to its result.
func (v *visit) perform(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	o, err := v.order()
	if err != nil {
		return err
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	confirmed, err := strconv.Atoi(r.PostFormValue("confirmed"))
	if err != nil {
		return refuse(http.StatusBadRequest, "The action was not confirmed, or its reason is too long: go back, and confirm it.")
	}
	result, err := v.rehearse(ctx, o)
	if err != nil {
		return err
	}
	if result.Changed > confirmed {
		p, err := v.ask(ctx, o, result, true)
		if err != nil {
			return err
		}
		return v.render(w, http.StatusConflict, "confirm", p)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), actionTimeout)
	defer cancel()
	if result, err = v.carryOut(ctx, o, r.PostFormValue("reason"), false); err != nil && result.Changed > 0 {
		why := v.explain(err)
		return refuse(why.status, "%s %s, and then it failed. %s", plural(result.Changed, o.noun()), o.Done, why.text)
	} else if err != nil {
		return err
	}
	// http.Redirect would add the path, which is wrong under a prefix.
	w.Header().Set("Location", fmt.Sprintf("%s&did=%s&count=%d", o.home(), o.Name, result.Changed))
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// notice says what the action did that led to this page.
func (v *visit) notice() string {
	a, known := actionNamed(v.query.Get("did"))
	count, err := strconv.Atoi(v.query.Get("count"))
	if !known || err != nil {
		return ""
	}
	return plural(count, a.noun()) + " " + a.Done + "."
}
