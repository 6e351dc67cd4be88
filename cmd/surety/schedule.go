package main

import (
	"context"
	"fmt"
	"io"
	"time"
	_ "time/tzdata" // a container may have no zone files

	"github.com/spf13/cobra"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/admin"
	"github.com/surety-tx/surety/internal/cli/config"
	"github.com/surety-tx/surety/internal/cli/report"
)

// scheduleSettings is the [feature] that enqueues messages at set times.
type scheduleSettings struct {
	Schedules []scheduleEntry `yaml:"schedules" mistaken:"cron crons jobs"`
}

type scheduleEntry struct {
	Name    string          `yaml:"name"`
	Cron    string          `yaml:"cron" mistaken:"schedule every interval"`
	Zone    string          `yaml:"zone" mistaken:"timezone time_zone tz"`
	CatchUp config.Duration `yaml:"catch_up"`
	Topic   string          `yaml:"topic"`
	Key     string          `yaml:"key"`
	Payload config.Payload  `yaml:"payload" mistaken:"body data"`
}

func (*scheduleSettings) flags(*config.Loader) {}

// configure counts schedules as work even with no route, since another process may relay.
func (s *scheduleSettings) configure(_ context.Context, p *process) error {
	p.hasWork = p.hasWork || len(s.Schedules) > 0
	return nil
}

func (s *scheduleSettings) attach(_ context.Context, p *process) error {
	return s.addTo(p.engine)
}

// check finds the mistakes that would keep "surety run" from starting.
func (s *scheduleSettings) check(store *surety.Store) error {
	neverRun, err := surety.NewEngine(store, surety.EngineOptions{})
	if err != nil {
		return usage(err)
	}
	return s.addTo(neverRun)
}

func (s *scheduleSettings) addTo(engine *surety.Engine) error {
	for _, entry := range s.Schedules {
		err := engine.Schedule(
			surety.Schedule{Name: entry.Name, Cron: entry.Cron, Zone: entry.Zone, CatchUp: time.Duration(entry.CatchUp)},
			surety.Message{Topic: entry.Topic, Key: entry.Key, Payload: []byte(entry.Payload)})
		if err != nil {
			return usage(err)
		}
	}
	return nil
}

func scheduleCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the schedules, with their last and next ticks", Args: cobra.NoArgs}
	return group("schedule", "List, pause, resume, trigger and remove schedules",
		onStore(list, func(store *surety.Store, _ []string) error {
			all, err := store.Schedules(list.Context())
			if err != nil {
				return err
			}
			return showList(list, all, false, report.Schedules)
		}),
		scheduleAction("pause", "Stop a schedule's ticks until it is resumed", "is paused", "was paused already", (*admin.Store).PauseSchedule),
		scheduleAction("resume", "Let a paused schedule fire again", "is resumed", "was not paused", (*admin.Store).ResumeSchedule),
		scheduleAction("trigger", "Start a schedule's work once, now", "is triggered", "has a trigger waiting already", (*admin.Store).TriggerSchedule),
		scheduleAction("remove", "Forget a schedule that no engine has any more", "is removed", "was removed already", (*admin.Store).RemoveSchedule),
	)
}

func scheduleAction(verb, short, did, already string, act func(*admin.Store, context.Context, admin.ScheduleAction) (admin.ActionResult, error)) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: short}
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf(`%q takes one schedule's name, as "surety schedule list" shows it`, cmd.CommandPath())
		}
		return nil
	}
	reason := reasonFlag(cmd)
	return onStore(cmd, func(store *surety.Store, args []string) error {
		result, err := act(store, cmd.Context(), admin.ScheduleAction{Schedule: args[0], By: operator(), Reason: *reason})
		if err != nil {
			return err
		}
		if result.Warning != "" {
			cmd.PrintErrf("Warning: %s.\n", result.Warning)
		}
		outcome := already
		if result.Changed > 0 {
			outcome = did
		}
		return show(cmd, map[string]any{"schedule": args[0], "changed": result.Changed > 0}, func(w io.Writer) {
			fmt.Fprintf(w, "Schedule %q %s.\n", args[0], outcome)
		})
	})
}
