package simulate

import (
	"bytes"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/surety-tx/surety/driver"
)

// pool is one process's connections to a database. It is no database/sql driver,
// since that package holds a mutex during a call, which would stop virtual time.
type pool struct {
	process *process
	db      *database
}

func (p *pool) Dialect() string { return "sqlite" }
func (p *pool) MaxConns() int   { return 0 }
func (p *pool) Underlying() any { return p }

func (p *pool) Reset() {
	if p.process != nil && p.process.reset != nil {
		p.process.reset()
	}
}

func (p *pool) Conn(tx *session) (driver.Conn, error) { return tx, nil }

func (p *pool) Session(context.Context) (driver.Session, error) { return &session{pool: p}, nil }

func (p *pool) Begin(ctx context.Context, setup driver.TxSetup) (*session, driver.Tx, error) {
	s := &session{pool: p}
	err := s.begin(ctx)
	if err == nil && p.process != nil && p.process.began != nil {
		p.process.began(s.tx, setup)
	}
	return s, s, err
}

func (p *pool) Exec(ctx context.Context, text string, args ...any) (int64, error) {
	return (&session{pool: p}).Exec(ctx, text, args...)
}

func (p *pool) Query(ctx context.Context, text string, args ...any) (driver.Rows, error) {
	return (&session{pool: p}).Query(ctx, text, args...)
}

// session is a connection, and the application's transaction. Once a call on it has
// gone unanswered it is of no further use, and its transaction is rolled back.
type session struct {
	pool *pool

	mu     sync.Mutex
	tx     *transaction
	broken bool
	// began is when its last transaction did, and wrote names its last write.
	began time.Time
	wrote string
}

func (s *session) Exec(ctx context.Context, text string, args ...any) (int64, error) {
	switch text {
	case "PRAGMA busy_timeout = 30000":
		return 0, nil
	case "BEGIN IMMEDIATE":
		return 0, s.begin(ctx)
	case "COMMIT":
		return 0, s.Commit(ctx)
	case "ROLLBACK":
		return 0, s.Rollback(ctx)
	}
	r, err := s.run(ctx, statement{text: text}, args)
	return r.affected, err
}

func (s *session) Query(ctx context.Context, text string, args ...any) (driver.Rows, error) {
	r, err := s.run(ctx, statement{text: text, wantsRows: true}, args)
	return &rows{left: r.rows}, err
}

func (s *session) run(ctx context.Context, st statement, args []any) (result, error) {
	st.args = make([]sqldriver.Value, len(args))
	for i, arg := range args {
		value, err := sqldriver.DefaultParameterConverter.ConvertValue(arg)
		must(err)
		if data, ok := value.([]byte); ok {
			value = bytes.Clone(data) // the statement may run after its caller has given up
		}
		st.args[i] = value
	}
	c := request{kind: readCall, name: nameOf(st.text), detail: st}
	s.mu.Lock()
	tx, broken := s.tx, s.broken
	if isWrite(st.text) {
		s.wrote = c.name
	}
	s.mu.Unlock()
	if broken {
		return result{}, errCut
	}
	if tx != nil {
		c.kind = statementCall
	}
	p := s.pool.process
	r, err := call(ctx, p, c, func() (result, error) {
		if p != nil && p.refuses != nil {
			if err := p.refuses(st.text); err != nil {
				return result{}, err
			}
		}
		return s.pool.db.run(tx, st)
	})
	return r, s.cutIfUnanswered(err)
}

// nameOf returns a statement's verb and first table.
func nameOf(text string) string {
	start := strings.Index(text, "surety_")
	for _, before := range [...]string{"INTO ", "FROM "} {
		if i := strings.Index(text, before); start < 0 && i >= 0 {
			start = i + len(before)
		}
	}
	if start < 0 {
		return verbOf(text)
	}
	return verbOf(text) + " " + strings.Trim(verbOf(text[start:]), "),")
}

func (s *session) begin(ctx context.Context) error {
	_, err := call(ctx, s.pool.process, request{kind: beginCall, name: "BEGIN"}, func() (nothing, error) {
		tx, err := s.pool.db.begin(ctx, s.pool.process)
		if err != nil {
			return nothing{}, err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.broken {
			s.pool.db.rollBack(tx)
			return nothing{}, errCut
		}
		s.tx, s.began, s.wrote = tx, tx.began, "nothing"
		return nothing{}, nil
	})
	return s.cutIfUnanswered(err)
}

func (s *session) Commit(ctx context.Context) error {
	s.mu.Lock()
	tx, wrote := s.tx, s.wrote
	s.tx = nil
	s.mu.Unlock()
	if tx == nil {
		return errCut
	}
	_, err := call(ctx, s.pool.process, request{kind: commitCall, name: "COMMIT after " + wrote}, func() (nothing, error) {
		err := s.pool.db.commit(tx)
		if p := s.pool.process; err == nil && p != nil && p.committed != nil {
			err = p.committed(tx)
		}
		return nothing{}, err
	})
	if !errors.Is(err, errUnderWay) { // such a commit may yet succeed
		s.pool.db.rollBack(tx)
	}
	return s.cutIfUnanswered(err)
}

func (s *session) Rollback(context.Context) error {
	_ = s.pool.process.awake() // a frozen process keeps its locks
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pool.db.rollBack(s.tx)
	s.tx = nil
	if s.broken {
		return errCut
	}
	return nil
}

func (s *session) Release() { s.Abandon() }
func (s *session) Discard() { s.Abandon() }

func (s *session) Abandon() {
	s.mu.Lock()
	s.broken = true
	open := s.tx != nil
	s.mu.Unlock()
	if open {
		_ = s.Rollback(context.Background()) // it only reports that the session is broken
	}
}

func (s *session) cutIfUnanswered(err error) error {
	if errors.Is(err, errNoAnswer) {
		s.Abandon()
	}
	return err
}

type rows struct {
	current []sqldriver.Value
	left    [][]sqldriver.Value
}

func (r *rows) Err() error { return nil }
func (r *rows) Close()     {}

func (r *rows) Next() bool {
	if len(r.left) == 0 {
		return false
	}
	r.current, r.left = r.left[0], r.left[1:]
	return true
}

func (r *rows) Scan(dest ...any) error {
	if len(dest) != len(r.current) {
		return fmt.Errorf("%d columns cannot be scanned into %d values", len(r.current), len(dest))
	}
	for i, value := range r.current {
		if err := assign(dest[i], value); err != nil {
			return fmt.Errorf("column %d: %w", i+1, err)
		}
	}
	return nil
}

// assign leaves the conversions to database/sql, which exports them only for fixed types.
func assign(dest, value any) error {
	if scanner, ok := dest.(sql.Scanner); ok {
		return scanner.Scan(value)
	}
	to := reflect.ValueOf(dest).Elem()
	switch kind := to.Kind(); {
	case value == nil && (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Interface):
		to.SetZero()
		return nil
	case value == nil:
		return fmt.Errorf("NULL cannot be scanned into %s", to.Type())
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return assign(to.Interface(), value)
	case kind == reflect.Interface:
		return convert[any](to, value)
	case kind == reflect.Slice:
		return convert[[]byte](to, value)
	case kind == reflect.String:
		return convert[string](to, value)
	case kind == reflect.Bool:
		return convert[bool](to, value)
	case to.CanFloat():
		return convert[float64](to, value)
	}
	return convert[int64](to, value)
}

func convert[T any](to reflect.Value, value any) error {
	var converted sql.Null[T]
	err := converted.Scan(value)
	to.Set(reflect.ValueOf(converted.V).Convert(to.Type()))
	return err
}
