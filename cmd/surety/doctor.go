package main

import (
	"cmp"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/surety-tx/surety/internal/config"
	"github.com/surety-tx/surety/internal/connect"
	"github.com/surety-tx/surety/internal/doctor"
	"github.com/surety-tx/surety/internal/report"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check the database, the relays and the destinations, and say what to mend", Args: cobra.NoArgs,
		Example: "  surety doctor --config surety.yaml",
	}
	s := withSettings(cmd, func(s *settings, l *config.Loader) { s.Run.Routing.Flags(l) })
	withJSON(cmd)
	var old config.Duration
	cmd.Flags().Var(&old, "older-than", "the age from which a snapshot, a branch or a backlog is a finding (default 5m)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		routing := s.Run.Routing
		// The doctor creates nothing at a broker.
		for i := range routing.Routes {
			routing.Routes[i].Create = false
		}
		routes, err := connect.Routes(&routing, io.Discard)
		if err != nil {
			return usage(err)
		}
		defer connect.CloseRoutes(routes)
		db, err := s.open(s.connectOptions())
		if err != nil {
			return err
		}
		defer db.Close()
		opts := doctor.Options{Old: time.Duration(old), Connect: db.Check}
		for _, route := range routes {
			name := cmp.Or(route.Name, strings.Join(route.Topics, ","), "default")
			opts.Destinations = append(opts.Destinations, doctor.Destination{Route: name, Transport: route.Transport})
		}
		found := doctor.Run(cmd.Context(), db.Store, opts)
		if err := show(cmd, found, func(w io.Writer) { report.Doctor(w, found) }); err != nil || found.Healthy {
			return err
		}
		return errors.New("the doctor found a problem: see its remedy")
	}
	return cmd
}
