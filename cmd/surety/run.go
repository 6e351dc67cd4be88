package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/config"
	"github.com/surety-tx/surety/internal/connect"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run", Short: "Relay messages and coordinate transactions until stopped", Args: cobra.NoArgs}
	s := withSettings(cmd, func(s *settings, l *config.Loader) {
		for _, f := range s.features() {
			f.flags(l)
		}
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p := &process{settings: s, logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)), dbOptions: s.connectOptions().DB}
		defer p.close()
		if err := p.assemble(cmd.Context()); err != nil {
			return err
		}
		return p.run(cmd.Context())
	}
	return cmd
}

// runSettings are those of the engine and its routes.
type runSettings struct {
	To          string          `yaml:"to"`
	MaxAttempts config.Count    `yaml:"max_attempts"`
	RetryMin    config.Duration `yaml:"retry_min"`
	RetryMax    config.Duration `yaml:"retry_max"`
	SendTimeout config.Duration `yaml:"send_timeout"`
	Lease       config.Duration `yaml:"lease"`
	OnDead      string          `yaml:"on_dead"`
	Token       config.Secret   `yaml:"token"`
}

func (r *runSettings) flags(l *config.Loader) {
	l.Flags.StringVar(&r.To, "to", "", "the destination's `URL`")
	l.Flags.Var(&r.MaxAttempts, "max-attempts", "")
	l.Flags.Var(&r.RetryMin, "retry-min", "")
	l.Flags.Var(&r.RetryMax, "retry-max", "")
	l.Flags.Var(&r.SendTimeout, "send-timeout", "")
	l.Flags.Var(&r.Lease, "lease", "")
	l.Flags.StringVar(&r.OnDead, "on-dead", "", "")
	l.Secret(&r.Token, "token", "the listeners' token")
}

func (r *runSettings) configure(_ context.Context, p *process) error {
	p.engineOptions = surety.EngineOptions{
		Retry: surety.RetryPolicy{MaxAttempts: int(r.MaxAttempts), Min: time.Duration(r.RetryMin), Max: time.Duration(r.RetryMax)},
		Lease: time.Duration(r.Lease), Logger: p.logger,
	}
	if r.To == "" {
		return nil
	}
	t, err := connect.Destination(r.To, connect.DestinationOptions{Stdout: os.Stdout})
	if err != nil {
		return usage(err)
	}
	p.onExit(func() { connect.CloseDestination(t) })
	p.engineOptions.Routes = []surety.Route{{Transport: t, Timeout: time.Duration(r.SendTimeout), OnDead: surety.DeadPolicy(r.OnDead)}}
	return nil
}

func (*runSettings) attach(context.Context, *process) error { return nil }
