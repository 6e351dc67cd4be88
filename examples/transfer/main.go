// Transfer moves money between accounts in two databases, by TCC and by XA.
//
//	SURETY_TEST_ONLY="postgres mysql" scripts/with-servers go run ./examples/transfer
//
// That starts a PostgreSQL and a MySQL, and removes them afterwards. To use two
// scratch databases of your own, give -checking URL and -savings URL. With no
// server at all it uses two SQLite files, and shows only TCC.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/sqldb"
	"github.com/surety-tx/surety/tcc"
	"github.com/surety-tx/surety/xa"
)

// Transfer is the input of both transactions.
type Transfer struct {
	From, To string
	Amount   int
}

func defineTCC(checking, savings *bank) *tcc.Definition[Transfer] {
	return tcc.Define("transfer", 1,
		tcc.Local(checking.db, "debit", checking.freeze, checking.takeFrozen, checking.unfreeze),
		tcc.Local(savings.db, "credit", savings.checkPayee, savings.deposit, nil))
}

func defineXA(checking, savings *bank) *xa.Definition[Transfer] {
	return xa.Define("transfer", 1,
		xa.On(checking.db, "debit", checking.withdraw),
		xa.On(savings.db, "credit", savings.deposit))
}

func main() {
	checking := flag.String("checking", os.Getenv("SURETY_TEST_POSTGRES"), "the first database: postgres://, mysql:// or sqlite:PATH")
	savings := flag.String("savings", os.Getenv("SURETY_TEST_MYSQL"), "the second database")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *checking, *savings); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, checkingURL, savingsURL string) (err error) {
	dir, err := os.MkdirTemp("", "transfer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	checking, err := openBank(ctx, cmp.Or(checkingURL, "sqlite:"+filepath.Join(dir, "checking.db")), "C-1", 100)
	if err != nil {
		return fmt.Errorf("checking: %w", err)
	}
	defer checking.pool.Close()
	savings, err := openBank(ctx, cmp.Or(savingsURL, "sqlite:"+filepath.Join(dir, "savings.db")), "S-1", 0)
	if err != nil {
		return fmt.Errorf("savings: %w", err)
	}
	defer savings.pool.Close()

	// The decisions are kept in the first database.
	engine, err := surety.NewEngine(checking.db.Store(), surety.EngineOptions{})
	if err != nil {
		return err
	}
	byTCC, byXA := defineTCC(checking, savings), defineXA(checking, savings)
	hasXA := checking.dialect != sqldb.SQLite && savings.dialect != sqldb.SQLite
	if err = tcc.Register(engine, byTCC); err == nil && hasXA {
		err = xa.Register(engine, byXA)
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- engine.Run(ctx); stop() }()
	defer func() { stop(); err = errors.Join(err, <-stopped) }()

	show := func(pattern string, t Transfer, status surety.TxnState, reason string) error {
		from, fromErr := checking.describe(ctx, "C-1")
		to, toErr := savings.describe(ctx, "S-1")
		fmt.Fprintf(out, "%-3s %3d to %s: %-11s %s; %s\n", pattern, t.Amount, t.To, status, from, to)
		if reason != "" {
			fmt.Fprintf(out, "    %s\n", reason)
		}
		return errors.Join(fromErr, toErr)
	}
	// The third fails in the second database, after the first has agreed.
	transfers := []Transfer{{"C-1", "S-1", 30}, {"C-1", "S-1", 500}, {"C-1", "S-9", 10}}
	for _, transfer := range transfers {
		id := rand.Text()
		result, err := tcc.Run(ctx, engine, byTCC, id, transfer)
		if err != nil {
			return err
		}
		if err := show("TCC", transfer, result.State, result.Error); err != nil {
			return err
		}
	}
	if !hasXA {
		fmt.Fprintln(out, "SQLite has no XA. To see that too, give -checking and -savings the URLs of PostgreSQL or MySQL.")
		return nil
	}
	for _, transfer := range transfers {
		id := rand.Text()
		result, err := xa.Run(ctx, engine, byXA, id, transfer)
		if err != nil {
			return err
		}
		if err := show("XA", transfer, result.State, result.Error); err != nil {
			return err
		}
	}
	return nil
}
