package saga_test

import (
	"strings"
	"testing"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/testenv"
	"github.com/surety-tx/surety/saga"
)

func TestRefusalPastThePointOfNoReturnLeavesTheStepWaiting(t *testing.T) {
	s := onSQLite(t)
	d := s.define(s.remote("charge").PointOfNoReturn(), await("shipped", 0))
	s.start(d, "a")
	s.reach(d, "a", "shipped", "waiting")
	for _, reason := range []string{"no courier", "still no courier"} {
		must(t, s.Inbox("sagas", saga.Receive(s.DB.DB)).Handle(t.Context(), surety.Message{ID: reason, Payload: []byte(reason),
			Headers: map[string]string{"surety-saga": "checkout", "surety-saga-id": "a", "surety-step": "shipped", "surety-refused": "true"}}))
		testenv.Eventually(t, "the refusal to be taken", func() bool {
			r, err := saga.Get(t.Context(), s.Store(), d, "a")
			return err == nil && (r.State == surety.TxnCompleted || strings.HasSuffix(r.Error, reason))
		})
		s.wait(d, "a", surety.TxnStuck, reason)
	}
	must(t, s.trySignal(d, "a", "shipped", "1Z"))
	s.reach(d, "a", "shipped", "done")
	if o := s.wait(d, "a", surety.TxnCompleted, ""); o.Tracking != "1Z" {
		t.Errorf("state: %+v", o)
	}
}

func TestSignalThatDoesNotDecodeHidesNoLaterOne(t *testing.T) {
	s := onSQLite(t)
	d := saga.Define("checkout", 1, await("shipped", time.Second))
	s.start(d, "a")
	for _, payload := range []string{`7`, `{`, `"first"`, `9`, `"second"`} {
		must(t, s.Inbox("sagas", saga.Receive(s.DB.DB)).Handle(t.Context(), surety.Message{ID: payload, Payload: []byte(payload),
			Headers: map[string]string{"surety-saga": "checkout", "surety-saga-id": "a", "surety-step": "shipped"}}))
	}
	s.serve(d)
	if o := s.wait(d, "a", surety.TxnCompleted, ""); o.Tracking != "first" {
		t.Errorf("state: %+v", o)
	}
}
