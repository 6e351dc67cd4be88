package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/testkit/dbtest"
	"github.com/surety-tx/surety/internal/testkit/testenv"
)

var (
	logTransactions = flag.Int("log-transactions", 400, "how many transactions TestReadLog writes while it kills the reader")
	logRows         = flag.Int("log-rows", 0, "the rows of TestReadLog's large transaction; if set, the reader's memory is checked too")
)

// The cases take turns on one server of each kind, since some restart it or purge its log.
func TestReadLog(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"postgres", "mysql", "mariadb"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			server := startLogServer(t, kind)
			for _, c := range []struct {
				name  string
				apart bool
				test  func(*testing.T, *logRig)
			}{
				{"AdoptProposesItAndPollingIsNotSilent", false, proposedForVanishingRows},
				{"PresentRowsComeFirstAndThenCommitsInOrder", true, presentRowsAndCommitOrder},
				{"CopyOfPresentRowsGoesOnWhereItStopped", true, copyGoesOn},
				{"ValuesAreThoseThatAQueryGives", true, valuesAsQueried},
				{"MissingGrantIsNamed", true, missingGrant},
				{"LargeTransactionSurvivesAKill", false, largeTransaction},
				{"NothingIsLostToAKillAndARestart", false, killAndRestart},
				{"ChangedTableStopsItUntilTheConfigFits", true, changedTable},
				{"ColumnRenamedDuringTheFirstCopyLosesNothing", true, renamedWhileCopying},
				{"MigrationWhileItIsDownLosesNothing", true, migratedWhileDown},
				{"ReplacedColumnStopsIt", true, replacedColumn},
				{"PublicationThatWasChangedBackStopsIt", true, publicationChangedBack},
				{"ColumnThatCameAndWentStopsIt", true, passingColumn},
				{"FirstStartDoesNotChaseBusyWriters", true, busyWriters},
				{"AnotherServersURLStopsItUntilTheOldIsRetired", true, anotherServer},
				{"LostLogStopsItUntilItIsRetired", true, lostLog},
				{"LostStateStopsItUntilTheOldSlotIsDropped", true, lostState},
				{"TenantOnACloneGetsItsOwnFeed", true, clonedTenant},
				{"CompressedBinlogIsReadAndAPartialRowStopsIt", true, binlogSettings},
				{"RowOverThePacketLimitIsRead", false, hugeRow},
				{"TornBinlogIsPassedAndADamagedOneStopsIt", true, tornBinlog},
				{"OtherHistoryStopsIt", true, otherHistory},
			} {
				// These are slow on MySQL, and run the same code as on MariaDB.
				if kind == "mysql" && *logRows == 0 && (strings.HasPrefix(c.name, "Large") || strings.HasPrefix(c.name, "Other")) {
					continue
				}
				t.Run(c.name, func(t *testing.T) { c.test(t, newLogRig(t, server, c.apart)) })
			}
		})
	}
}

func proposedForVanishingRows(t *testing.T, r *logRig) {
	r.configure(strings.Replace(debeziumEntry, "read: log", "delete: true", 1))
	r.lease = shortLease
	polling := r.run()
	r.lease = longLease
	r.SQL.SetMaxIdleConns(0) // PostgreSQL counts a session's writes when it ends
	testenv.Eventually(t, "the poller to notice", func() bool {
		r.emit("unseen")
		time.Sleep(100 * time.Millisecond)
		return strings.Contains(polling.Output(), "set read: log")
	})
	testenv.Eventually(t, "status to say so", func() bool {
		r.emit("unseen") // a poller that loses its lease has to notice again
		return strings.Contains(succeed(t, "status", "--json", "--config", r.config), "no poll saw")
	})
	terminate(t, polling)

	proposal := succeed(t, "adopt", "outboxevent", "--database", r.URL)
	wantAll(t, proposal, "read: log", "statistics", "REPLICATION", "In place")
	r.config = saveConfig(t, proposal+"database: "+r.URL+"\n")
	r.run()
	r.emit("first")
	r.expect("first")
	wantAll(t, r.output(), `"outbox.event.order"`, `"partitionkey":"k"`, `"id":"first"`)
}

