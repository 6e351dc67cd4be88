package webhook_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/webhook"
)

// receiver acknowledges each delivery of topic "orders" once it is in the channel.
func receiver(t *testing.T, opts webhook.ReceiverOptions) (*webhook.Receiver, chan transport.Delivery) {
	t.Helper()
	opts.Source = "partner"
	r, err := webhook.NewReceiver(opts)
	if err != nil {
		t.Fatal(err)
	}
	stream, err := r.Subscribe(t.Context(), transport.Subscription{Subscriber: "billing", Topic: "orders", Prefetch: 1})
	if err != nil {
		t.Fatal(err)
	}
	got := make(chan transport.Delivery, 16)
	go func() {
		for deliveries, err := stream.Receive(t.Context()); err == nil; deliveries, err = stream.Receive(t.Context()) {
			got <- deliveries[0]
			deliveries[0].Ack()
		}
	}()
	return r, got
}

// signed is a request from the Standard Webhooks library; headers are pairs.
func signed(secret string, at time.Time, body string, headers ...string) *http.Request {
	key, _ := standardwebhooks.NewWebhook(secret)
	signature, _ := key.Sign("msg_1", at, []byte(body))
	request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	headers = append([]string{"webhook-id", "msg_1", "webhook-timestamp", strconv.FormatInt(at.Unix(), 10), "webhook-signature", signature}, headers...)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return request
}

func wantAnswer(t *testing.T, name string, r http.Handler, request *http.Request, want int) {
	t.Helper()
	answer := httptest.NewRecorder()
	r.ServeHTTP(answer, request)
	if answer.Code != want {
		t.Fatalf("%s: got %d %s, want %d", name, answer.Code, answer.Body, want)
	}
}

func TestOnlyGenuineRequestsAreDelivered(t *testing.T) {
	r, got := receiver(t, webhook.ReceiverOptions{Secrets: []string{secret, oldSecret}, Topic: "orders", MaxBodyBytes: 8})
	now := time.Now()
	altered, chunked := signed(secret, now, "a"), signed(secret, now, "123456789")
	altered.Body, chunked.ContentLength = io.NopCloser(strings.NewReader("b")), -1
	for name, request := range map[string]*http.Request{
		"another secret": signed("whsec_b3RoZXI=", now, "a"), "too old": signed(secret, now.Add(-time.Hour), "a"),
		"another id": signed(secret, now, "a", "webhook-id", "msg_2"), "another body": altered,
		"unsigned": signed(secret, now, "a", "webhook-signature", ""),
	} {
		wantAnswer(t, name, r, request, http.StatusUnauthorized)
	}
	wantAnswer(t, "too long", r, chunked, http.StatusRequestEntityTooLarge)
	wantAnswer(t, "gzip", r, signed(secret, now, "a", "Content-Encoding", "gzip"), http.StatusUnsupportedMediaType)
	wantAnswer(t, "GET", r, httptest.NewRequest(http.MethodGet, "/", nil), http.StatusMethodNotAllowed)
	wantAnswer(t, "new secret", r, signed(secret, now, "12345678"), http.StatusNoContent)
	wantAnswer(t, "old secret", r, signed(oldSecret, now, "a"), http.StatusNoContent)
	if len(got) != 2 {
		t.Errorf("%d deliveries, want 2", len(got))
	}
}

func TestUnsignedHeadersCannotChangeTheIdentity(t *testing.T) {
	r, got := receiver(t, webhook.ReceiverOptions{Secrets: []string{secret}})
	wantAnswer(t, "event", r, signed(secret, time.Now(), "a", "ce-specversion", "1.0", "ce-id", "other", "ce-source", "other",
		"ce-subject", "orders", "Authorization", "Bearer token"), http.StatusNoContent)
	if m := (<-got).Message; m.ID != "msg_1" || m.Source != "partner" || len(m.Headers) > 0 {
		t.Errorf("got %+v", m)
	}
}

func TestRequestThatNobodyTakesIsNotConfirmed(t *testing.T) {
	r, _ := receiver(t, webhook.ReceiverOptions{Secrets: []string{secret}})
	wantAnswer(t, "no topic", r, signed(secret, time.Now(), "a"), http.StatusBadRequest)
	wantAnswer(t, "no subscriber", r, signed(secret, time.Now(), "a", "ce-specversion", "1.0", "ce-type", "refunds"), http.StatusServiceUnavailable)
}

func TestMalformedEventIsDeliveredWithItsBytes(t *testing.T) {
	r, got := receiver(t, webhook.ReceiverOptions{Secrets: []string{secret}, Topic: "orders"})
	wantAnswer(t, "event", r, signed(secret, time.Now(), "{", "Content-Type", "application/cloudevents+json"), http.StatusNoContent)
	if d := <-got; d.Err == nil || string(d.Message.Payload) != "{" || d.Message.ID != "msg_1" {
		t.Errorf("got %+v", d)
	}
}

func TestReceiverIsNeverOpenByAccident(t *testing.T) {
	for _, opts := range []webhook.ReceiverOptions{
		{Source: "s"}, {Source: "s", Secrets: []string{""}}, {Source: "s", Secrets: []string{secret}, Unsigned: true}, {Secrets: []string{secret}},
	} {
		if _, err := webhook.NewReceiver(opts); err == nil {
			t.Errorf("%+v is accepted", opts)
		}
	}
}
