package offload

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/surety-tx/surety/internal/bucket"
	"github.com/surety-tx/surety/internal/retry"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

const uploadsAtOnce = 8

// AtSend wraps a route's transport. It offloads the large payloads that are
// still in their rows, and restarts the retention time of every payload that it
// sends, which is needed even in a process that has no bucket.
func AtSend(s *store.Store, next transport.Transport) transport.Transport {
	return &sender{store: s, next: next}
}

type sender struct {
	store *store.Store
	next  transport.Transport
}

func (s *sender) isLarge(m transport.Message) bool {
	return m.Blob != nil || s.store.Bucket().Takes(m.Payload)
}

func (s *sender) Publish(ctx context.Context, batch []transport.Message) []transport.Outcome {
	if !slices.ContainsFunc(batch, s.isLarge) {
		return s.next.Publish(ctx, batch)
	}
	batch = slices.Clone(batch)
	outcomes := make([]transport.Outcome, len(batch))
	var small, large []int
	for i, m := range batch {
		if s.isLarge(m) {
			large = append(large, i)
		} else {
			small = append(small, i)
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { s.publish(ctx, batch, small, outcomes) })
	failures := s.prepare(ctx, batch, large)
	s.publish(ctx, batch, slices.DeleteFunc(large, func(i int) bool {
		if failures[i] != nil {
			// Of all failures, only this one never costs an attempt.
			outcomes[i] = transport.Outcome{Status: transport.Throttled, Err: failures[i]}
		}
		return failures[i] != nil
	}), outcomes)
	sending.Wait()
	return outcomes
}

// publish sends the messages at the given places, and fills in their outcomes.
func (s *sender) publish(ctx context.Context, batch []transport.Message, places []int, outcomes []transport.Outcome) {
	if len(places) == 0 {
		return
	}
	messages := make([]transport.Message, len(places))
	for i, place := range places {
		messages[i] = batch[place]
	}
	got, err := retry.Guard(ctx, 0, func(ctx context.Context) ([]transport.Outcome, error) { return s.next.Publish(ctx, messages), nil })
	if err == nil && len(got) != len(messages) {
		err = fmt.Errorf("the transport gave %d outcomes for %d messages", len(got), len(messages))
	}
	for i, place := range places {
		if outcomes[place].Err = err; err == nil {
			outcomes[place] = got[i]
		}
	}
}

// prepare leaves the messages at the given places with a reference to a payload
// that is on record as needed now. It returns the failures, by place.
func (s *sender) prepare(ctx context.Context, batch []transport.Message, places []int) []error {
	ctx, cancel := halfTheTime(ctx, time.Hour)
	defer cancel()
	failures := make([]error, len(batch))
	folder, err := s.store.Folder(ctx, nil)
	var uses []store.BlobUse
	for _, i := range places {
		if m := batch[i]; m.Blob != nil {
			if blob, ok := bucket.Parse(m.Blob.URL); ok && blob.Folder == folder {
				uses = append(uses, store.BlobUse{Name: blob.Name, MessageID: m.ID})
			}
		}
	}
	if len(uses) > 0 {
		err = s.store.SendBlobs(ctx, uses)
	}
	var uploads errgroup.Group
	uploads.SetLimit(uploadsAtOnce)
	for _, i := range places {
		if failures[i] = err; err != nil || batch[i].Blob != nil {
			continue
		}
		uploads.Go(func() error {
			m := batch[i]
			ref, err := retry.Guard(ctx, 0, func(ctx context.Context) (*transport.BlobRef, error) { return s.upload(ctx, folder, m) })
			batch[i].Blob, batch[i].Payload, failures[i] = ref, nil, err
			return nil
		})
	}
	_ = uploads.Wait() // each has put its failure in place
	return failures
}

// upload stores a row's payload, unless an earlier attempt has.
func (s *sender) upload(ctx context.Context, folder string, m transport.Message) (*transport.BlobRef, error) {
	send := sha256.Sum256([]byte(m.SendID))
	name, reused, err := s.store.ReuseBlob(ctx, hex.EncodeToString(send[:16])+"-", randomName())
	if err != nil {
		return nil, err
	}
	b, blob := s.store.Bucket(), bucket.Blob{Folder: folder, Name: name}
	if reused {
		if size, err := b.Objects().Size(ctx, blob.Key()); err == nil && size == int64(len(m.Payload)) {
			return b.Ref(blob, m.Payload), nil
		}
	}
	if err := b.Put(ctx, blob, m.Payload); err != nil {
		return nil, err
	}
	return b.Ref(blob, m.Payload), nil
}