func presentRowsAndCommitOrder(t *testing.T, r *logRig) {
	r.Exec(insertion("k", "present"))
	reader := r.run()
	r.expect("present")
	terminate(t, reader)
	r.undoFirstCopy()
	r.emit("gone")
	r.Exec(insertion("k", "kept"))
	reader = r.run()
	r.expect("present present gone kept")

	late, err := r.SQL.BeginTx(t.Context(), nil)
	dbtest.Must(t, err)
	_, err = late.ExecContext(t.Context(), insertion("k", "late"))
	dbtest.Must(t, err)
	r.emit("early")
	dbtest.Must(t, late.Commit())
	r.inOneSession("BEGIN", insertion("k", "rolled-back"), "ROLLBACK")
	r.Exec(`UPDATE outboxevent SET type = 'changed'`)
	prepare, decide := []string{"XA START 'ID'", "", "XA END 'ID'", "XA PREPARE 'ID'"}, "XA %s '%s'"
	if r.isPostgres() {
		prepare, decide = []string{"BEGIN", "", "PREPARE TRANSACTION 'ID'"}, "%s PREPARED '%s'"
	}
	// After a write that cannot be undone, MariaDB's binlog keeps the rows of a savepoint that was rolled back.
	r.Exec(`CREATE TABLE audit (n int)` + map[string]string{"mariadb": " ENGINE = MyISAM"}[r.server.kind])
	r.inOneSession("BEGIN", insertion("k", "before"), "SAVEPOINT s", insertion("k", "undone"), "INSERT INTO audit VALUES (1)", "ROLLBACK TO SAVEPOINT s", insertion("k", "after"), "COMMIT")
	decisions := map[string]func(){}
	for _, verb := range []string{"COMMIT", "ROLLBACK"} {
		conn, err := r.SQL.Conn(t.Context())
		dbtest.Must(t, err)
		defer conn.Close()
		run := func(statement string) {
			_, err := conn.ExecContext(t.Context(), statement)
			dbtest.Must(t, err)
		}
		prepare[1] = insertion("k", "xa-"+verb)
		for _, statement := range prepare {
			run(strings.Replace(statement, "'ID'", "'"+verb+"'", 1))
		}
		decisions[verb] = func() { run(fmt.Sprintf(decide, verb, verb)) }
	}
	r.emit("undecided")
	const sofar = "present present gone kept early late before after undecided"
	r.expect(sofar)
	terminate(t, reader)
	decisions["ROLLBACK"]()
	decisions["COMMIT"]()
	r.run()
	r.emit("last")
	r.expect(sofar + " xa-COMMIT last")

	if r.isPostgres() { // the table is idle from here on, and the database busy
		r.Exec(`INSERT INTO audit SELECT generate_series(1, 50000)`)
		slot, end := r.await("reading", "").Slot, r.Int(`SELECT (pg_current_wal_lsn() - '0/0')::bigint`)
		testenv.Eventually(t, "the slot to let the WAL go", func() bool {
			r.Exec(`CHECKPOINT`)
			return r.Int(`SELECT (restart_lsn - '0/0')::bigint FROM pg_replication_slots WHERE slot_name = ?`, slot) >= end
		})
	}
}

func copyGoesOn(t *testing.T, r *logRig) {
	r.inOneSession(insertion("k", "a"), insertion("k", "b"))
	reader := r.run()
	r.expect("a b")
	restartAfter := func(id, expected string) {
		terminate(t, reader)
		hash := sha256.Sum256([]byte(id + "\x00"))
		dbtest.Connect(t, r.state).Exec(`UPDATE surety_feeds SET progress = ? || substr(progress, 2)`,
			fmt.Sprintf(`{"Copying":true,"Copied":1,"CopiedSum":%d,`, binary.BigEndian.Uint64(hash[:])))
		reader = r.run()
		testenv.Eventually(t, "the copy", func() bool { return len(r.arrived()) >= len(strings.Fields(expected)) })
		r.expect(expected)
	}
	restartAfter("a", "a b b")
	restartAfter("deleted since", "a b b a b")

	// The feed is found again under another name, so what was logged meanwhile is not missed.
	terminate(t, reader)
	r.emit("c")
	r.configure(debeziumEntry + "    source: renamed\n")
	r.run()
	r.expect("a b b a b c")
}

