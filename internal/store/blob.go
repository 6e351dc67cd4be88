package store

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/surety-tx/surety/internal/bucket"
)

// WithBucket gives a new store its bucket, which may be nil, and returns it.
func (s *Store) WithBucket(b *bucket.Bucket) *Store {
	s.bucket = b
	return s
}

// Bucket returns where large payloads go, or nil.
func (s *Store) Bucket() *bucket.Bucket { return s.bucket }

// Folder returns the installation's folder in a bucket, reading it on c (nil
// for the pool) the first time.
func (s *Store) Folder(ctx context.Context, c Conn) (string, error) {
	if folder := s.folder.Load(); folder != nil {
		return *folder, nil
	}
	var folder string
	found, err := s.queryRow(ctx, c, `SELECT folder FROM {housekeeping}`, nil, &folder)
	if err != nil {
		return "", err
	}
	if !found {
		return "", errors.New("the table surety_housekeeping has lost its row: restore it from a backup")
	}
	s.folder.Store(&folder)
	return folder, nil
}

// BlobUse is a payload in our folder, and the id of the message that it was
// sent with, if that is known. The id finds its history without an index of its own.
type BlobUse struct{ Name, MessageID string }

// UseBlobs records that payloads are needed now.
func (s *Store) UseBlobs(ctx context.Context, names []string) error {
	for chunk := range slices.Chunk(names, maxList) {
		err := s.tx(ctx, func(c Conn) error {
			if _, err := s.exec(ctx, c, `UPDATE {blobs} {by_pk} SET used_at = {now} WHERE name IN ?`, Replan{}, chunk); err != nil {
				return err
			}
			return s.NoteBlobs(ctx, c, chunk)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// NoteBlobs starts the clock for those of the payloads that are not yet known.
func (s *Store) NoteBlobs(ctx context.Context, c Conn, names []string) error {
	if len(names) == 0 {
		return nil
	}
	args := []any{Replan{}}
	for _, name := range slices.Sorted(slices.Values(names)) {
		args = append(args, name)
	}
	_, err := s.exec(ctx, c, `{insert_new} {blobs} (name, used_at) VALUES (?, {now})`+strings.Repeat(`, (?, {now})`, len(names)-1)+` {if_new}`, args...)
	return err
}

// SendBlobs records that payloads are about to be sent.
func (s *Store) SendBlobs(ctx context.Context, uses []BlobUse) error {
	return s.tx(ctx, func(c Conn) error {
		for _, use := range uses {
			n, err := s.exec(ctx, c, `{insert_new} {blobs} (name, used_at, message_id) VALUES (?, {now}, ?) {if_new}`, use.Name, use.MessageID)
			if err == nil && n == 0 {
				_, err = s.exec(ctx, c, `UPDATE {blobs} SET used_at = {now}, message_id = ? WHERE name = ?`, use.MessageID, use.Name)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// ReuseBlob returns a known payload whose name starts with prefix, or else a new
// one named prefix+suffix, and records that it is needed now. A name that the
// sweep has forgotten is not given out again, since its object is about to go.
func (s *Store) ReuseBlob(ctx context.Context, prefix, suffix string) (name string, reused bool, err error) {
	known, err := column[string](ctx, s, nil, `SELECT name FROM {blobs} WHERE name > ? AND name < ? ORDER BY name LIMIT 1`, prefix, prefix+"~")
	if err != nil {
		return "", false, err
	}
	if len(known) > 0 {
		if n, err := s.exec(ctx, nil, `UPDATE {blobs} SET used_at = {now} WHERE name = ?`, known[0]); err != nil || n > 0 {
			return known[0], true, err
		}
	}
	return prefix + suffix, false, s.NoteBlobs(ctx, nil, []string{prefix + suffix})
}

// WaitingBlobs returns the payloads of all pending, parked and dead rows. It is
// one statement, so a row that moves between the tables is seen in one of them.
func (s *Store) WaitingBlobs(ctx context.Context) ([]bucket.Blob, error) {
	var blobs []bucket.Blob
	err := s.query(ctx, nil, `
		SELECT dataref FROM {outbox} WHERE dataref IS NOT NULL UNION ALL
		SELECT dataref FROM {parked} WHERE dataref IS NOT NULL AND state <> 'discarded'`, nil, func(rows Rows) error {
		var dataRef string
		err := rows.Scan(&dataRef)
		if blob, ok := bucket.ParseColumn(dataRef); ok {
			blobs = append(blobs, blob)
		}
		return err
	})
	return blobs, err
}

// UnusedBlobs returns the next payloads, in order of name, that were last used
// before cutoff.
func (s *Store) UnusedBlobs(ctx context.Context, after string, cutoff int64, limit int) ([]BlobUse, error) {
	var uses []BlobUse
	err := s.query(ctx, nil, `SELECT name, COALESCE(message_id, '') FROM {blobs} WHERE name > ? AND used_at < ? ORDER BY name ?`,
		[]any{Replan{}, after, cutoff, s.limit(limit)}, func(rows Rows) error {
			var use BlobUse
			err := rows.Scan(&use.Name, &use.MessageID)
			uses = append(uses, use)
			return err
		})
	return uses, err
}

// ForgetBlobs forgets those of the payloads that no history row refers to and
// that are still unused since cutoff, and returns them: their objects may go.
func (s *Store) ForgetBlobs(ctx context.Context, uses []BlobUse, cutoff int64) (forgotten []string, err error) {
	var names, ids []string
	for _, use := range uses {
		names, ids = append(names, use.Name), append(ids, use.MessageID)
	}
	dataRefs, err := column[string](ctx, s, nil, `SELECT DISTINCT dataref FROM {history} WHERE id IN ? AND dataref IS NOT NULL`, Replan{}, ids)
	if err != nil {
		return nil, err
	}
	replayable, err := s.ownBlobs(ctx, dataRefs)
	if err != nil {
		return nil, err
	}
	if err := s.UseBlobs(ctx, replayable); err != nil {
		return nil, err
	}
	err = s.tx(ctx, func(c Conn) (err error) {
		forgotten, err = column[string](ctx, s, c, `SELECT name FROM {blobs} {by_pk} WHERE name IN ? AND used_at < ? {for_update} {skip_locked}`, Replan{}, names, cutoff)
		if err == nil && len(forgotten) > 0 {
			_, err = s.exec(ctx, c, s.dialect.DeleteFrom("{blobs}", "used_at", `name IN ?`), Replan{}, forgotten)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return forgotten, nil
}

// UseWithdrawnBlobs records that the payloads of the history's cancelled and
// discarded messages are needed now. One that was never sent has no id on record
// to find its history by, so this reads the whole table.
func (s *Store) UseWithdrawnBlobs(ctx context.Context) error {
	dataRefs, err := column[string](ctx, s, nil, `SELECT dataref FROM {history} WHERE dataref IS NOT NULL AND event IN ('cancelled', 'discarded')`)
	if err != nil {
		return err
	}
	names, err := s.ownBlobs(ctx, dataRefs)
	if err != nil {
		return err
	}
	return s.UseBlobs(ctx, names)
}

// ownBlobs returns the names of the payloads in our folder among rows' datarefs.
func (s *Store) ownBlobs(ctx context.Context, dataRefs []string) (names []string, err error) {
	if len(dataRefs) == 0 {
		return nil, nil
	}
	folder, err := s.Folder(ctx, nil)
	for _, dataRef := range dataRefs {
		if blob, ok := bucket.ParseColumn(dataRef); ok && blob.Folder == folder {
			names = append(names, blob.Name)
		}
	}
	return names, err
}
