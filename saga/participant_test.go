package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
)

// The ledger has a row for each effect, so that a repeated one shows.
func (s *shop) openLedger() {
	s.Exec(`CREATE TABLE ledger (id VARCHAR(100) NOT NULL, account VARCHAR(20) NOT NULL, amount INT NOT NULL)`)
}

func (s *shop) book(id, account string, amount int, then error) func(context.Context, *sql.Tx) error {
	return func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, s.Bind(`INSERT INTO ledger VALUES (?, ?, ?)`), id, account, amount); err != nil {
			return err
		}
		return then
	}
}

func (s *shop) booked(id string) (rows, sum int) {
	return s.Int(`SELECT COUNT(*) FROM ledger WHERE id = ?`, id), s.Int(`SELECT COALESCE(SUM(amount), 0) FROM ledger WHERE id = ?`, id)
}

func TestParticipantIsSafeInEveryOrder(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		s.openLedger()
		p := saga.NewParticipant(s.DB.DB, "payments")
		// D is an action, R one that refuses, and U a compensation.
		for n := range 27 {
			key := string([]byte{"DRU"[n%3], "DRU"[n/3%3], "DRU"[n/9]})
			for i, op := range key {
				var got, want error
				switch op {
				case 'U':
					got = p.Undo(t.Context(), key, s.book(key, "money", -1, nil))
				case 'D':
					got = p.Do(t.Context(), key, s.book(key, "money", 1, nil))
				case 'R':
					got = p.Do(t.Context(), key, s.book(key, "money", 1, errDecline))
				}
				if op != 'U' && strings.Contains(key[:i], "U") {
					want = saga.ErrCompensated
				} else if op != 'U' && key[0] == 'R' {
					want = surety.ErrPermanent
				}
				if !errors.Is(got, want) {
					t.Errorf("%s, call %d: got %v, want %v", key, i+1, got, want)
				}
			}
			wantRows, wantSum := 0, 0
			if key[0] == 'D' && strings.Contains(key, "U") {
				wantRows = 2
			} else if key[0] == 'D' {
				wantRows, wantSum = 1, 1
			}
			if rows, sum := s.booked(key); rows != wantRows || sum != wantSum {
				t.Errorf("%s: %d effects that sum to %d", key, rows, sum)
			}
		}
	})
}

func TestConcurrentActionsAndCompensationsLeaveNothing(t *testing.T) {
	each(t, func(t *testing.T, s *shop) {
		s.openLedger()
		p := saga.NewParticipant(s.DB.DB, "payments")
		for round := range 8 {
			key := fmt.Sprint(round)
			var calls sync.WaitGroup
			for range 3 {
				calls.Go(func() {
					if err := p.Undo(t.Context(), key, s.book(key, "money", -1, nil)); err != nil {
						t.Error(err)
					}
				})
				if round == 0 {
					continue // compensations of an action that never ran
				}
				calls.Go(func() {
					if err := p.Do(t.Context(), key, s.book(key, "money", 1, nil)); err != nil && !errors.Is(err, saga.ErrCompensated) {
						t.Error(err)
					}
				})
			}
			calls.Wait()
			if rows, sum := s.booked(key); rows > 2 || sum != 0 {
				t.Errorf("round %d: %d effects that sum to %d", round, rows, sum)
			}
		}
	})
}
