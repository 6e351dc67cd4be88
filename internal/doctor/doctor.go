// Package doctor looks for what would lose, delay or strand messages, and says
// what to do about each thing that it finds. It changes no row and sends nothing.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/store"
	"github.com/surety-tx/surety/transport"
)

// Level is how bad a finding is.
type Level string

// The levels.
const (
	OK Level = "ok"
	// Skipped means that the check could not be made.
	Skipped Level = "skipped"
	// Warning is what slows work down, or may be meant.
	Warning Level = "warning"
	// Problem is what stops work, or can lose it.
	Problem Level = "problem"
)

// Finding is one result of a check. Any but an [OK] one has a remedy.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Report has at least one finding for each check.
type Report struct {
	// Healthy means that no finding is a [Problem].
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

// Destination is a route's transport.
type Destination struct {
	Route     string
	Transport transport.Transport
}

// Options say what to check. The zero value is usable.
type Options struct {
	Destinations []Destination
	// Connect, if not nil, runs first, to say better than a driver why the
	// database cannot be used.
	Connect func(context.Context) error
	// Old is the age from which a snapshot, a branch or a backlog is a finding.
	// The default is 5 minutes.
	Old time.Duration
	// Many is the rows or pages from which a table scan is a finding, and a tenth
	// of those from which bloat is. The default is 10,000.
	Many int
	// Timeout bounds each check. The default is 30 seconds.
	Timeout time.Duration
}

// exam is one run of the checks.
type exam struct {
	Options
	ops   *surety.Store
	store *store.Store

	check    string
	findings []Finding
}

type check struct {
	name string
	run  func(*exam, context.Context) error
	// fine is said if it finds nothing.
	fine string
}

// Run makes every check. One that fails is a finding too.
func Run(ctx context.Context, s *surety.Store, opts Options) Report {
	opts.Old, opts.Many, opts.Timeout = cmp.Or(opts.Old, 5*time.Minute), cmp.Or(opts.Many, 10_000), cmp.Or(opts.Timeout, 30*time.Second)
	e := &exam{Options: opts, ops: s, store: (*store.Store)(s)}
	usable := e.make(ctx, check{"schema", (*exam).schema, "the tables and indexes are up to date"})
	for _, c := range []check{
		{"privileges", (*exam).privileges, "every table can be read and written"},
		{"durability", (*exam).durability, "a commit on this connection survives a crash"},
		{"plans", (*exam).plans, "no hot statement scans a large table"},
		{"bloat", (*exam).bloat, "clean-up keeps pace"},
		{"snapshots", (*exam).snapshots, "no old transaction holds clean-up back"},
		{"branches", (*exam).branches, "no branch has been in doubt for long"},
		{"relays", (*exam).relays, "a relay is alive, and all waiting work has an engine"},
		{"backlog", (*exam).backlog, "nothing is dead, stuck, paused or late"},
	} {
		if e.check = c.name; usable {
			e.make(ctx, c)
		} else {
			e.found(Skipped, "mend the schema first", "not checked")
		}
	}
	e.destinations(ctx)
	return Report{Findings: e.findings, Healthy: !slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Level == Problem })}
}

// make reports whether the check ran to its end.
func (e *exam) make(ctx context.Context, c check) bool {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	e.check = c.name
	before := len(e.findings)
	err := c.run(e, ctx)
	if len(e.findings) == before && err == nil {
		e.found(OK, "", "%s", c.fine)
	} else if err != nil && c.name != "schema" {
		e.found(Skipped, "mend what the error names; the server's own views need pg_monitor on PostgreSQL, and PROCESS and XA_RECOVER_ADMIN on MySQL", "could not be checked: %v", err)
	}
	return err == nil
}

func (e *exam) found(level Level, remedy, format string, args ...any) {
	e.findings = append(e.findings, Finding{Check: e.check, Level: level, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

// destinations asks them all at once, since each may take its whole timeout.
func (e *exam) destinations(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	e.check = "destinations"
	if len(e.Destinations) == 0 {
		e.found(Skipped, "give --to or --config, as for surety run", "none was given")
	}
	answers := make([]chan error, len(e.Destinations))
	for i, d := range e.Destinations {
		if pinger, ok := d.Transport.(transport.Pinger); ok {
			answers[i] = make(chan error, 1)
			go func() { answers[i] <- pinger.Ping(ctx) }()
		}
	}
	for i, d := range e.Destinations {
		if answers[i] == nil {
			e.found(Skipped, `watch the route in "surety status"`, "route %q cannot be checked without sending", d.Route)
		} else if err := <-answers[i]; err != nil {
			e.found(Problem, "start it, or correct its URL and credentials; its messages wait meanwhile", "route %q cannot reach its destination: %v", d.Route, err)
		} else {
			e.found(OK, "", "route %q reaches its destination", d.Route)
		}
	}
}
