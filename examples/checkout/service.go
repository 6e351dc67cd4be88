package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/saga"
)

// service keeps one balance, of stock or of money. POST /take lowers it, and
// POST /return undoes that. The participant makes both safe to repeat, in any order.
type service struct {
	client
	name        string
	pool        *sql.DB
	server      *httptest.Server
	participant *saga.Participant[*sql.Tx]
	// loseAnswer makes the next request take effect and then fail.
	loseAnswer atomic.Bool
}

func startService(ctx context.Context, dir, name string, balance int) (*service, error) {
	pool, db, err := open(ctx, dir, name, fmt.Sprintf(`CREATE TABLE balance AS SELECT %d AS amount`, balance))
	if err != nil {
		return nil, err
	}
	s := &service{name: name, pool: pool, participant: saga.NewParticipant(db, name)}
	mux := http.NewServeMux()
	mux.Handle("POST /take", s.handle(s.participant.Do, -1))
	mux.Handle("POST /return", s.handle(s.participant.Undo, +1))
	s.server = httptest.NewServer(mux)
	s.client = client{s.server.URL}
	return s, nil
}

func (s *service) handle(guard func(context.Context, string, func(context.Context, *sql.Tx) error) error, sign int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		amount, err := strconv.Atoi(r.FormValue("amount"))
		if err != nil || amount < 0 {
			http.Error(w, "amount must be a whole number", http.StatusBadRequest)
			return
		}
		err = guard(r.Context(), key, func(ctx context.Context, tx *sql.Tx) error {
			var left int
			err := tx.QueryRowContext(ctx, `UPDATE balance SET amount = amount + ? RETURNING amount`, sign*amount).Scan(&left)
			if err == nil && left < 0 {
				return surety.ErrPermanent
			}
			return err
		})
		switch {
		case errors.Is(err, surety.ErrPermanent):
			http.Error(w, "not enough "+s.name, http.StatusConflict)
		case err != nil || s.loseAnswer.Swap(false):
			http.Error(w, "try again", http.StatusInternalServerError)
		default:
			fmt.Fprintf(w, "%s-%.8s", s.name, key)
		}
	}
}

func (s *service) read(ctx context.Context, amount *int) error {
	return s.pool.QueryRowContext(ctx, `SELECT amount FROM balance`).Scan(amount)
}

func (s *service) close() {
	s.server.Close()
	s.pool.Close()
}

// client is the shop's side of a service.
type client struct{ url string }

// post tells a refusal, which compensates at once, from a failure, which is tried again.
func (c client) post(ctx context.Context, path, key string, amount int) (reference string, err error) {
	form := url.Values{"amount": {strconv.Itoa(amount)}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path+"?"+form.Encode(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Idempotency-Key", key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1024))
	switch text := strings.TrimSpace(string(body)); {
	case err != nil:
		return "", err
	case response.StatusCode == http.StatusOK:
		return text, nil
	case response.StatusCode == http.StatusConflict:
		return "", fmt.Errorf("%w: %s", surety.ErrPermanent, text)
	default:
		return "", fmt.Errorf("%s: %s", response.Status, text)
	}
}
