package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/surety-tx/surety"
)

func pauseCommand() *cobra.Command {
	return routeCommand(&cobra.Command{Use: "pause ROUTE", Short: "Stop sending on a route; its messages wait"}, true)
}

func resumeCommand() *cobra.Command {
	return routeCommand(&cobra.Command{Use: "resume ROUTE", Short: "Send on a paused route again"}, false)
}

func routeCommand(cmd *cobra.Command, paused bool) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf(`%q takes one route's name, as "surety status" lists it; that of --to is "default"`, cmd.CommandPath())
		}
		return nil
	}
	reason := reasonFlag(cmd)
	return onStore(cmd, func(store *surety.Store, args []string) error {
		act, did, already := store.ResumeRoute, "is resumed", "was not paused"
		if paused {
			act, did, already = store.PauseRoute, "is paused", "was paused already"
		}
		result, err := act(cmd.Context(), surety.RouteAction{Route: args[0], By: operator(), Reason: *reason})
		if err != nil {
			return err
		}
		changed := result.Changed > 0
		if !changed {
			did = already
		}
		return show(cmd, map[string]any{"route": args[0], "paused": paused, "changed": changed}, func(w io.Writer) {
			fmt.Fprintf(w, "Route %q %s.\n", args[0], did)
		})
	})
}
