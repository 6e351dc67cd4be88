package webhook_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/surety-tx/surety/transport/webhook"
)

func TestPingReachesNoHandlerAndNoticesADeadGateway(t *testing.T) {
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the handler got %s %s", r.Method, r.URL) })
	if err := sender(t, url+"/hook?token=t", webhook.Options{}).Ping(t.Context()); err != nil {
		t.Error(err)
	}
	gateway := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	gateway.Config.DisableGeneralOptionsHandler = true
	gateway.Start()
	defer gateway.Close()
	if err := sender(t, gateway.URL, webhook.Options{}).Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "answered 502") {
		t.Errorf("got %v, want the gateway's answer", err)
	}
}
