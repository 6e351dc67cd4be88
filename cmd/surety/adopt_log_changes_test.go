package main

import (
	"regexp"
	"testing"
)

func publicationChangedBack(t *testing.T, r *logRig) {
	if !r.isPostgres() {
		t.Skip("there is no publication")
	}
	r.beginFeed()
	var name string
	if err := r.SQL.QueryRowContext(t.Context(), `SELECT pubname FROM pg_publication`).Scan(&name); err != nil {
		t.Fatal(err)
	}
	alter := "ALTER PUBLICATION " + name + " "
	version := r.Int(`SELECT current_setting('server_version_num')::int`)
	accept := func() {
		t.Helper()
		r.Exec(regexp.MustCompile(`COMMENT ON [^']*'[^']*'`).FindString(r.await("stopped", "COMMENT ON PUBLICATION").Error))
	}
	goOn := func() {
		t.Helper()
		accept()
		r.await("reading", "")
	}
	r.emit("before")
	r.inOneSession(alter+"SET (publish = 'truncate')", insertion("k", "unpublished"), alter+"SET (publish = 'insert')")
	r.emit("after")
	r.run()
	r.await("stopped", "was changed")
	if got := r.arrived(); len(got) > 0 {
		t.Fatalf("%q arrived in spite of the gap", got)
	}
	goOn()
	r.expect("before after")

	// Each of these is undone too soon for the running feed to see it.
	changes := [][2]string{{"SET (publish = '')", "SET (publish = 'insert')"}, {"DROP TABLE outboxevent", "ADD TABLE outboxevent"}}
	if version >= 150000 {
		changes = append(changes, [2]string{"SET TABLE outboxevent WHERE (id = '')", "SET TABLE outboxevent"}, [2]string{"SET TABLE outboxevent (id)", "SET TABLE outboxevent"})
	}
	for _, change := range changes {
		r.inOneSession("BEGIN", alter+change[0], alter+change[1], "COMMIT")
		goOn()
	}
	r.Exec(alter + "SET (publish = '')")
	r.await("stopped", "change it back")
	r.Exec(alter + "SET (publish = 'insert')")
	goOn()
	r.Exec(`VACUUM (FULL, FREEZE) pg_publication, pg_publication_rel`)
	r.emit("last")
	r.expect("before after last")
	r.await("reading", "")

	r.inOneSession("BEGIN", alter+"RENAME TO away", insertion("k", "unnamed"), "ALTER PUBLICATION away RENAME TO "+name, "COMMIT")
	if accept(); version < 180000 { // later servers pass over the row
		r.await("stopped", "had another name")
	}
}
