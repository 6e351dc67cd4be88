package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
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

// The row is larger than a packet of the protocol, the server's limit and the driver's.
func hugeRow(t *testing.T, r *logRig) {
	if r.isPostgres() {
		t.Skip("there is no packet limit")
	}
	r.Exec(`ALTER TABLE outboxevent MODIFY payload longtext, ADD unread longtext`)
	r.beginFeed()
	for _, column := range []string{"unread", "payload"} {
		r.Exec(insertion("k", "before-"+column))
		other := map[string]string{"unread": "payload", "payload": "unread"}[column]
		r.Exec(fmt.Sprintf(`INSERT INTO outboxevent (id, aggregatetype, aggregateid, %s, %s) VALUES ('%[1]s', 'order', '%[1]s', REPEAT('x', 70000000), '"#huge#"')`, column, other))
	}
	r.Exec(`SET GLOBAL max_allowed_packet = 16777216`)
	defer r.Exec(`SET GLOBAL max_allowed_packet = 134217728`)
	reader := r.run()
	r.await("failing", "raise max_allowed_packet") // only the dead letter is too large
	terminate(t, reader)
	r.Exec(`SET GLOBAL max_allowed_packet = 134217728`)
	r.run()
	testenv.Eventually(t, "the huge payload to be a dead letter", func() bool { return statusOf(t, r.state).Outbox.Dead == 1 })
	testenv.Eventually(t, "the other rows", func() bool { return len(r.arrived()) == 3 })
}
