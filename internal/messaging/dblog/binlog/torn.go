package binlog

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/surety-tx/surety/internal/messaging/dblog"
)

// errTorn marks a file that ends within an event. MySQL cuts that off as it recovers from
// a crash. MariaDB leaves it, and refuses to send what follows.
var errTorn = errors.New("the file ends within an event")

// dump is [Log.stream], but goes on past the files that a crash has torn.
func (l *Log) dump(ctx context.Context, s server, t dblog.Table, from dblog.Position, handle handler) error {
	for {
		whole := wholeGroups{end: from}
		var refusal error // a handler may have a dump of its own, whose faults are not this one's
		err := l.stream(ctx, s, t, from, func(e event) error {
			whole.add(e)
			refusal = handle(e)
			return refusal
		})
		if refusal != nil || !errors.Is(err, errTorn) || !s.isMariaDB() {
			return err
		}
		if from, err = l.afterTear(ctx, s, whole.end); err != nil {
			return err
		}
	}
}

// wholeGroups finds the end of the last group of events that MariaDB has sent whole.
type wholeGroups struct {
	end dblog.Position
	// A standalone group ends with its first statement.
	open, standalone bool
}

func (w *wholeGroups) add(e event) {
	switch v := e.Event.(type) {
	case *replication.RotateEvent:
		w.end, w.open = dblog.Position{File: string(v.NextLogName), Offset: v.Position}, false
		return
	case *replication.MariadbGTIDEvent:
		w.end.Offset, w.open, w.standalone = uint64(e.Header.LogPos-e.Header.EventSize), true, v.IsStandalone()
	case *replication.QueryEvent:
		if verb, _ := control(string(v.Query)); w.standalone || verb == "COMMIT" || verb == "ROLLBACK" {
			w.open = false
		}
	}
	if kind := e.Header.EventType; kind == replication.XID_EVENT || kind == replication.XA_PREPARE_LOG_EVENT {
		w.open = false
	}
	if !w.open && isStored(e) {
		w.end.Offset = uint64(e.Header.LogPos)
	}
}

// afterTear returns the start of the next file, if nothing was committed between at and there.
func (l *Log) afterTear(ctx context.Context, s server, at dblog.Position) (next dblog.Position, err error) {
	files, err := l.files(ctx)
	if err != nil {
		return next, err
	}
	damaged := dblog.Lost("binlog file %s was cut short, and has lost transactions after offset %d", at.File, at.Offset)
	i := slices.IndexFunc(files, func(end dblog.Position) bool { return end.File == at.File })
	if i < 0 || i == len(files)-1 {
		return next, damaged
	}
	next = dblog.Position{File: files[i+1].File, Offset: firstEvent}
	// A file begins with the GTIDs before it, and recovery counts only the groups that are whole.
	gtids, err := l.query(ctx, `SELECT COALESCE(BINLOG_GTID_POS(?, ?), 'unknown'), COALESCE(BINLOG_GTID_POS(?, ?), 'not known')`, at.File, at.Offset, next.File, next.Offset)
	if err != nil {
		return next, err
	}
	sorted := func(list string) []string { return slices.Sorted(strings.SplitSeq(list, ",")) }
	switch {
	case !slices.Equal(sorted(gtids[0][0]), sorted(gtids[0][1])):
		return next, damaged
	case s["sync_binlog"] != "1": // then a transaction commits before the binlog has it on disk
		return next, dblog.Stop("a crash has torn binlog file %s after offset %d. If only the server's process died, nothing is missing. If its machine did, "+
			"the last commits may be: make their messages again. To go on with the next file, run SET GLOBAL sync_binlog = 1, and put that in the server's configuration", at.File, at.Offset)
	}
	return next, nil
}
