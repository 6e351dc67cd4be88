package main

import (
	"context"

	"github.com/surety-tx/surety/internal/config"
)

// retentionSettings is a [feature]. Its fields' yaml tags are top-level keys of
// the file, spelt as their flags are, with _ for -.
type retentionSettings struct{}

func (*retentionSettings) flags(*config.Loader) {}

func (*retentionSettings) configure(context.Context, *process) error { return nil }

func (*retentionSettings) attach(context.Context, *process) error { return nil }
