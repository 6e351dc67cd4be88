package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/surety-tx/surety/internal/testkit/dbtest"
)

// binlogEnd is the path and the size of the file that the server writes.
func (r *logRig) binlogEnd() (path string, size int64) {
	files, err := filepath.Glob(r.server.Dir + "/data/binlog.*[0-9]")
	dbtest.Must(r.t, err)
	path = files[len(files)-1]
	info, err := os.Stat(path)
	dbtest.Must(r.t, err)
	return path, info.Size()
}

// A kill cannot be timed to fall within a write, so the file is cut to what such a kill leaves.
func tornBinlog(t *testing.T, r *logRig) {
	if r.isPostgres() {
		t.Skip("there is no binlog")
	}
	r.SQL.SetMaxIdleConns(0)
	crash := func(unwritten int64) {
		r.emit("torn")
		path, size := r.binlogEnd()
		r.server.Kill()
		dbtest.Must(t, os.Truncate(path, size-unwritten))
		r.server.Start()
	}
	r.beginFeed()
	r.emit("a")
	crash(5) // within the commit's body
	r.emit("b")
	crash(20) // within its header
	r.emit("c")
	reader := r.run()
	if r.server.kind == "mariadb" { // MySQL cuts the transaction off as it recovers
		r.await("stopped", "sync_binlog = 1")
		r.expect("a")
		r.Exec(`SET GLOBAL sync_binlog = 1`)
		defer r.Exec(`SET GLOBAL sync_binlog = 0`)
	}
	r.expect("a b c")
	terminate(t, reader)

	// This transaction did commit, and its file was damaged later.
	r.emit("damaged")
	path, size := r.binlogEnd()
	r.Exec(`FLUSH BINARY LOGS`)
	dbtest.Must(t, os.Truncate(path, size-5))
	r.emit("d")
	r.run()
	r.await("stopped", "surety retire")
	r.expect("a b c")
}
