package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/surety-tx/surety"
)

// maxChanged bounds an action, so that it ends within a request.
const maxChanged = 10_000

// order is an action and what it is for: a route, the messages or transactions
// with some handles, or else all the messages that a filter selects.
type order struct {
	action
	route   string
	handles []string
	filter  surety.MessageFilter
}

func (v *visit) order() (o order, err error) {
	if v.opts.ReadOnly {
		return o, refuse(http.StatusForbidden, "This console is read-only.")
	}
	var known bool
	if o.action, known = actionNamed(v.query.Get("do")); !known {
		return o, refuse(http.StatusNotFound, "The console has no such action.")
	}
	// The oldest comes first, which keeps a key's order.
	o.handles = slices.Compact(slices.SortedFunc(slices.Values(v.query["handle"]), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	}))
	switch {
	case o.onRoute != nil:
		if o.route, o.handles = v.query.Get("route"), nil; o.route == "" {
			return o, refuse(http.StatusBadRequest, "No route is given: choose one in the overview.")
		}
	case o.onMessages != nil && len(o.handles) == 0 && v.query.Has("all"):
		o.filter, err = v.messageFilter()
		o.filter.Limit = maxChanged + 1
	case len(o.handles) == 0 || o.handles[0] == "":
		return o, refuse(http.StatusBadRequest, "Nothing is selected: go back, and select a %s.", o.noun())
	case len(o.handles) > pageSize:
		return o, refuse(http.StatusBadRequest, "Select at most %d at a time.", pageSize)
	}
	return o, err
}

// carryOut passes over what has moved on since it was selected, unless all has.
func (v *visit) carryOut(ctx context.Context, o order, reason string, dryRun bool) (total surety.ActionResult, err error) {
	if o.onRoute != nil {
		if dryRun {
			return surety.ActionResult{Changed: 1}, nil
		}
		return o.onRoute(v.store, ctx, surety.RouteAction{Route: o.route, By: v.operator, Reason: reason})
	}
	if len(o.handles) == 0 {
		return o.onMessages(v.store, ctx, surety.MessageAction{Filter: o.filter, All: true, By: v.operator, Reason: reason, DryRun: dryRun})
	}
	var passedOver error
	for _, handle := range o.handles {
		result, err := v.carryOutOne(ctx, o.action, handle, reason, dryRun)
		total.Changed, total.Warning = total.Changed+result.Changed, cmp.Or(total.Warning, result.Warning)
		if movedOn(err) {
			passedOver = err
		} else if err != nil {
			return total, err
		}
	}
	if total.Changed == 0 {
		return total, passedOver
	}
	return total, nil
}

func (v *visit) carryOutOne(ctx context.Context, a action, handle, reason string, dryRun bool) (surety.ActionResult, error) {
	if a.onMessages != nil {
		return a.onMessages(v.store, ctx, surety.MessageAction{Filter: surety.MessageFilter{Handle: handle}, By: v.operator, Reason: reason, DryRun: dryRun})
	}
	return a.onTxns(v.store, ctx, surety.TxnAction{Filter: surety.TxnFilter{Handle: handle}, By: v.operator, Reason: reason, DryRun: dryRun})
}

func movedOn(err error) bool {
	return errors.Is(err, surety.ErrMessageState) || errors.Is(err, surety.ErrMessageNotFound) ||
		errors.Is(err, surety.ErrTxnState) || errors.Is(err, surety.ErrTxnNotFound)
}

// home is the page that shows what became of the order.
func (o order) home() string {
	switch {
	case o.onRoute != nil:
		return link("overview")
	case o.onTxns != nil && len(o.handles) == 1:
		return link("txn", "handle", o.handles[0])
	case o.onTxns != nil:
		return link("txns")
	case len(o.handles) == 1:
		return link("message", "handle", o.handles[0])
	case o.Name == "retry" || o.Name == "discard":
		return link("dead")
	}
	return link("messages")
}
