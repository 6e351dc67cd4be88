package access

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/testenv"
)

func TestGuard(t *testing.T) {
	const local, other = "http://127.0.0.1:8080", "http://shop.example"
	for _, c := range []struct {
		name, token, method, url string
		headers                  map[string]string
		want                     int
	}{
		{"loopback needs no token", "", "POST", local, nil, 200},
		{"nor does localhost", "", "GET", "http://localhost:8080", nil, 200},
		{"nor IPv6", "", "GET", "http://[::1]:8080", nil, 200},
		{"a rebound name is refused", "", "GET", other, nil, 403},
		{"also if it starts like loopback", "", "GET", "http://127.0.0.1.shop.example", nil, 403},
		{"another origin cannot read", "", "GET", local, map[string]string{"Origin": other}, 403},
		{"nor can another port", "", "POST", local, map[string]string{"Origin": "http://127.0.0.1:9090"}, 403},
		{"its own page can post", "", "POST", local, map[string]string{"Origin": local}, 200},
		{"also with no referrer", "", "POST", local, map[string]string{"Origin": "null", "Sec-Fetch-Site": "same-origin"}, 200},
		{"another machine is refused", "", "GET", local, map[string]string{"peer": "192.0.2.1:4000"}, 403},
		{"also through a proxy here", "", "GET", local, map[string]string{"X-Forwarded-For": "192.0.2.1"}, 403},
		{"unless it has the token", "key", "GET", other, map[string]string{"peer": "192.0.2.1:4000", "Via": "1.1 proxy", "Authorization": "Bearer key"}, 200},
		{"a token holds on loopback too", "key", "GET", local, nil, 401},
		{"a Bearer token", "key", "POST", other, map[string]string{"Authorization": "bearer key"}, 200},
		{"a wrong one", "key", "GET", other, map[string]string{"Authorization": "Bearer ke"}, 401},
		{"a Basic password", "key", "GET", other, map[string]string{"Authorization": "Basic YTprZXk="}, 200},
		{"a Basic user", "key", "GET", other, map[string]string{"Authorization": "Basic a2V5Og=="}, 401},
		{"another site's form with a saved password", "key", "POST", other, map[string]string{"Authorization": "Basic YTprZXk=", "Sec-Fetch-Site": "cross-site"}, 403},
		{"an open path", "key", "GET", other + "/healthz", nil, 200},
		{"only for reading", "key", "POST", other + "/healthz", nil, 401},
		{"and not what is under it", "key", "GET", other + "/healthz/../metrics", nil, 401},
	} {
		r, w, reached := httptest.NewRequest(c.method, c.url, nil), httptest.NewRecorder(), false
		r.RemoteAddr = cmp.Or(c.headers["peer"], "127.0.0.1:4000")
		for name, value := range c.headers {
			r.Header.Set(name, value)
		}
		Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true }), Options{Token: c.token, Open: []string{"/healthz"}}).ServeHTTP(w, r)
		if w.Code != c.want || reached != (c.want == http.StatusOK) {
			t.Errorf("%s: got %d, reached %t", c.name, w.Code, reached)
		}
	}
}

func TestOnlyLoopbackStartsWithoutAToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "8080", ""} {
		if server, err := Listen(address, Options{}); !errors.Is(err, ErrAddress) {
			t.Errorf("%q: %v", address, err)
			if err == nil {
				server.Close()
			}
		}
	}
}

func TestStoppingWaitsForARequestUpToTheDeadline(t *testing.T) {
	for name, drain := range map[string]time.Duration{"answered": time.Minute, "cut off": time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			server, err := Listen("127.0.0.1:0", Options{})
			if err != nil {
				t.Fatal(err)
			}
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			handler := func(w http.ResponseWriter, r *http.Request) {
				stop()
				testenv.Eventually(t, "the listener to close", func() bool {
					conn, err := net.Dial("tcp", server.Addr())
					return err != nil || conn.Close() != nil
				})
				if name == "cut off" {
					<-r.Context().Done()
				}
				_, _ = io.WriteString(w, "done")
			}
			stopped := make(chan error)
			go func() { stopped <- server.Serve(ctx, http.HandlerFunc(handler), drain, slog.Default()) }()
			response, err := http.Get("http://" + server.Addr())
			if err == nil {
				response.Body.Close()
			}
			if (err == nil) != (name == "answered") {
				t.Errorf("the request's error is %v", err)
			}
			if err := <-stopped; err != nil {
				t.Error(err)
			}
		})
	}
}
