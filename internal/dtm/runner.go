package dtm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/surety-tx/surety/internal/executor"
	"github.com/surety-tx/surety/internal/retry"
)

// runner makes the calls of the coordinator's transactions.
type runner struct {
	allowed allowList
	retry   retry.Policy
	shares  *shares
	// transport is used without a client, so no redirect can be followed.
	transport *http.Transport
}

func newRunner(allowed allowList, policy retry.Policy, room int) *runner {
	return &runner{allowed: allowed, retry: policy, shares: &shares{room: room, byHost: map[string]int{}}, transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSHandshakeTimeout: 30 * time.Second,
		// Without pings, all calls would keep to one dead HTTP/2 connection.
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
		MaxIdleConnsPerHost:    256,
		IdleConnTimeout:        45 * time.Second,
		MaxResponseHeaderBytes: 64 << 10,
	}}
}

func (*runner) Check(t *executor.Txn) error {
	if _, err := optionsOf(t); err != nil {
		return fmt.Errorf("the record of its options is damaged, so restore the row or resolve it: %w", err)
	}
	return nil
}

// Rules names no breaker: its pace would be that of whichever transaction came
// first, and each has its own retry_interval.
func (*runner) Rules(t *executor.Txn, step int) executor.Rules {
	opts, _ := optionsOf(t) // Check has seen to it
	rules := executor.Rules{Timeout: opts.RequestTimeout.duration(), Retry: retry.Policy{Min: opts.RetryInterval.duration()}}
	switch s := &t.Steps[step]; {
	case s.Type == executor.Sleep && s.Name == stepDelay:
		rules.Wait = opts.Delay.duration()
	case s.Type == executor.Sleep:
		rules.Wait = opts.TimeoutToFail.duration()
	case t.Kind != kindSaga || s.Back:
	case opts.RetryLimit > 0:
		rules.Retry.MaxAttempts = int(opts.RetryLimit) + 1
	default:
		// DTM's users count on this for steps that cannot be compensated.
		rules.Persist = true
	}
	return rules
}

func (r *runner) Call(ctx context.Context, t *executor.Txn, call executor.Call) (executor.DataChange, error) {
	request, headers, err := r.request(ctx, t, call)
	if err != nil {
		return nil, fmt.Errorf("%w step %q: %w, and then retry the transaction", executor.ErrUnrunnable, t.Steps[call.Step].Name, err)
	}
	if request == nil {
		return nil, nil
	}
	release, ok := r.shares.take(request.URL.Host)
	if !ok {
		return nil, &callError{text: request.URL.Host + " was not called: it has too many calls to answer", class: retry.ErrUnavailable}
	}
	defer release()
	a := readAnswer(r.transport.RoundTrip(request))
	if a.meaning == succeeded {
		return nil, nil
	}
	return nil, &callError{
		text:  request.URL.Host + " " + a.describe(headers),
		class: r.classify(t, call, a.meaning),
	}
}

// request returns nil for a branch with no URL.
func (r *runner) request(ctx context.Context, t *executor.Txn, call executor.Call) (request *http.Request, headers map[string]string, err error) {
	var b branch
	err = json.Unmarshal(t.Steps[call.Step].Spec, &b)
	if i := headersIndex(t); i >= 0 && err == nil {
		err = json.Unmarshal(t.Steps[i].Spec, &headers)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("its record is damaged (%w): restore the row", err)
	}
	raw := b.Do
	if call.Undo {
		raw = b.Undo
	}
	if raw == "" {
		return nil, nil, nil
	}
	// The list may have changed since the transaction was stored.
	target, err := r.allowed.check(raw)
	if err != nil {
		return nil, nil, err
	}
	method, branchID, op := http.MethodPost, t.Steps[call.Step].Name, opName(t.Kind, call.Undo)
	if isCheck(t, call.Step) {
		method, branchID, op = http.MethodGet, "00", kindMessage
	}
	if target.RawQuery != "" {
		target.RawQuery += "&"
	}
	target.RawQuery += url.Values{"gid": {t.ID}, "trans_type": {t.Kind}, "branch_id": {branchID}, "op": {op}}.Encode()
	if request, err = http.NewRequestWithContext(ctx, method, "", bytes.NewReader(b.Payload)); err != nil {
		return nil, nil, err
	}
	request.URL = target
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "Surety")
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	return request, headers, nil
}

// classify tells the executor what an answer means. Nil is a failure that costs
// an attempt.
func (r *runner) classify(t *executor.Txn, call executor.Call, m meaning) error {
	opts, _ := optionsOf(t) // Check has seen to it
	sagaAction := t.Kind == kindSaga && !call.Undo
	switch {
	case m == goesOn:
		return executor.NotYet{After: cmp.Or(opts.RetryInterval.duration(), r.retry.Min)}
	case m == refused && sagaAction:
		return executor.ErrSpoiled // not a mere refusal: DTM compensates this step too
	case m == refused && isCheck(t, call.Step):
		return retry.ErrPermanent
	case m == unavailable && (!sagaAction || opts.RetryLimit == 0):
		return retry.ErrUnavailable
	}
	return nil
}

// callError is of a class without saying so in its text.
type callError struct {
	text  string
	class error
}

func (e *callError) Error() string { return e.text }
func (e *callError) Unwrap() error { return e.class }
