package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"
)

// withJSON gives cmd the flag --json.
func withJSON(cmd *cobra.Command) { cmd.Flags().Bool("json", false, "print the result as JSON") }

// show prints a command's result: as JSON with --json, or else by calling text.
func show(cmd *cobra.Command, result any, text func(io.Writer)) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
	}
	text(cmd.OutOrStdout())
	return nil
}
