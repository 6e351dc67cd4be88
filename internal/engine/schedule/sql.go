package schedule

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/surety-tx/surety/internal/engine/lease"
	"github.com/surety-tx/surety/internal/sqlstore"
)

// Row is a stored schedule. A time that is not set is zero.
type Row struct {
	Name       string
	Definition Definition
	Progress   Progress
	// Error is why the tick that is due could not fire.
	Error                            string
	PausedAt, ResumedAt, TriggeredAt time.Time
	LastAction                       Action
	// ReadAt is the database's time when the row was read, without what
	// [sqlstore.Store.Advance] has added.
	ReadAt time.Time
}

// Action is the record of what an operator did.
type Action struct {
	Did    string `json:"did"`
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// List returns every schedule, in order of name.
func List(ctx context.Context, s *sqlstore.Store) ([]Row, error) {
	return selectRows(ctx, s, nil, `ORDER BY name`)
}

func selectRows(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, clauses string, args ...any) (all []Row, err error) {
	err = s.Query(ctx, c, `
		SELECT name, definition, progress, COALESCE(last_action, 'null'), COALESCE(error, ''),
			COALESCE(paused_at, 0), COALESCE(resumed_at, 0), COALESCE(triggered_at, 0), {real_now}
		FROM {schedules} `+clauses, args, func(rows sqlstore.Rows) error {
		var r Row
		var definition, progress, action []byte
		var paused, resumed, triggered, now int64
		if err := rows.Scan(&r.Name, &definition, &progress, &action, &r.Error, &paused, &resumed, &triggered, &now); err != nil {
			return err
		}
		r.PausedAt, r.ResumedAt, r.TriggeredAt, r.ReadAt = timeOrZero(paused), timeOrZero(resumed), timeOrZero(triggered), sqlstore.Time(now)
		err := errors.Join(json.Unmarshal(definition, &r.Definition), json.Unmarshal(progress, &r.Progress), json.Unmarshal(action, &r.LastAction))
		if err != nil {
			return fmt.Errorf("the row of schedule %q is damaged (%w): delete it from surety_schedules, and an engine makes it again", r.Name, err)
		}
		all = append(all, r)
		return nil
	})
	return all, err
}

func timeOrZero(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return sqlstore.Time(micros)
}

func encode(value any) string {
	text, _ := json.Marshal(value) // strings, numbers and times always encode
	return string(text)
}

func insert(ctx context.Context, s *sqlstore.Store, name string, d Definition) error {
	_, err := s.Exec(ctx, nil, `{insert_new} {schedules} (name, definition, progress) VALUES (?, ?, ?) {if_new}`, name, encode(d), encode(Progress{}))
	return err
}

// save writes a row that c's transaction has locked.
func save(ctx context.Context, s *sqlstore.Store, c sqlstore.Conn, r Row) error {
	var triggered any
	if !r.TriggeredAt.IsZero() {
		triggered = r.TriggeredAt.UnixMicro()
	}
	_, err := s.Exec(ctx, c, `UPDATE {schedules} SET definition = ?, progress = ?, triggered_at = ?, resumed_at = NULL, error = NULL WHERE name = ?`,
		encode(r.Definition), encode(r.Progress), triggered, r.Name)
	return err
}

func saveError(ctx context.Context, s *sqlstore.Store, name string, cause error) error {
	_, err := s.Exec(ctx, nil, `UPDATE {schedules} SET error = ? WHERE name = ?`, sqlstore.Clip(cause.Error(), sqlstore.MaxError), name)
	return err
}

// Pause stops a schedule's ticks, and reports false if it was paused already.
func Pause(ctx context.Context, s *sqlstore.Store, name, by, reason string) (bool, error) {
	return operate(ctx, s, name, encodeAction("paused", by, reason), `paused_at = {now}`, `paused_at IS NULL`)
}

// Resume ends a pause, and reports false if there was none.
func Resume(ctx context.Context, s *sqlstore.Store, name, by, reason string) (resumed bool, err error) {
	defer s.Wake(news)
	err = s.InTx(ctx, func(c sqlstore.Conn) error {
		rows, err := selectRows(ctx, s, c, `WHERE name = ? AND paused_at IS NOT NULL {for_update}`, name)
		if resumed = len(rows) > 0; err != nil || !resumed {
			return err
		}
		p := rows[0].Progress
		if !rows[0].ResumedAt.IsZero() { // no engine has run since, or each of its turns has failed
			p.EarlierPauses = append(p.EarlierPauses, span{p.PausedFrom, rows[0].ResumedAt})
		}
		p.PausedFrom = rows[0].PausedAt
		_, err = s.Exec(ctx, c, `UPDATE {schedules} SET paused_at = NULL, resumed_at = {now}, progress = ?, last_action = ? WHERE name = ?`,
			encode(p), encodeAction("resumed", by, reason), name)
		return err
	})
	return resumed && err == nil, err
}

// Trigger asks for one extra run, and reports false if such a request is waiting.
func Trigger(ctx context.Context, s *sqlstore.Store, name, by, reason string) (bool, error) {
	return operate(ctx, s, name, encodeAction("triggered", by, reason), `triggered_at = {now}`, `triggered_at IS NULL`)
}

func encodeAction(did, by, reason string) string {
	return encode(Action{did, sqlstore.Clip(by, sqlstore.MaxName), sqlstore.Clip(reason, sqlstore.MaxError)})
}

func operate(ctx context.Context, s *sqlstore.Store, name, action, set, where string) (changed bool, err error) {
	defer s.Wake(news)
	n, err := s.Exec(ctx, nil, `UPDATE {schedules} SET `+set+`, last_action = ? WHERE name = ? AND `+where, action, name)
	return n > 0, err
}

// Remove deletes a schedule's row, and reports whether there was one.
func Remove(ctx context.Context, s *sqlstore.Store, name string) (bool, error) {
	n, err := s.Exec(ctx, nil, `DELETE FROM {schedules} WHERE name = ?`, name)
	return n > 0, err
}

// Holders counts live engines by the digest of the definition that each has.
type Holders map[string]int

// ReadHolders returns the holders of each schedule's name.
func ReadHolders(ctx context.Context, s *sqlstore.Store) (map[string]Holders, error) {
	members, _, err := lease.Members(ctx, s)
	all := map[string]Holders{}
	for _, m := range members {
		var info struct{ Schedules map[string]string }
		_ = json.Unmarshal([]byte(m.Info), &info) // another version's format holds no schedule of ours
		for name, digest := range info.Schedules {
			if all[name] == nil {
				all[name] = Holders{}
			}
			all[name][digest]++
		}
	}
	return all, err
}
