package report

import (
	"io"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/terminal"
)

// Txns writes a line for each transaction.
func Txns(w io.Writer, list []surety.Txn) {
	table(w, []any{"HANDLE", "ID", "KIND", "NAME", "STATE", "STARTED", "ERROR"}, list, func(t surety.Txn) []any {
		return []any{t.Handle, t.ID, t.Kind, t.Name, txnState(t), t.StartedAt, terminal.Short(t.Error, errorWidth)}
	})
}

// Txn writes all that is known of a transaction.
func Txn(w io.Writer, t surety.Txn) {
	facts(w, [][]any{
		{"ID", t.ID}, {"Handle", t.Handle}, {"Kind", t.Kind}, {"Name", t.Name}, {"Version", t.Version}, {"State", txnState(t)},
		{"Correlation id", t.CorrelationID}, {"Started", t.StartedAt}, {"Updated", t.UpdatedAt}, {"Deadline", t.Deadline},
	})
	block(w, "Error", t.Error)
	block(w, "Data", string(t.Data))
	section(w, []any{"STEP", "TYPE", "STATE", "ATTEMPTS", "DUE", "ERROR"}, t.Steps, func(s surety.TxnStep) []any {
		return []any{s.Name, s.Type, s.State, s.Attempts, s.DueAt, terminal.Short(s.Error, errorWidth)}
	})
	section(w, []any{"TIME", "EVENT", "STEP", "BY", "DETAIL"}, t.Log, func(e surety.TxnEvent) []any {
		return []any{e.At, e.Event, e.Step, e.By, terminal.Short(e.Detail, errorWidth)}
	})
}

func txnState(t surety.Txn) string {
	if t.Unattended {
		return string(t.State) + " (unattended)"
	}
	return string(t.State)
}
