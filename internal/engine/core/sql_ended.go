package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety/driver"
	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/sqlstore/mysql"
)

// checkStillOpen returns the error of a handler or step, or [driver.ErrTxEnded] if no
// rollback can undo its writes. Its barrier row would make a retry pass for a duplicate.
func checkStillOpen(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, failure error) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if ctx.Err() != nil || !endedByStatement(ctx, s, c, failure) {
		return failure
	}
	return fmt.Errorf("%w (a statement did it, such as COMMIT or, on MySQL, CREATE TABLE; then: %s)", driver.ErrTxEnded, failure.Error())
}

// endedByStatement reports whether code that failed with cause had ended c's transaction
// unseen by the driver: by a COMMIT or, on MySQL, any DDL. It is false if the server may
// have rolled back by itself, which SQLite never rules out.
func endedByStatement(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, cause error) bool {
	// For these the connection's last error must stay, for [sqlstore.Store.FailedOn].
	if s.IsConflict(cause) || s.IsLockTimeout(cause) || s.IsUnwritable(cause) {
		return false
	}
	switch s.Dialect.Name {
	case "postgres":
		const noTransaction = "25P01"
		_, err := s.Exec(ctx, c, `SAVEPOINT surety_open`)
		var coded interface{ SQLState() string }
		return errors.As(err, &coded) && coded.SQLState() == noTransaction
	case "mysql":
		// Outside a transaction, a savepoint ends with its statement.
		return !mayHaveRolledBack(ctx, s, c) &&
			mysql.HasNumber(s.ExecAll(ctx, c, []string{`SAVEPOINT surety_open`, `RELEASE SAVEPOINT surety_open`}), noSavepoint)
	}
	return false
}

const noSavepoint = 1305

// rollsBack are the errors with which MySQL may end a transaction: conflicts, lock waits and
// lack of room. A library that then rolls back to a savepoint adds the last.
var rollsBack = []uint64{1020, 1213, 1205, 1206, 1021, 1114, noSavepoint}

// mayHaveRolledBack asks the connection, since the code need not pass its error on.
func mayHaveRolledBack(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn) (found bool) {
	err := s.Query(ctx, c, `SHOW ERRORS`, nil, func(rows sqlstore.Rows) error {
		var level, message string
		var number uint64
		err := rows.Scan(&level, &number, &message)
		found = found || slices.Contains(rollsBack, number)
		return err
	})
	return found || err != nil
}
