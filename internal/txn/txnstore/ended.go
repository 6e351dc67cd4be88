package txnstore

import (
	"context"
	"errors"
	"slices"

	"github.com/surety-tx/surety/internal/sqlstore"
	"github.com/surety-tx/surety/internal/sqlstore/mysql"
)

// EndedByStatement reports whether a statement of a step, which then failed with cause,
// has ended c's transaction unseen by the driver: a COMMIT or, on MySQL, any DDL. It is
// false if the server may have rolled back by itself, which SQLite never rules out.
func EndedByStatement(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, cause error) bool {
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

// mayHaveRolledBack asks the connection, since a step need not pass its error on.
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
