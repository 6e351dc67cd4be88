package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// workflows is the sagas' work for DBOS, started directly and not through a
// queue, which is its fastest way. With local, the steps are transactions.
func workflows(count int, local bool) runner {
	return func(ctx context.Context, t *trial) error {
		pool, _, err := t.openEmpty(ctx, bareTable)
		if err != nil {
			return err
		}
		runtime, err := dbos.NewContext(ctx, dbos.Config{AppName: "bench", SystemDBPool: pool, Logger: logger})
		if err != nil {
			return err
		}
		source, err := dbos.NewDataSource(runtime, pool)
		if err != nil {
			return err
		}
		workflow := func(ctx dbos.Context, c checkout) (_ checkout, err error) {
			for i := 0; i < 3 && err == nil; i++ {
				next := checkout{Order: c.Order, Steps: c.Steps + 1}
				if !local {
					c, err = dbos.RunAsStep(ctx, func(context.Context) (checkout, error) { return next, nil })
					continue
				}
				c, err = dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (checkout, error) {
					_, err := tx.Exec(ctx, insertOrderSQL, 3*next.Order+next.Steps)
					return next, err
				})
			}
			return c, err
		}
		dbos.RegisterWorkflow(runtime, workflow)
		if err := dbos.Launch(runtime); err != nil {
			return err
		}
		ran, err := t.measureCalls(ctx, sagasAtOnce, t.scaled(count), func(_ context.Context, n int) error {
			handle, err := dbos.RunWorkflow(runtime, workflow, checkout{Order: n}, dbos.WithWorkflowID(fmt.Sprint("order-", n)))
			if err != nil {
				return err
			}
			result, err := handle.GetResult()
			if err == nil && result.Steps != 3 {
				err = fmt.Errorf("workflow %d ended as %+v", n, result)
			}
			return err
		})
		if err == nil && local {
			err = expectRows(ctx, pool, "orders", 3*ran)
		}
		return errors.Join(err, dbos.Shutdown(runtime, 10*time.Second))
	}
}
