package main

import (
	"regexp"
	"strings"
	"testing"
)

// insertionWith is [insertion] for a table whose columns were renamed, each old name before its new one.
func insertionWith(text string, renames ...string) string {
	return strings.NewReplacer(renames...).Replace(insertion("k", text))
}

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

// The old config no longer fits the table, so the new one has to read all rows.
func migratedWhileDown(t *testing.T, r *logRig) {
	r.beginFeed()
	r.emit("a")
	migration := []string{`ALTER TABLE outboxevent RENAME COLUMN payload TO body, ADD extra text`}
	if r.isPostgres() {
		migration = []string{`ALTER TABLE outboxevent RENAME COLUMN payload TO body`, `ALTER TABLE outboxevent ADD extra text`}
	}
	r.inOneSession(migration...)
	r.Exec(insertionWith("b", "payload", "body"))
	r.configure(strings.Replace(debeziumEntry, "payload: payload", "payload: body", 1))
	reader := r.run()
	r.expect("a b")
	terminate(t, reader)

	// Now the writers go on between the migration's statements.
	migration = []string{`ADD trace text AFTER type`, "CHANGE `body` `content` text", `ADD INDEX by_type (type), ADD more int`}
	if r.isPostgres() {
		migration = []string{`ADD trace text`, `RENAME body TO content`, `ADD more int`}
	}
	r.Exec(`ALTER TABLE outboxevent ` + migration[0])
	r.Exec(insertionWith("c", "payload", "body"))
	r.Exec(`ALTER TABLE outboxevent ` + migration[1])
	r.Exec(insertionWith("d", "payload", "content"))
	r.Exec(`ALTER TABLE outboxevent ` + migration[2])
	r.Exec(insertionWith("e", "payload", "content"))
	r.configure(strings.Replace(debeziumEntry, "payload: payload", "payload: content", 1))
	r.run()
	r.expect("a b c d e")
}

// A new column in a dropped one's place is not that column under another name.
func replacedColumn(t *testing.T, r *logRig) {
	r.beginFeed()
	r.emit("a")
	r.Exec(`ALTER TABLE outboxevent DROP COLUMN payload, ADD body text`)
	r.configure(strings.Replace(debeziumEntry, "payload: payload", "payload: body", 1))
	r.run()
	r.await("stopped", `column "body"`)
	if got := r.arrived(); len(got) > 0 {
		t.Errorf("%q arrived", got)
	}
}

// The log has rows from before and after the change, and the first copy needs the ids of both.
func renamedWhileCopying(t *testing.T, r *logRig) {
	r.beginFeed()
	r.undoFirstCopy()
	r.Exec(insertion("k", "kept"))
	r.emit("gone")
	r.inOneSession(`ALTER TABLE outboxevent RENAME COLUMN id TO uid`, `ALTER TABLE outboxevent RENAME COLUMN payload TO body`)
	r.Exec(insertionWith("after", "(id", "(uid", "payload", "body"))
	r.configure(strings.Replace(debeziumEntry, "payload: payload", "payload: body", 1))
	r.run()
	r.expect("kept gone after")
}
