package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/surety-tx/surety/console"
	"github.com/surety-tx/surety/internal/config"
)

// listenSettings are those of the operator's listener.
type listenSettings struct {
	Address      string `yaml:"listen"`
	ReadOnly     bool   `yaml:"console_read_only"`
	HidePayloads bool   `yaml:"console_hide_payloads"`
}

func (s *listenSettings) flags(l *config.Loader) {
	l.Flags.StringVar(&s.Address, "listen", "", "serve the console, metrics and health checks on `ADDR`, such as 127.0.0.1:8080")
	l.Flags.BoolVar(&s.ReadOnly, "console-read-only", false, "let the console change nothing")
	l.Flags.BoolVar(&s.HidePayloads, "console-hide-payloads", false, "keep payloads, headers and sagas' data out of the console")
}

func (*listenSettings) configure(context.Context, *process) error { return nil }

func (s *listenSettings) attach(_ context.Context, p *process) error {
	if s.Address == "" {
		return nil
	}
	pages, err := console.New(p.db.Store, console.Options{
		Token: string(p.settings.Run.Token), ReadOnly: s.ReadOnly, HidePayloads: s.HidePayloads, Logger: p.logger,
	})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/{$}", pages)
	mux.Handle("GET /metrics", p.metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if p.db.Check(ctx) != nil {
			// Anyone may ask, so the reason is only in the log.
			http.Error(w, "the database is not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return p.serve("console", s.Address, mux, "/healthz", "/readyz")
}
