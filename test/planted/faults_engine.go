package planted

const (
	leases   = "internal/engine/lease/"
	cleanup  = "internal/admin/cleanup/"
	schedule = "internal/engine/schedule/"
	limit    = "internal/engine/limit/"
	sqlstore = "internal/sqlstore/"
)

var basics = []Fault{
	{
		Name: "fencing", Effect: "An engine works on after another has taken its lease",
		Run: "simulate -work=relay",
		edits: []edit{
			never(leases+"sql_lease.go", "sum != fence.TokenSum"),
			swap(leases+"sql_lease.go", "«`) = `» + sum", "`) * 0 <= `"),
			never(leases+"sql_member.go", "err == nil && n == 0"),
			swap(leases+"term.go", "t.TTL - t.TTL/10", "1000 * time.Hour"),
			precede(leases+"term.go", "settled = true\n", `
				if share(peers, t.id, t.leases[0].lane, 32, 0) == 0 {
					return true, nil
				}`),
			never(executor+"run.go", "token != r.token"),
			swap(executor+"lane.go", "held.Fence(sqlstore.Part(t.Part)).TokenSum", "0"),
		},
	},
	{
		Name: "barrier", Effect: "Every message and call is treated as new",
		Run: "simulate -work=inbox,saga,tcc",
		edits: []edit{
			always("internal/engine/barrier/sql.go", "return «n > 0», err"),
			always("internal/engine/core/retrying.go", "p.claimed"),
		},
	},
	{
		Name: "confirm", Effect: "A send with no answer counts as confirmed",
		Run: "simulate -work=relay",
		edits: []edit{precede(relays+"outcome.go", "rt := b.route\n", `
			for i := range outcomes {
				if outcomes[i].Status == transport.Unknown {
					outcomes[i] = transport.Outcome{Status: transport.Confirmed}
				}
			}`)},
	},
	{
		Name: "decision", Effect: "Branches commit before the decision is stored",
		Run: "simulate -work=tcc",
		edits: []edit{precede("internal/txn/twophase/run.go", "t, err := c.executor.Drive(", `
			for step := 0; cause == nil && step < len(c.outcomes); step++ {
				_, _ = c.tx.Runner.Call(ctx, c.txn, executor.Call{Step: step, Attempt: 1})
			}`)},
	},
}

var failover = []Fault{
	{
		Name: "message-times", Effect: "A message's row is named by its number alone",
		Run:   "simulate -work=relay,short-tails -kinds=lost-request,lost-answer,delay",
		edits: []edit{precede(sqlstore+"ref.go", "if !r.numbered {", "return")},
	},
	{
		Name: "transaction-times", Effect: "A transaction's row is named by its number and revision alone",
		Run: "simulate -work=saga -kinds=rollback,delay",
		edits: []edit{
			swap(txnstore+"write.go", "`UPDATE {txn} {by_pk} SET `+txnChanges+` WHERE `+«txnAsRead»", "`seq = ?6 AND rev = ?7 AND ?8 = ?8`"),
			always(txnstore+"write.go", "w.WasUpdatedAt == updatedAt"),
		},
	},
	{
		Name: "renewal", Effect: "Neither a renewal nor the scan notices that the database has gone back",
		Run: "simulate -work=relay -kinds=rollback",
		edits: []edit{
			swap(leases+"sql_member.go", "m.ID, «confirmed»)", "0"),
			swap(relays+"scan.go", "s.floor-overlap", "s.floor"),
		},
	},
	{
		Name: "random-tokens", Effect: "A lease's token is a count, which a database that has gone back gives out again",
		Run: "simulate -work=relay,lost-lease -kinds=lost-answer",
		edits: []edit{
			swap(leases+"sql_lease.go", "1 + rand.Int64N(maxToken)", "free[0]/32 + 1"),
			skip(leases+"sql_lease.go", "fence.stamp.confirm()"), // the relay's stamp would notice too
		},
	},
	{
		Name: "parking-stamp", Effect: "The relay parks rows though a failover has undone the parking of earlier ones",
		Run:   "simulate -work=relay,unanswered-parking -kinds=lost-request,lost-answer,delay",
		edits: []edit{never(leases+"sql_stamp.go", "written == 0")},
	},
	{
		Name: "parked-rows-gone", Effect: "The relay takes parked rows that a failover has put back in the outbox for delivered",
		Run:   "simulate -work=relay,buried-parking",
		edits: []edit{never(msgstore+"look.go", "q.Holder != nil")},
	},
	{
		Name: "takeover-stamp", Effect: "The relay does not notice that a failover has undone a former relay's parking",
		Run:   "simulate -work=relay,inherited-parking",
		edits: []edit{swap(relays+"scan.go", "p.lease.CheckStamp(ctx, p.Store)", "nil")},
	},
	{
		Name: "handled-witness", Effect: "A parked message is deleted though a failover has undone its handler's commit",
		Run:   "simulate -work=inbox,short-tails -kinds=lost-request,lost-answer,delay",
		edits: []edit{never(msgstore+"settle.go", "!found[row]")},
	},
	{
		Name: "child-keys", Effect: "A child workflow whose start a failover undid gets new idempotency keys",
		Run:   "simulate -work=workflow -kinds=rollback,delay -grave=4",
		edits: []edit{never(executor+"key.go", "t.Flow != nil && t.Flow.Parent != nil")},
	},
	{
		Name: "descent", Effect: "A local step commits though a failover has undone the one before it",
		Run:   "simulate -work=local-chains,short-tails -kinds=lost-request,lost-answer,delay",
		edits: []edit{never(executor+"local.go", "!fresh.follows(from)")},
	},
	{
		Name: "stray-leases", Effect: "A lease stays with an engine that does not know of it",
		Run:   "simulate -work=relay,inbox,saga,tcc,schedule -kinds=lost-answer",
		edits: []edit{never(leases+"term.go", "len(members) > 1")},
	},
	{
		Name: "lost-routes", Effect: "A configured route is not stored again after the database has lost it",
		Run:   "simulate -work=relay,lost-start",
		edits: []edit{always(relays+"copies.go", "len(lost) == 0"), never(relays+"copies.go", "!table.Has(route.Name)")},
	},
	{
		Name: "read-only", Effect: "Connections to a primary that has become read-only are kept",
		Run:   "simulate -work=relay,inbox,saga,switchover -kinds=lost-request,lost-answer,delay",
		edits: []edit{never(sqlstore+"failure.go", "err != nil && s.Dialect.IsReadOnly != nil")},
	},
}

