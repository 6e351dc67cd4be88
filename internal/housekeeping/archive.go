package housekeeping

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/surety-tx/surety/internal/bucket"
	"github.com/surety-tx/surety/internal/store"
)

// archive writes a batch to the bucket as one file of JSON lines, if the archive
// is on. The file is named for its content, so it replaces no other, and a batch
// that is tried again is seldom stored twice.
func (r round) archive(ctx context.Context, table string, export func(each func(store.Record) error) error) error {
	if !r.archives {
		return nil
	}
	folder, err := r.store.Folder(ctx, nil)
	if err != nil {
		return err
	}
	var file bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&file, gzip.BestSpeed) // the level is valid
	lines := json.NewEncoder(zipper)
	lines.SetEscapeHTML(false)
	if err := errors.Join(export(func(record store.Record) error { return lines.Encode(record) }), zipper.Close()); err != nil {
		return err
	}
	sum := sha256.Sum256(file.Bytes())
	key := fmt.Sprintf("%s%s/%s/%s/%x.jsonl.gz", bucket.Archive, folder, table, store.Time(r.now).Format(time.DateOnly), sum[:16])
	if err := r.store.Bucket().Objects().Write(ctx, key, "application/gzip", file.Bytes()); err != nil {
		return fmt.Errorf("the rows are kept, since they could not be archived: %w", err)
	}
	return nil
}
