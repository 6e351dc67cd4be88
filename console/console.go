// Package console is the operator's web page: what is late, why, and what to do
// about it. It is rendered on the server and loads nothing from the network.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/access"
	"github.com/surety-tx/surety/internal/store"
)

// Options say who may use a console, and for what. With neither Token nor
// Authorize, it answers only requests made on this machine to a loopback host.
type Options struct {
	// Token must come with each request: as a Bearer token, or as the password
	// of Basic authentication with any user.
	Token string
	// Authorize admits requests by the application's own login. The operator
	// that it names is recorded with each action.
	Authorize func(*http.Request) (operator string, ok bool)
	// ReadOnly offers no action, and refuses any.
	ReadOnly bool
	// HidePayloads keeps messages' payloads and headers, and transactions'
	// data, off every page. Keys, ids and errors still show.
	HidePayloads bool
	// Others are further services' stores, which timelines take in.
	Others []*surety.Store
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

type console struct {
	store     *surety.Store
	opts      Options
	templates *template.Template
	assets    map[string]asset
}

// New returns the console of a store. All of its pages are at the one path where
// it is mounted, and differ in the query, so any path will do.
func New(s *surety.Store, opts Options) (http.Handler, error) {
	if s == nil || slices.Contains(opts.Others, nil) {
		return nil, errors.New("a console got a nil store: pass db.Store()")
	}
	opts.Others, opts.Logger = slices.Clone(opts.Others), cmp.Or(opts.Logger, slog.Default())
	c := &console{store: s, opts: opts}
	if err := c.loadFiles(); err != nil {
		return nil, fmt.Errorf("loading the console's files: %w", err)
	}
	if opts.Token == "" && opts.Authorize != nil {
		return http.NewCrossOriginProtection().Handler(c), nil
	}
	return access.Guard(c, access.Options{Token: opts.Token}), nil
}

const (
	policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
	// readTimeout bounds the database's work for one page.
	readTimeout = 30 * time.Second
	pageSize    = 50
)

// visit is one request, with what every page needs.
type visit struct {
	*console
	query    url.Values
	operator string
	source   string
	now      time.Time
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "same-origin")
	w.Header().Set("Cache-Control", "no-store")
	operator, ok := c.admit(r)
	if !ok {
		http.Error(w, "you may not use this console: sign in as an operator", http.StatusForbidden)
		return
	}
	v := &visit{console: c, operator: operator}
	if err := v.answer(w, r); err != nil && r.Context().Err() == nil {
		v.fail(w, err)
	}
}

func (c *console) admit(r *http.Request) (operator string, ok bool) {
	if c.opts.Authorize != nil {
		if operator, ok = c.opts.Authorize(r); !ok || operator != "" {
			return operator, ok
		}
	}
	user, _, _ := r.BasicAuth()
	if user == c.opts.Token {
		user = "" // typed into both fields, it must not reach the record
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return cmp.Or(user, "console") + "@" + host, true
}

func (v *visit) answer(w http.ResponseWriter, r *http.Request) (err error) {
	// A filter that cannot be read must not be dropped: an action would take more.
	if v.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return refuse(http.StatusBadRequest, "The address is damaged: follow a link from the overview.")
	}
	if !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodPost}, r.Method) {
		w.Header().Set("Allow", "GET, HEAD, POST")
		return refuse(http.StatusMethodNotAllowed, "The console takes GET and POST.")
	}
	if a, ok := v.assets[v.query.Get("asset")]; ok {
		a.serve(w, r)
		return nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	if v.source, err = (*store.Store)(v.store).Source(ctx, nil); err != nil {
		return err
	}
	if v.now, err = (*store.Store)(v.store).Now(ctx); err != nil {
		return err
	}
	name := cmp.Or(v.query.Get("view"), "overview")
	if r.Method == http.MethodPost {
		return v.perform(ctx, w, r)
	} else if name == "payload" {
		return v.download(ctx, w)
	}
	view, ok := map[string]func(context.Context) (page, error){
		"overview": v.overview, "messages": v.messages, "message": v.message, "dead": v.dead,
		"txns": v.txns, "txn": v.txn, "timeline": v.timeline, "confirm": v.confirm,
	}[name]
	if !ok {
		return refuse(http.StatusNotFound, "The console has no such page.")
	}
	p, err := view(ctx)
	if err != nil {
		return err
	}
	return v.render(w, http.StatusOK, name, p)
}
