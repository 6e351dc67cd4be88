package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/surety-tx/surety/internal/adopt"
	"github.com/surety-tx/surety/internal/config"
	"github.com/surety-tx/surety/internal/core"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/sqldb"
)

// adoptSettings is the [feature] that takes over an application's outbox tables.
type adoptSettings struct {
	Tables []adopt.Config `yaml:"adopt"`
}

func (*adoptSettings) flags(*config.Loader) {}

func (*adoptSettings) configure(context.Context, *process) error { return nil }

// attach does not count as work. With no route, rows would be marked as sent
// and go nowhere.
func (a *adoptSettings) attach(ctx context.Context, p *process) error {
	switch {
	case len(a.Tables) == 0:
		return nil
	case len(p.engineOptions.Routes) == 0:
		return usagef("the adopted rows have nowhere to go: pass --to URL, or add routes to the config file")
	}
	return misfitIsUsage(adopt.Attach(ctx, (*core.Engine)(p.engine), a.Tables))
}

func misfitIsUsage(err error) error {
	if errors.Is(err, adopt.ErrConfig) {
		return usage(err)
	}
	return err
}

const maxPreviews = 100

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt TABLE",
		Short: "Propose a config for an existing outbox table, and show its first messages",
		Long: `Inspect an application's own outbox table, print the config with which
"surety run" takes it over, and show the first messages as they would be sent.
Nothing is changed. The output is a whole config file. If --config names a file
that has the table already, that config is checked and shown instead.`,
		Example: `  surety adopt OutboxMessages --database postgres://localhost/shop > surety.yaml
  surety adopt OutboxMessages --database postgres://localhost/shop --config surety.yaml`,
		Args: cobra.ExactArgs(1),
	}
	s := withSettings(cmd)
	withJSON(cmd)
	limit := cmd.Flags().Int("limit", 3, "show up to `N` messages")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *limit < 0 || *limit > maxPreviews {
			return usagef("--limit is %d: use 0 to %d", *limit, maxPreviews)
		}
		db, done, err := openUntouched(cmd.Context(), s)
		if err != nil {
			return err
		}
		defer done()
		report, err := adopt.Inspect(cmd.Context(), db, args[0], s.Adopt.Tables, *limit)
		if err != nil {
			return misfitIsUsage(fmt.Errorf("adopt %q: %w", args[0], err))
		}
		return show(cmd, report, report.Print)
	}
	return cmd
}

// openUntouched opens a database that need not be migrated. An SQLite file gets
// a connection of its own, since the usual one changes its journal mode.
func openUntouched(ctx context.Context, s *settings) (_ *store.Store, done func(), err error) {
	db, err := s.open(s.connectOptions())
	if err != nil {
		return nil, nil, err
	}
	if db.Dialect == sqldb.SQLite {
		db.Close()
		_, path, _ := strings.Cut(s.Database, ":")
		uri := url.URL{Path: filepath.ToSlash(strings.TrimPrefix(path, "//"))}
		pool, err := sql.Open("sqlite", "file:"+uri.EscapedPath()+"?mode=ro&_pragma=busy_timeout(30000)")
		if err != nil {
			return nil, nil, err
		}
		return (*store.Store)(sqldb.New(pool, sqldb.SQLite).With(s.connectOptions().DB).Store()), func() { _ = pool.Close() }, nil
	}
	if err := db.Check(ctx); err != nil && !errors.Is(err, store.ErrNotMigrated) {
		db.Close()
		return nil, nil, err
	}
	return (*store.Store)(db.Store), db.Close, nil
}
