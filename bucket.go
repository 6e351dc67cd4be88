package surety

import "github.com/surety-tx/surety/internal/bucket"

// Bucket is object storage for large payloads and the archive. Package blob
// opens one. It is safe for concurrent use.
type Bucket bucket.Bucket

func (b *Bucket) inner() *bucket.Bucket { return (*bucket.Bucket)(b) }

// Close frees the bucket's resources. Call it once the engine has stopped.
func (b *Bucket) Close() error {
	if b == nil || b.inner().Objects() == nil {
		return nil
	}
	return b.inner().Objects().Close()
}
