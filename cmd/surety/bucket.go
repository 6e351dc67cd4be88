package main

import (
	"context"

	"github.com/surety-tx/surety/internal/config"
)

// bucketSettings is a [feature]. Its fields' yaml tags are top-level keys of
// the file, spelt as their flags are, with _ for -.
type bucketSettings struct{}

func (*bucketSettings) flags(*config.Loader) {}

func (*bucketSettings) configure(context.Context, *process) error { return nil }

func (*bucketSettings) attach(context.Context, *process) error { return nil }
