package console

import (
	"context"

	"github.com/surety-tx/surety/admin"
)

func (v *visit) schedules(ctx context.Context) (page, error) {
	all, err := v.store.Schedules(ctx)
	return page{Title: "Schedules", Section: "schedules", Live: true, Data: all}, err
}

func scheduleActions() []action {
	return []action{
		{
			Name: "pause-schedule", Verb: "Pause", Done: "paused", onSchedule: (*admin.Store).PauseSchedule,
			Effect: "No tick fires until it is resumed, and the ticks in between are not made up for.",
		},
		{
			Name: "resume-schedule", Verb: "Resume", Done: "resumed", onSchedule: (*admin.Store).ResumeSchedule,
			Effect: "It fires again, but not for the ticks within the pause.",
		},
		{
			Name: "trigger-schedule", Verb: "Trigger", Done: "triggered", Final: true, onSchedule: (*admin.Store).TriggerSchedule,
			Effect: "An engine starts its work once, now, even if it is paused or an earlier run has not ended.",
		},
		{
			Name: "remove-schedule", Verb: "Remove", Done: "removed", Final: true, onSchedule: (*admin.Store).RemoveSchedule,
			Effect: "It is forgotten. If an engine defines it again, it starts afresh and is not paused.",
		},
	}
}

func scheduleTroubles(all []admin.ScheduleStatus) (troubles []trouble) {
	for _, s := range all {
		t := trouble{Tone: "warn", What: "Schedule " + s.Name + " is " + s.State, Link: link("schedules"), Label: "See schedules"}
		switch s.State {
		case "paused":
			t.Why = "No tick fires until it is resumed."
		case "unattended":
			t.Why = "No engine has it. Deploy it again, or remove it."
		case "failing":
			t.Tone, t.Why = "bad", s.Error
		default:
			continue
		}
		troubles = append(troubles, t)
	}
	return troubles
}
