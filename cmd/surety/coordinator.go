package main

import (
	"context"

	"github.com/surety-tx/surety/internal/config"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/dtm"
)

// coordinatorSettings are those of the HTTP coordinator.
type coordinatorSettings struct {
	Address string   `yaml:"coordinator_listen"`
	Allow   []string `yaml:"allow_url"`
}

func (s *coordinatorSettings) flags(l *config.Loader) {
	l.Flags.StringVar(&s.Address, "coordinator-listen", "", "serve the HTTP coordinator, in DTM's protocol, on `ADDR`, such as 127.0.0.1:36789")
	l.Flags.StringArrayVar(&s.Allow, "allow-url", nil, "let the coordinator call the URLs under `PREFIX`; repeat it for each service")
}

func (s *coordinatorSettings) configure(context.Context, *process) error {
	if s.Address == "" && len(s.Allow) > 0 {
		return usagef("--allow-url is for the coordinator, which is off: pass --coordinator-listen ADDR too")
	}
	return nil
}

func (s *coordinatorSettings) attach(_ context.Context, p *process) error {
	if s.Address == "" {
		return nil
	}
	coordinator, err := dtm.New((*core.Engine)(p.engine), dtm.Options{Allow: s.Allow})
	if err != nil {
		return usage(err)
	}
	if len(s.Allow) == 0 {
		p.logger.Warn("the coordinator may call no URL: pass --allow-url PREFIX for each service")
	}
	p.hasWork = true
	return p.serve("coordinator", s.Address, coordinator)
}