func valuesAsQueried(t *testing.T, r *logRig) {
	values := map[string]string{
		"bigint": "-5", "decimal(8,2)": "1.50", "char(5)": "'ab'", "date": "'2026-01-02'", "text": "'größe'", "boolean": "true",
		"timestamp(3)": "'2026-01-02 03:04:05.120'", "json": `'{"b": [1, 2.5, "x,y: z"], "aa": {"c": null}}'`,
	}
	const id = "'123e4567-e89b-12d3-a456-426614174000'"
	mysql := map[string]string{
		"bigint unsigned": "18446744073709551615", "mediumint unsigned": "16777215", "binary(16)": "UNHEX('0102030405060708090a0b0c0d0e0000')",
		"varchar(9) CHARACTER SET latin1": "'größe €'", "datetime(6)": "'2026-01-02 03:04:05.000006'", "bit(1)": "1", "blob": "UNHEX('00ff')", "double": "0.1",
		`enum('a'',''b','it''s App\\new')`: `'it''s App\\new'`,
	}
	maps.Copy(values, map[string]map[string]string{
		"postgres": {"uuid": id, "bytea": `'\x00ff'`, "timestamptz": "'2026-01-02 03:04:05+02'", "jsonb": `'{"b":1,"a":2}'`},
		"mysql":    mysql, "mariadb": mysql,
	}[r.server.kind])
	if r.server.kind == "mariadb" {
		values["uuid"] = id
	}
	entry, names, literals := debeziumEntry+"    headers:\n", "", ""
	for kind, literal := range values {
		name := "c" + regexp.MustCompile(`[^a-z0-9]`).ReplaceAllString(kind, "")
		r.Exec("ALTER TABLE outboxevent ADD " + name + " " + kind + " NULL")
		entry, names, literals = entry+fmt.Sprintf("      %s: <%[1]s>\n", name), names+", "+name, literals+", "+literal
	}
	r.configure(entry)
	insert := func(text string) {
		r.Exec(fmt.Sprintf(`INSERT INTO outboxevent (id, aggregatetype, aggregateid, payload%s) VALUES ('%s', 'order', 'k', '"#%[2]s#"'%s)`, names, text, literals))
	}
	insert("queried")
	r.run()
	r.expect("queried")
	insert("logged")
	r.expect("queried logged")
	var events []string
	for line := range strings.Lines(r.output()) {
		var event map[string]any
		dbtest.Must(t, json.Unmarshal([]byte(line), &event))
		delete(event, "id")
		delete(event, "time")
		delete(event, "data")
		events = append(events, fmt.Sprint(event))
	}
	if wantAll(t, events[1], "größe", "1.50"); events[0] != events[1] {
		t.Errorf("queried: %s\nlogged:  %s", events[0], events[1])
	}

	r.Exec(`INSERT INTO outboxevent (id, aggregatetype, aggregateid) VALUES ('empty', 'order', 'other')`)
	testenv.Eventually(t, "a row with no payload to be a dead letter", func() bool { return statusOf(t, r.state).Outbox.Dead == 1 })
}

func missingGrant(t *testing.T, r *logRig) {
	user := "u" + testenv.UniqueName()
	create := "CREATE USER " + user + " IDENTIFIED BY 'test-secret'"
	if r.isPostgres() {
		create = "CREATE USER " + user + " PASSWORD 'test-secret'"
	}
	r.inOneSession(create, "GRANT SELECT ON outboxevent TO "+user)
	r.URL = strings.Replace(r.URL, "//surety:", "//"+user+":", 1)
	r.configure(debeziumEntry)
	_, refusal, code := invoke(t, "run", "--config", r.config, "--to", "stdout:")
	remedies := regexp.MustCompile(`run ((?:GRANT|ALTER ROLE|CREATE PUBLICATION) [^()]*(?:\([^()]*\))?)\)`).FindAllStringSubmatch(refusal, -1)
	if code != 2 || len(remedies) == 0 {
		t.Fatalf("exit %d: %s", code, refusal)
	}
	r.refused(1, []string{"doctor"}, remedies[0][1])
	for _, remedy := range remedies {
		r.Exec(remedy[1])
	}
	r.run()
	r.emit("granted")
	r.expect("granted")
}

