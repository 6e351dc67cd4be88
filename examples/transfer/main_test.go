package main

import (
	"strings"
	"testing"

	"github.com/surety-tx/surety/internal/testenv"
)

const byTCC = `TCC  30 to payee: completed   ann has 70, and 0 frozen; payee has 30, and 0 frozen
TCC 500 to payee: compensated ann has 70, and 0 frozen; payee has 30, and 0 frozen
    branch "debit": permanent failure: ann has not enough money
TCC  10 to eve: compensated ann has 70, and 0 frozen; payee has 30, and 0 frozen
    branch "credit": permanent failure: eve has no account
`

const byXA = `XA   30 to payee: completed   ann has 40, and 0 frozen; payee has 60, and 0 frozen
XA  500 to payee: compensated ann has 40, and 0 frozen; payee has 60, and 0 frozen
    branch "debit": permanent failure: ann has not enough money
XA   10 to eve: compensated ann has 40, and 0 frozen; payee has 60, and 0 frozen
    branch "credit": permanent failure: eve has no account
`

func TestWithoutServersItShowsTCC(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, "", ""); err != nil || !strings.HasPrefix(out.String(), byTCC+"SQLite has no XA") {
		t.Errorf("got %v and:\n%s", err, &out)
	}
}

func TestWithServersItShowsBothAndCanRunAgain(t *testing.T) {
	checking, savings := testenv.Postgres(t), testenv.MySQL(t)
	for range 2 {
		var out strings.Builder
		if err := run(t.Context(), &out, checking, savings); err != nil || out.String() != byTCC+byXA {
			t.Errorf("got %v and:\n%s", err, &out)
		}
	}
}
