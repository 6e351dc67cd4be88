package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/surety-tx/surety/internal/config"
)

// adoptSettings is a [feature]. Its fields' yaml tags are top-level keys of
// the file, spelt as their flags are, with _ for -.
type adoptSettings struct{}

func (*adoptSettings) flags(*config.Loader) {}

func (*adoptSettings) configure(context.Context, *process) error { return nil }

func (*adoptSettings) attach(context.Context, *process) error { return nil }

// adoptCommand is left out of the program while it is nil.
func adoptCommand() *cobra.Command { return nil }
