package console

import (
	"context"

	"github.com/surety-tx/surety"
)

type txnList struct {
	surety.TxnPage
	Offers []action
}

func finished(t surety.Txn) bool {
	return t.State == surety.TxnCompleted || t.State == surety.TxnCompensated
}

func (v *visit) txns(ctx context.Context) (p page, err error) {
	filter := surety.TxnFilter{Search: v.query.Get("search"), State: surety.TxnState(v.query.Get("state")), Page: v.query.Get("page"), Limit: pageSize}
	var list txnList
	if list.TxnPage, err = v.store.Txns(ctx, filter); err != nil {
		return p, err
	}
	unfinished := false
	for _, t := range list.Txns {
		unfinished = unfinished || !finished(t)
	}
	list.Offers = v.offers(func(a action) bool { return unfinished && (a.Name == "retry-txn" || a.Name == "abort") })
	return page{Title: "Transactions", Section: "txns", Data: list}, nil
}

type txnDetail struct {
	surety.Txn
	Diagram diagram
	Body    excerpt
	Story   []moment
	Offers  []action
}

func (v *visit) txn(ctx context.Context) (page, error) {
	handle := v.query.Get("handle")
	t, err := v.store.Txn(ctx, handle)
	if err != nil {
		return page{}, err
	}
	if v.opts.HidePayloads {
		t.Data = nil
	}
	events := make([]surety.TimelineEvent, len(t.Log))
	for i, e := range t.Log {
		events[i] = surety.TimelineEvent{At: e.At, Event: e.Event, Step: e.Step, Detail: e.Detail, By: e.By}
	}
	// A dry run knows what the transaction allows.
	offers := v.offers(func(a action) bool {
		if a.onTxns == nil || finished(t) {
			return false
		}
		_, err := a.onTxns(v.store, ctx, surety.TxnAction{Filter: surety.TxnFilter{Handle: handle}, DryRun: true})
		return err == nil
	})
	detail := txnDetail{t, draw(t), excerptOf(string(t.Data)), v.moments(events), offers}
	return page{Title: t.Name + " " + t.ID, Section: "txns", Live: !finished(t), Data: detail}, nil
}