func largeTransaction(t *testing.T, r *logRig) {
	rows, padding := 2500, 4000 // more than a batch, and more than the binlog's reader keeps
	if *logRows > 0 {
		rows, padding = *logRows, 200
	}
	r.Exec(`CREATE TABLE digits (d int)`)
	r.Exec(`INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)`)
	number, from := "0", ""
	for i := range len(strconv.Itoa(rows - 1)) {
		number, from = fmt.Sprintf("(%s) * 10 + d%d.d", number, i), from+fmt.Sprint(", digits d", i)
	}
	r.lease = shortLease
	reader := r.run()
	r.inOneSession("BEGIN", fmt.Sprintf(`INSERT INTO outboxevent (id, aggregatetype, aggregateid, payload)
		SELECT CONCAT('r', n), 'order', CONCAT('k', n %% 1000), CONCAT('"#', n, '#', REPEAT('x', %d), '"') FROM (SELECT %s AS n FROM %s) numbers WHERE n < %d`,
		padding, number, from[1:], rows), "DELETE FROM outboxevent", "COMMIT")
	sent := func() int {
		info, err := r.sent.Stat()
		dbtest.Must(t, err)
		return int(info.Size())
	}
	peak := func() int {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", reader.PID()))
		dbtest.Must(t, err)
		kB, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
		return kB * 1024 / 1e6
	}
	if *logRows == 0 {
		testenv.Eventually(t, "a first batch", func() bool { return r.Int(`SELECT COUNT(*) FROM surety_outbox`) > 0 || sent() > 0 })
		reader.Kill()
		reader = r.run()
	}
	r.emit("end")
	awaitWhileGrowing(t, "all rows", sent, func() bool {
		// Until the end is copied, the outbox may be empty between two batches.
		return sent() > rows*padding && strings.Contains(r.output(), "#end#") && r.isDrained()
	})
	distinct := map[string]bool{}
	for _, text := range r.arrived() {
		distinct[text] = true
	}
	if len(distinct) != rows+1 {
		t.Errorf("%d of %d rows arrived", len(distinct)-1, rows)
	}
	if *logRows > 0 {
		if t.Logf("%d rows; the reader's peak was %d MB", rows, peak()); peak() >= 200 {
			t.Error("that is 200 MB or more")
		}
	}
}

// awaitWhileGrowing is patient for as long as progress grows.
func awaitWhileGrowing(t *testing.T, what string, progress func() int, cond func() bool) {
	t.Helper()
	for done := false; !done; {
		before := progress()
		testenv.Eventually(t, what, func() bool {
			time.Sleep(50 * time.Millisecond)
			done = cond()
			return done || progress() > before
		})
	}
}

