// Package access is the one guard of every HTTP listener. On loopback it needs
// no token; anywhere else it does not start without one.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Options say who may make a request.
type Options struct {
	// Token, if not empty, must come with each request: as a Bearer token, or
	// as the password of Basic authentication with any user.
	Token string
	// Open are paths that anyone may GET, such as those of health checks.
	Open []string
}

// Guard passes on only the requests that opts allow. Without a token, those
// are the ones made on this machine.
func Guard(next http.Handler, opts Options) http.Handler {
	// A browser attaches Basic credentials to a form of any other site as well.
	protected := http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case slices.Contains(opts.Open, r.URL.Path) && (r.Method == http.MethodGet || r.Method == http.MethodHead):
			next.ServeHTTP(w, r)
		case opts.Token != "" && !hasToken(r, opts.Token):
			w.Header().Set("WWW-Authenticate", `Basic realm="Surety", charset="UTF-8"`)
			http.Error(w, "the token is missing or wrong: send it as a Bearer token, or as the password of any user", http.StatusUnauthorized)
		case opts.Token == "" && (!namesLoopback(r.RemoteAddr) || forwarded(r)):
			http.Error(w, "without a token, a request must come from this machine, and not through a proxy: set a token", http.StatusForbidden)
		case opts.Token == "" && !namesLoopback(r.Host):
			// A page elsewhere can point its own name at 127.0.0.1 (DNS rebinding).
			http.Error(w, "without a token, the host must be localhost or a loopback address: use one, or set SURETY_TOKEN", http.StatusForbidden)
		case opts.Token == "" && !sameOrigin(r):
			http.Error(w, "a page of another origin may not call this address", http.StatusForbidden)
		default:
			protected.ServeHTTP(w, r)
		}
	})
}

func hasToken(r *http.Request, token string) bool {
	_, given, isBasic := r.BasicAuth()
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); !isBasic && strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(rest)
	}
	// Hashes are of one length, so the time does not tell the token's either.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func namesLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

// forwarded spots a proxy on this machine, which makes anyone's request look local.
func forwarded(r *http.Request) bool {
	return slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Real-Ip"}, func(name string) bool { return r.Header.Get(name) != "" })
}

func sameOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	// Under a strict referrer policy, a browser gives its own page's forms the origin "null".
	return origin == "" || r.Header.Get("Sec-Fetch-Site") == "same-origin" ||
		strings.EqualFold(origin, "http://"+r.Host) || strings.EqualFold(origin, "https://"+r.Host)
}
