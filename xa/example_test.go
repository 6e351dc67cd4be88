package xa_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/pgxdb"
	"github.com/surety-tx/surety/xa"
)

// A transfer commits in two databases or in neither. Each server needs
// max_prepared_transactions above zero.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	open := func(url string) *surety.DB[pgx.Tx] {
		pool, err := pgxpool.New(ctx, url)
		check(err)
		db := pgxdb.New(pool)
		check(db.Migrate(ctx))
		return db
	}
	checking, savings := open(os.Getenv("CHECKING_URL")), open(os.Getenv("SAVINGS_URL"))

	transfer := xa.Define("transfer", 1,
		xa.On(checking, "debit", func(ctx context.Context, tx pgx.Tx, amount int) error {
			_, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance - $1 WHERE id = 'ada'`, amount)
			return err
		}),
		xa.On(savings, "credit", func(ctx context.Context, tx pgx.Tx, amount int) error {
			_, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance + $1 WHERE id = 'ada'`, amount)
			return err
		}))

	engine, err := surety.NewEngine(checking.Store(), surety.EngineOptions{})
	check(err)
	check(xa.Register(engine, transfer))
	stopped := make(chan error)
	go func() { stopped <- engine.Run(ctx) }()

	result, err := xa.Run(ctx, engine, transfer, "transfer-1", 30)
	check(err)
	fmt.Println("committed:", result.Committed)
	stop()
	check(<-stopped)
}