// Each key's counter is locked until the commit, so its values are the order of the commits.
func killAndRestart(t *testing.T, r *logRig) {
	const keys, writers = 100, 4
	r.Exec(`CREATE TABLE counters (k int PRIMARY KEY, n int NOT NULL)`)
	for k := range keys {
		r.Exec(`INSERT INTO counters VALUES (?, 0)`, k)
	}
	r.SQL.SetMaxIdleConns(writers)
	write := func(ctx context.Context, i int) error {
		tx, err := r.SQL.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		k, n := i/3%keys, 0 // neighbours contend for a key
		if err := tx.QueryRowContext(ctx, fmt.Sprint("SELECT n + 1 FROM counters WHERE k = ", k, " FOR UPDATE")).Scan(&n); err != nil {
			return err
		}
		text := fmt.Sprint(k, "-", n)
		if i%10 == 9 {
			text = fmt.Sprint("rolled-back-", i)
		}
		for _, statement := range []string{insertion(fmt.Sprint(k), text), "DELETE FROM outboxevent WHERE id = '" + text + "'", fmt.Sprint("UPDATE counters SET n = n + 1 WHERE k = ", k)} {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		if i%10 == 9 {
			return tx.Rollback()
		}
		return tx.Commit()
	}
	// writeUpTo has the fault meet the writers halfway.
	var begun atomic.Int64
	writeUpTo := func(total int, fault func()) {
		var running sync.WaitGroup
		defer running.Wait()
		halfway := (int(begun.Load()) + total) / 2
		for range writers {
			running.Go(func() {
				for i := int(begun.Add(1)) - 1; i < total; i = int(begun.Add(1)) - 1 {
					for giveUp := time.Now().Add(2 * time.Minute); write(t.Context(), i) != nil && time.Now().Before(giveUp); {
						time.Sleep(50 * time.Millisecond)
					}
				}
				begun.Add(-1)
			})
		}
		awaitWhileGrowing(t, "the writers", func() int { return int(begun.Load()) }, func() bool { return int(begun.Load()) >= halfway })
		fault()
	}
	r.lease = shortLease
	readers := []*testenv.Process{r.run(), r.run()}
	third := *logTransactions / 3
	writeUpTo(third, func() { readers[0].Kill(); readers[0] = r.run() })
	writeUpTo(2*third, readers[1].Kill) // one of the two had the lease
	writeUpTo(*logTransactions, r.server.Restart)

	r.SQL.SetMaxIdleConns(0) // none is left over from before the restart
	committed := r.Int(`SELECT SUM(n) FROM counters`)
	r.emit("end")
	awaitWhileGrowing(t, "all messages", func() int { return len(r.output()) }, func() bool {
		return strings.Contains(r.output(), "#end#") && r.isDrained()
	})
	seen, latest, repeats := map[string]bool{"end": true}, map[string]int{}, -1
	for _, text := range r.arrived() {
		key, n, _ := strings.Cut(text, "-")
		if seen[text] {
			repeats++
		} else if latest[key]++; n != strconv.Itoa(latest[key]) {
			t.Fatalf("%s arrived in place of %s-%d", text, key, latest[key])
		}
		seen[text] = true
	}
	t.Logf("%d transactions, %d committed, %d arrived in order, %d repeats", begun.Load(), committed, len(seen)-1, repeats)
	if len(seen)-1 != committed || committed < *logTransactions*9/10 {
		t.Error("what arrived is not what was committed")
	}
}

func changedTable(t *testing.T, r *logRig) {
	r.beginFeed()
	r.emit("a")
	r.Exec(`ALTER TABLE outboxevent ADD extra int`)
	r.emit("b")
	reader := r.run()
	r.expect("a b")
	r.Exec(`ALTER TABLE outboxevent DROP COLUMN type`) // the payload moves
	r.emit("c")
	r.expect("a b c")

	r.Exec(`ALTER TABLE outboxevent RENAME COLUMN payload TO body`)
	r.Exec(strings.Replace(insertion("k", "d"), "payload", "body", 1))
	r.await("stopped", `column "payload"`)
	terminate(t, reader)
	r.configure(strings.Replace(debeziumEntry, "payload: payload", "payload: body", 1))
	r.run()
	r.expect("a b c d")

	if r.isPostgres() {
		r.inOneSession(`ALTER TABLE outboxevent RENAME TO old`, `CREATE TABLE outboxevent (LIKE old INCLUDING ALL)`)
		r.await("stopped", "replaced")
	} else {
		r.inOneSession(`SET binlog_format = STATEMENT`, strings.Replace(insertion("k", "e"), "payload", "body", 1), `SET binlog_format = ROW`)
		r.await("stopped", "binlog_format")
	}
}

func passingColumn(t *testing.T, r *logRig) {
	if r.isPostgres() {
		t.Skip("its log names the columns")
	}
	r.beginFeed()
	r.Exec(`ALTER TABLE outboxevent ADD extra int, ADD INDEX by_type (type)`)
	r.emit("a")
	r.Exec(`ALTER TABLE outboxevent ADD more int AFTER extra, DROP INDEX by_type`)
	r.Exec(`ALTER TABLE outboxevent MODIFY extra int DEFAULT 1`)
	r.emit("b")
	reader := r.run()
	r.expect("a b")
	terminate(t, reader)

	r.Exec(`ALTER TABLE outboxevent DROP extra, DROP more`)
	r.emit("c")
	reader = r.run()
	r.expect("a b c")
	terminate(t, reader)
	r.Exec(`ALTER TABLE outboxevent ADD trace text AFTER type`)
	r.Exec(`INSERT INTO outboxevent (id, aggregatetype, aggregateid, trace, payload) VALUES ('d', 'order', 'k', '"#trace#"', '"#d#"')`)
	r.Exec(`ALTER TABLE outboxevent DROP trace`)
	r.run()
	r.await("stopped", "the table has changed")
	r.expect("a b c")
}

// The newest row's transaction is always open.
func busyWriters(t *testing.T, r *logRig) {
	if r.isPostgres() {
		t.Skip("it takes no locks there")
	}
	r.Exec(insertion("k", "present"))
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop()
	writing.Go(func() {
		commit := func() error { return nil }
		for n := 0; ctx.Err() == nil; n++ {
			tx, err := r.SQL.BeginTx(ctx, nil)
			if err == nil {
				_, err = tx.ExecContext(ctx, insertion("busy", fmt.Sprintf("w%06d", n)))
			}
			if err = errors.Join(err, commit()); err != nil && ctx.Err() == nil {
				t.Error(err)
				return
			}
			commit = tx.Commit
			time.Sleep(50 * time.Millisecond)
		}
	})
	r.run()
	testenv.Eventually(t, "the present row", func() bool { return strings.Contains(r.output(), "#present#") })
}

func anotherServer(t *testing.T, r *logRig) {
	reader := r.run()
	r.emit("a")
	r.expect("a")
	terminate(t, reader)
	// The stored feed is made that of the same database on another server.
	old := "old:1/" + regexp.MustCompile(`shop_\w+`).FindString(r.URL) + "/outboxevent"
	dbtest.Connect(t, r.state).Exec(`UPDATE surety_feeds SET name = ?1, place = json_set(place, '$.Label', ?1, '$.Lane', ?1, '$.Database', 'old')`, old)
	if r.isPostgres() { // whose slot would be at the old server
		testenv.Eventually(t, "the slot to be dropped", func() bool {
			_, err := r.SQL.ExecContext(t.Context(), `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()`)
			return err == nil
		})
	}
	r.run().WaitForOutput("surety retire " + old)
	r.emit("b")
	r.expect("a")
	if r.isPostgres() { // as retire says, if the server is gone
		dbtest.Connect(t, r.state).Exec(`DELETE FROM surety_feeds WHERE name = ?`, old)
	} else {
		succeed(t, "retire", old, "--yes", "--config", r.config)
	}
	r.expect("a b")
}

func lostLog(t *testing.T, r *logRig) {
	reader := r.run()
	r.emit("read")
	r.expect("read")
	slot := r.await("reading", "").Slot
	r.refused(1, []string{"retire", "outboxevent", "--yes"}, "still has")
	terminate(t, reader)
	r.refused(1, []string{"doctor"}, "no engine reads", "surety retire")
	r.emit("lost")
	cause := "purged"
	if r.isPostgres() {
		cause = "is gone"
		testenv.Eventually(t, "the slot to be dropped", func() bool {
			_, err := r.SQL.ExecContext(t.Context(), `SELECT pg_drop_replication_slot($1)`, slot)
			return err == nil
		})
	} else {
		r.Exec(`FLUSH BINARY LOGS`)
		testenv.Eventually(t, "the binlog to be purged", func() bool {
			r.Exec(`PURGE BINARY LOGS BEFORE '2037-01-01'`)
			var first string
			var ignored any
			err := r.SQL.QueryRowContext(t.Context(), `SHOW BINLOG EVENTS LIMIT 1`).Scan(&first, &ignored, &ignored, &ignored, &ignored, &ignored)
			return err == nil && dbtest.Connect(t, r.state).Int(`SELECT COUNT(*) FROM surety_feeds WHERE instr(progress, ?) > 0`, first) == 0
		})
	}
	r.Exec(insertion("k", "kept"))
	reader = r.run()
	r.await("stopped", cause)
	terminate(t, reader)
	wantAll(t, succeed(t, "status", "--config", r.config), "stopped", cause, "surety retire")
	r.expect("read")

	r.refused(2, []string{"retire", "outboxevent"}, "--yes")
	succeed(t, "retire", "outboxevent", "--yes", "--reason", "the log is lost", "--config", r.config)
	wantAll(t, succeed(t, "audit", "--config", r.config), "retire", "the log is lost")
	reader = r.run()
	r.expect("read kept")
	terminate(t, reader)
	succeed(t, "retire", "outboxevent", "--yes", "--config", r.config)
	if r.isPostgres() && r.Int(`SELECT (SELECT COUNT(*) FROM pg_replication_slots WHERE database = current_database()) + (SELECT COUNT(*) FROM pg_publication)`) > 0 {
		t.Error("a slot or a publication is left")
	}
}

func lostState(t *testing.T, r *logRig) {
	if !r.isPostgres() {
		t.Skip("only a slot shows that there was an earlier reader")
	}
	reader := r.run()
	r.emit("read")
	r.expect("read")
	slot := r.await("reading", "").Slot
	terminate(t, reader)
	testenv.Eventually(t, "the slot to be free", func() bool {
		return r.Int(`SELECT COUNT(*) FROM pg_replication_slots WHERE slot_name = ? AND active`, slot) == 0
	})
	r.emit("unread")
	r.state = testenv.SQLite(t)
	dbtest.Open(t, r.state)
	r.configure(debeziumEntry)
	r.run()
	r.await("stopped", slot)
	r.emit("meanwhile")
	r.Exec(`SELECT pg_drop_replication_slot(?)`, slot)
	r.expect("read meanwhile")
}

func clonedTenant(t *testing.T, r *logRig) {
	if !r.isPostgres() {
		t.Skip("it is the same code, and only here is the database's name all that tells the two apart")
	}
	r.beginFeed()
	// The stored feed is made to say what the new tenant's server will say of itself.
	clone := newLogRig(t, r.server, true)
	name := func(r *logRig) string { return regexp.MustCompile(`shop_\w+`).FindString(r.URL) }
	dbtest.Connect(t, r.state).Exec(`UPDATE surety_feeds SET place = replace(place, ?, ?)`, name(r), name(clone))
	r.configure(debeziumEntry + "    database: " + clone.URL + "\n  -" + debeziumEntry)
	r.emit("first")
	r.run()
	r.expect("first")
	testenv.Eventually(t, "the new tenant's slot", func() bool {
		return clone.Int(`SELECT COUNT(confirmed_flush_lsn) FROM pg_replication_slots WHERE database = current_database()`) == 1
	})
	clone.emit("second")
	r.expect("first second")
}

func binlogSettings(t *testing.T, r *logRig) {
	compress := map[string]string{"mysql": "SET binlog_transaction_compression = %s", "mariadb": "SET GLOBAL log_bin_compress = %s"}[r.server.kind]
	if compress == "" {
		t.Skip("there is no binlog")
	}
	if r.server.kind == "mysql" && r.Int(`SELECT 0 /*!80020 + 1 */`) == 0 {
		compress = "SET @unused = '%s'" // this MySQL cannot compress
	}
	reader := r.run()
	r.await("reading", "")
	r.Exec(`CREATE TABLE other LIKE outboxevent`)
	long := strings.Replace(insertion("k", "packed"), `#"`, "#"+strings.Repeat("x", 2000)+`"`, 1)
	r.inOneSession(fmt.Sprintf(compress, "ON"), "BEGIN", strings.Replace(long, "outboxevent", "other", 1), long, "DELETE FROM outboxevent", "COMMIT", fmt.Sprintf(compress, "OFF"))
	r.expect("packed")
	terminate(t, reader)
	r.run()
	r.emit("plain")
	r.expect("packed plain")
	r.inOneSession("SET binlog_row_image = MINIMAL", `INSERT INTO outboxevent (id, aggregatetype, aggregateid) VALUES ('partial', 'order', 'k')`, "SET binlog_row_image = FULL")
	r.await("stopped", "binlog_row_image")
}

// The server is put back to a copy of its files, and then writes past the position.
func otherHistory(t *testing.T, r *logRig) {
	r.SQL.SetMaxIdleConns(0)
	r.beginFeed()
	data, backup := r.server.Dir+"/data", r.server.Dir+"/backup"
	r.server.Stop()
	dbtest.Must(t, exec.CommandContext(t.Context(), "cp", "-a", data, backup).Run())
	r.server.Start()
	reader := r.run()
	r.emit("old")
	r.expect("old")
	terminate(t, reader)
	r.server.Kill()
	dbtest.Must(t, os.RemoveAll(data))
	dbtest.Must(t, os.Rename(backup, data))
	r.server.Start()
	for i := range 200 {
		r.Exec(insertion("k", fmt.Sprint("new", i)))
	}
	r.run()
	r.await("stopped", "surety retire")
	r.expect("old")
}
