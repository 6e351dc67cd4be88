// Command surety relays an outbox, coordinates transactions, and lets an
// operator inspect and mend both. Run "surety help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// commands makes every command, in the order of the help text.
func commands() []*cobra.Command {
	return []*cobra.Command{
		migrateCommand(),
		runCommand(),
		adoptCommand(),
		versionCommand(),
	}
}

func main() { os.Exit(execute()) }

func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	err := rootCommand().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "surety:", err)
	if _, wrong := errors.AsType[usageError](err); wrong {
		return 2
	}
	return 1
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{Use: "surety", SilenceErrors: true, SilenceUsage: true}
	for _, cmd := range commands() {
		if cmd != nil {
			root.AddCommand(cmd)
		}
	}
	return root
}

// usageError is a mistake in the arguments or settings: the exit code is 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// usage marks err, which may be nil, as the user's mistake.
func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
