package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/surety-tx/surety/bench/internal/tally"
)

// riverQueue works jobs with the settings of River's own benchmark, and inserts
// them with a client that has the defaults. It keeps no order.
var riverQueue = library{
	name: "river", table: "river_job",
	migrate: func(ctx context.Context, pool *pgxpool.Pool) error {
		migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: logger})
		if err == nil {
			_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		}
		return err
	},
	open: func(pool *pgxpool.Pool) (outbox, error) {
		client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{Logger: logger})
		return outbox{
			inTx: plainTx(pool),
			enqueue: func(ctx context.Context, tx pgx.Tx, from, to int) error {
				var jobs []river.InsertManyParams
				for n := from; n < to; n++ {
					jobs = append(jobs, river.InsertManyParams{Args: riverArgs{tally.Payload(n)}})
				}
				_, err := client.InsertManyTx(ctx, tx, jobs)
				return err
			},
			relay: func(ctx context.Context, receive func([]byte)) error { return workJobs(ctx, pool, receive) },
		}, err
	},
}

// riverArgs holds the payload as it is, so that River has no base64 to make.
type riverArgs struct {
	Payload json.RawMessage `json:"p"`
}

func (riverArgs) Kind() string { return topic }

func workJobs(ctx context.Context, pool *pgxpool.Pool, receive func([]byte)) error {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		receive(withoutJSONBSpaces(job.Args.Payload))
		return nil
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		FetchCooldown: 2 * time.Millisecond, FetchPollInterval: 20 * time.Millisecond,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}}, Workers: workers, Logger: logger,
	})
	if err != nil {
		return err
	}
	lasting := context.WithoutCancel(ctx)
	if err := client.Start(lasting); err != nil {
		return err
	}
	<-ctx.Done()
	return client.Stop(lasting)
}

// withoutJSONBSpaces takes out the spaces that jsonb puts between tokens.
func withoutJSONBSpaces(payload []byte) []byte {
	compact := payload[:0]
	quoted := false
	for _, c := range payload {
		if quoted = quoted != (c == '"'); quoted || c != ' ' {
			compact = append(compact, c)
		}
	}
	return compact
}
