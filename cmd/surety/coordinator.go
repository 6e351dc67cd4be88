package main

import (
	"context"

	"github.com/surety-tx/surety/internal/config"
)

// coordinatorSettings is a [feature]. Its fields' yaml tags are top-level keys of
// the file, spelt as their flags are, with _ for -.
type coordinatorSettings struct{}

func (*coordinatorSettings) flags(*config.Loader) {}

func (*coordinatorSettings) configure(context.Context, *process) error { return nil }

func (*coordinatorSettings) attach(context.Context, *process) error { return nil }
