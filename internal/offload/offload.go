// Package offload moves large payloads to a bucket on their way out, and brings
// them back on their way in. It wraps the ends, so the relay knows nothing of it.
package offload

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	"github.com/surety-tx/surety/internal/bucket"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// enqueuePatience is how long a caller's transaction waits for the bucket when
// the payload could as well go into the row.
const enqueuePatience = 5 * time.Second

// AtEnqueue stores the messages' large payloads, and puts references in their
// place. If the bucket fails, those that fit a row stay, and are offloaded at send.
func AtEnqueue(ctx context.Context, s *store.Store, c store.Conn, messages []store.NewMessage) error {
	b, down := s.Bucket(), false
	for i := range messages {
		m := &messages[i]
		fits := len(m.Payload) <= store.MaxPayload
		if !b.Takes(m.Payload) || (down && fits) {
			continue
		}
		folder, err := s.Folder(ctx, c)
		if err != nil {
			return err
		}
		blob := bucket.Blob{Folder: folder, Name: randomName()}
		upload, cancel := ctx, func() {}
		if fits {
			upload, cancel = halfTheTime(ctx, enqueuePatience)
		}
		err = b.Put(upload, blob, m.Payload)
		cancel()
		if down = err != nil; down && fits {
			continue
		}
		if err != nil {
			return err
		}
		ref, _ := json.Marshal(b.Ref(blob, m.Payload)) // strings and a number always encode
		m.DataRef, m.Payload = string(ref), nil
	}
	return nil
}

// Handler is what a subscription calls for a message.
type Handler = func(context.Context, transport.Message) error

// Fetching gives handle the bytes of a payload that is in the store's bucket.
func Fetching(s *store.Store, handle Handler) Handler {
	return func(ctx context.Context, m transport.Message) error {
		if m.Blob == nil {
			return handle(ctx, m)
		}
		fetch, cancel := halfTheTime(ctx, time.Hour)
		payload, release, err := s.Bucket().Get(fetch, m.Blob)
		cancel()
		if err != nil {
			return err
		}
		defer release()
		m.Payload, m.Blob = payload, nil
		return handle(ctx, m)
	}
}

// halfTheTime keeps a slow bucket from using up the time of the send or handler
// that follows, whose timeout would cost the message an attempt.
func halfTheTime(ctx context.Context, most time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		most = min(most, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, most)
}

func randomName() string { return strings.ToLower(rand.Text()) }
