package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/surety-tx/surety/blob"
	"github.com/surety-tx/surety/internal/config"
	"github.com/surety-tx/surety/internal/store"
)

// bucketSettings is the [feature] of large payloads.
type bucketSettings struct {
	URL       string    `yaml:"bucket"`
	Threshold threshold `yaml:"bucket_threshold"`
}

func (b *bucketSettings) flags(l *config.Loader) {
	l.Flags.StringVar(&b.URL, "bucket", "", "the `URL` of the bucket for large payloads and the archive: file:///PATH or s3://NAME")
	l.Flags.Var(&b.Threshold, "bucket-threshold", "the largest payload that travels in its message (default 256KiB)")
}

func (b *bucketSettings) configure(ctx context.Context, p *process) error {
	if b.URL == "" && b.Threshold != 0 {
		return usagef("--bucket-threshold is set, and there is no bucket: pass --bucket URL")
	}
	if b.URL == "" {
		return nil
	}
	bucket, err := blob.Open(ctx, b.URL, blob.Options{Threshold: int(b.Threshold)})
	if err != nil {
		return usage(err)
	}
	p.onExit(func() { _ = bucket.Close() })
	p.dbOptions.Bucket = bucket
	return nil
}

func (*bucketSettings) attach(context.Context, *process) error { return nil }

// threshold is a number of bytes; zero means that it is not set.
type threshold int

func (t *threshold) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > store.MaxPayload {
		return errors.New("it must be a size from 1 byte to 8MiB, such as 256KiB")
	}
	*t = threshold(size)
	return nil
}

func (t *threshold) String() string { return strconv.Itoa(int(*t)) }

func (*threshold) Type() string { return "SIZE" }
