package store

import "context"

// Conn runs statements: on a pool, on one connection, or in a transaction.
type Conn interface {
	Exec(ctx context.Context, sql string, args ...any) (affected int64, err error)
	Query(ctx context.Context, sql string, args ...any) (Rows, error)
}

// Rows is a query's result.
type Rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
	Close()
}

// Pool is a driver's connection pool.
type Pool interface {
	Conn
	Session(ctx context.Context) (Session, error)
	// MaxConns is the pool's size, or 0 if it has no limit.
	MaxConns() int
}

// Session is one connection, taken from the pool.
type Session interface {
	Conn
	// Release gives the connection back.
	Release()
	// Discard closes it instead, because its state is unknown.
	Discard()
}

// Replan, as a statement's first argument, asks the driver not to keep the
// statement's plan. A queue is often empty, and a plan made then scans the
// whole table when it is full.
type Replan struct{}

// WithoutReplan takes a leading [Replan] off the arguments.
func WithoutReplan(args []any) (rest []any, found bool) {
	if len(args) > 0 && args[0] == (Replan{}) {
		return args[1:], true
	}
	return args, false
}