var clocks = []Fault{
	{
		Name: "lease-clock", Effect: "The database's clock says when a lease has run out",
		Run:   "simulate -work=relay",
		edits: []edit{swap(leases+"watch.go", "!now.Before(last.deadline)", "m.Left <= 0")},
	},
	{
		Name: "due-times", Effect: "Work keeps the due times that it got while the clock was ahead",
		Run: "simulate -work=relay,saga",
		edits: []edit{
			precede(leases+"sql_future.go", "seqs, err := ", "return nil"),
			never(executor+"txn.go", "ahead > lease.ClockJump.Microseconds()"),
		},
	},
	{
		Name: "retention-clock", Effect: "Clean-up counts a jump of the clock as time that has passed",
		Run:   "simulate -work=inbox -kinds=lost-request,lost-answer,clock-jump -grave=4",
		edits: []edit{precede(cleanup+"gap.go", "at, low, left := r.now", "r.gaps = nil")},
	},
	{
		Name: "stored-retention", Effect: "An engine cleans up by its own retention times, and not by the longest",
		Run:   "simulate -work=inbox,uneven-retention",
		edits: []edit{swap(cleanup+"steward.go", "append(without(stored, withdrawn), missing...)", "w.own.values()")},
	},
	{
		Name: "schedule-clock", Effect: "Schedules follow the clock at once when it jumps",
		Run:   "simulate -work=schedule -kinds=clock-jump",
		edits: []edit{never(schedule+"clock.go", "!r.follows(c.believed)")},
	},
	{
		Name: "tick-commit", Effect: "A tick's work starts after the commit that records the tick",
		Run: "simulate -work=schedule",
		edits: []edit{precede(schedule+"turn.go", "return s.work.Start(", `
			return func() { _, _ = s.work.Start(ctx, nil, id, at.In(s.calendar.zone)) }, nil`)},
	},
}

var processes = []Fault{
	{
		Name: "crash-watch", Effect: "Calls are not recorded after a crash, so work that ends its process is never found",
		Run:   "simulate -work=inbox,fatal-handler",
		edits: []edit{always("internal/engine/crash/run.go", "!w.records(works)")},
	},
	{
		Name: "server-timeouts", Effect: "The server does not end the transaction of a frozen handler or step",
		Run:   "simulate -work=inbox,frozen-handler",
		edits: []edit{swap(sqlstore+"bound.go", "+ «boundSlack»).Round", "time.Hour")},
	},
}

var limits = []Fault{
	{
		Name: "ledger-versions", Effect: "An engine writes a limit's ledger over another engine's write",
		Run:   "simulate -work=relay,inbox,saga,limits -kinds=lost-request,lost-answer,delay,crash,freeze",
		edits: []edit{swap(limit+"sql_ledger.go", "ends_at = ? WHERE `+«unchanged(s)»", "`id IN ? AND (version IN ? OR TRUE)`")},
	},
	{
		Name: "token-expiry", Effect: "A rate's tokens never lapse",
		Run:   "simulate -work=relay,inbox,saga,limits -kinds=lost-request,lost-answer,delay,crash,freeze",
		edits: []edit{never(limit+"bucket.go", "!now.Before(b.tokens[0].until)")},
	},
	{
		Name: "dead-permits", Effect: "A dead engine keeps its permits",
		Run:   "simulate -work=relay,inbox,saga,limits -kinds=lost-request,lost-answer,delay,crash,freeze",
		edits: []edit{never(limit+"ledger.go", "gone(h.Member)")},
	},
}
