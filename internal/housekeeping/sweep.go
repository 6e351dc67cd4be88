package housekeeping

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/surety-tx/surety/internal/bucket"
	"github.com/surety-tx/surety/internal/store"
)

const (
	sweepBatch    = 200
	deletesAtOnce = 8
	sweepTimeout  = time.Hour
)

// Sweep deletes the installation's payloads that no row has referred to for the
// retention time, and tells other installations which of theirs it still needs.
//
// Each payload has a time of last use, by the database's clock. It is set when
// the payload is first seen in the bucket, when it is sent, when its history
// goes, and at each sweep that finds a row for it.
func Sweep(ctx context.Context, s *store.Store, policy Policy) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	policy, err := policy.resolve(s)
	if err != nil {
		return err
	}
	// The time is read first, so that nothing found in use below is older.
	policy, now, err := policy.agreed(ctx, s)
	if err != nil {
		return err
	}
	folder, err := s.Folder(ctx, nil)
	if err != nil {
		return err
	}
	waiting, err := s.WaitingBlobs(ctx)
	if err != nil {
		return err
	}
	var ours, theirs []string
	for _, blob := range waiting {
		if blob.Folder == folder {
			ours = append(ours, blob.Name)
		} else {
			theirs = append(theirs, blob.Key())
		}
	}
	w := sweeper{store: s, objects: s.Bucket().Objects(), folder: folder}
	holdErr := w.hold(ctx, theirs)
	if policy.Payloads == Forever {
		return holdErr
	}
	held, err := w.heldByOthers(ctx)
	if err == nil {
		err = s.UseBlobs(ctx, append(ours, held...))
	}
	if err == nil {
		err = errors.Join(w.deleteUnused(ctx, cutoff(now, policy.Payloads)), w.discover(ctx))
	}
	return errors.Join(holdErr, err)
}

type sweeper struct {
	store   *store.Store
	objects bucket.Objects
	folder  string
}

// hold publishes the keys of others' payloads that our rows refer to. The list
// stands until we change it, however long we are down.
func (w sweeper) hold(ctx context.Context, keys []string) (err error) {
	if len(keys) == 0 {
		// Looking first lets a consumer with nothing to hold have read-only access.
		if _, err = w.objects.Size(ctx, bucket.Holds+w.folder); err == nil {
			err = w.objects.Delete(ctx, bucket.Holds+w.folder)
		}
		return unlessMissing(err)
	}
	slices.Sort(keys)
	if err := w.objects.Write(ctx, bucket.Holds+w.folder, "text/plain", []byte(strings.Join(slices.Compact(keys), "\n")+"\n")); err != nil {
		return fmt.Errorf("cannot ask the producers to keep the payloads of %d parked messages: %w", len(keys), err)
	}
	return nil
}

// heldByOthers returns the names of our payloads on any installation's list.
func (w sweeper) heldByOthers(ctx context.Context) (names []string, err error) {
	read := func(key string) error {
		r, _, err := w.objects.Open(ctx, key)
		if err != nil {
			return unlessMissing(err)
		}
		defer r.Close()
		lines := bufio.NewScanner(r)
		for lines.Scan() {
			names = w.appendOurs(names, lines.Text())
		}
		return lines.Err()
	}
	err = w.objects.List(ctx, bucket.Holds, func(keys []string) error {
		for _, key := range keys {
			if err := read(key); err != nil {
				return fmt.Errorf("no payload is deleted, since %q cannot be read: %w", key, err)
			}
		}
		return nil
	})
	return names, err
}

func (w sweeper) appendOurs(names []string, keys ...string) []string {
	for _, key := range keys {
		if blob, ok := bucket.Parse(key); ok && blob.Folder == w.folder {
			names = append(names, blob.Name)
		}
	}
	return names
}

// deleteUnused forgets a payload before it deletes it. One that is left behind
// in between is discovered again, and waits once more.
func (w sweeper) deleteUnused(ctx context.Context, cutoff int64) error {
	useWithdrawn := sync.OnceValue(func() error { return w.store.UseWithdrawnBlobs(ctx) })
	for after := ""; ; {
		unused, err := w.store.UnusedBlobs(ctx, after, cutoff, sweepBatch)
		if err != nil || len(unused) == 0 {
			return err
		}
		after = unused[len(unused)-1].Name
		if slices.ContainsFunc(unused, func(use store.BlobUse) bool { return use.MessageID == "" }) {
			if err := useWithdrawn(); err != nil {
				return err
			}
		}
		names, err := w.store.ForgetBlobs(ctx, unused, cutoff)
		if err != nil {
			return err
		}
		var deletes errgroup.Group
		deletes.SetLimit(deletesAtOnce)
		for _, name := range names {
			deletes.Go(func() error {
				return unlessMissing(w.objects.Delete(ctx, bucket.Blob{Folder: w.folder, Name: name}.Key()))
			})
		}
		if err := deletes.Wait(); err != nil {
			return err
		}
	}
}

// discover starts the clock for payloads that were never sent, such as those of
// a transaction that rolled back.
func (w sweeper) discover(ctx context.Context) error {
	return w.objects.List(ctx, bucket.Blob{Folder: w.folder}.Key(), func(keys []string) error {
		return w.store.NoteBlobs(ctx, nil, w.appendOurs(nil, keys...))
	})
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
