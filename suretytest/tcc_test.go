package suretytest_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/suretytest"
	"github.com/surety-tx/surety/tcc"
)

// seats is a participant with no barrier: it keeps the state of each key itself.
type seats struct {
	state      map[string]string
	held, sold int
	// forgetful keeps no record of a Cancel that finds no Try.
	forgetful bool
}

func (s *seats) try(_ context.Context, call tcc.Call, n int) error {
	if s.state[call.Key] == "" {
		s.state[call.Key], s.held = "held", s.held+n
	}
	return nil
}

func (s *seats) confirm(_ context.Context, call tcc.Call, n int) error {
	if s.state[call.Key] == "held" {
		s.state[call.Key], s.held, s.sold = "sold", s.held-n, s.sold+n
	}
	return nil
}

func (s *seats) cancel(_ context.Context, call tcc.Call, n int) error {
	if s.state[call.Key] == "held" {
		s.held -= n
	} else if s.forgetful {
		return nil
	}
	s.state[call.Key] = "cancelled"
	return nil
}

func update(statement string) func(context.Context, *sql.Tx, int) error {
	return func(ctx context.Context, tx *sql.Tx, n int) error {
		_, err := tx.ExecContext(ctx, statement, n)
		return err
	}
}

func bookingAddsUp(forgetful bool) func(testing.TB) {
	return func(t testing.TB) {
		kit := suretytest.New(t, `CREATE TABLE wallet (frozen, spent)`, `INSERT INTO wallet VALUES (0, 0)`)
		seats := &seats{state: map[string]string{}, forgetful: forgetful}
		booking := tcc.Define("booking", 1, tcc.Parallel(
			tcc.Remote("seats", seats.try, seats.confirm, seats.cancel),
			tcc.Local(kit.DB, "wallet", update(`UPDATE wallet SET frozen = frozen + ?`),
				update(`UPDATE wallet SET frozen = frozen - ?1, spent = spent + ?1`), update(`UPDATE wallet SET frozen = frozen - ?`))))
		kit.Register(func(e *surety.Engine) error { return tcc.Register(e, booking) })

		kit.Request(func(ctx context.Context, e *surety.Engine) error {
			_, err := tcc.Run(ctx, e, booking, "booking-1", 2)
			return err
		})
		kit.Finish()

		frozen, spent := number(t, kit.SQL, `SELECT frozen FROM wallet`), number(t, kit.SQL, `SELECT spent FROM wallet`)
		if seats.held != 0 || frozen != 0 || seats.sold != spent {
			t.Errorf("%d seats held and %d sold; %d frozen and %d spent", seats.held, seats.sold, frozen, spent)
		}
	}
}

func TestCorrectParticipantsPass(t *testing.T) {
	explore(t, bookingAddsUp(false))
}

func TestTryThatWorksAfterItsCancelIsCaught(t *testing.T) {
	wantStory(t, bookingAddsUp(true), `
   1. A request begins.
!  2. The Try of "seats" is held up on its way, until its caller gives up.
   3. The Try of "wallet" runs.
   4. Transaction booking "booking-1" turns back.
   5. The Cancel of "seats" runs.
   6. The Cancel of "wallet" runs.
   7. Transaction booking "booking-1" is compensated.
!  8. The Try of "seats", which was held up, arrives now.
`, "2 seats held")
}
