package check

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// story is one transaction's effects.
type story []Effect

func (s story) String() string {
	told := make([]string, len(s))
	for i, e := range s {
		told[i] = e.Step + ":" + e.Phase
	}
	return fmt.Sprint(strings.Join(told, " "), " (", len(s), " effects)")
}

// is reports whether the effects are exactly the given "step:phase"s.
func (s story) is(want ...string) bool {
	return len(s) == len(want) && !slices.ContainsFunc(want, func(w string) bool {
		step, phase, _ := strings.Cut(w, ":")
		return s.count(step, phase) != 1
	})
}

func (s story) count(step, phase string) (n int) {
	for _, e := range s {
		if e.Step == step && e.Phase == phase {
			n++
		}
	}
	return n
}

// undone reports whether each effect has its one undoing, and nothing else happened.
func (s story) undone(do, undo string) bool {
	return !slices.ContainsFunc(s, func(e Effect) bool {
		return (e.Phase != do && e.Phase != undo) || s.count(e.Step, do) != 1 || s.count(e.Step, undo) != 1
	})
}

func (v *Verdict) transactions(e Evidence) {
	stories := map[string]story{}
	for _, effect := range e.Effects {
		stories[effect.Txn] = append(stories[effect.Txn], effect)
	}
	heard := map[string]bool{}
	for _, a := range e.Answers {
		heard[a.Txn] = a.Committed
	}
	kinds := map[string]string{}
	for _, t := range e.Started {
		s := stories[t.ID]
		delete(stories, t.ID)
		slices.SortFunc(s, func(a, b Effect) int { return a.At.Compare(b.At) })
		if kinds[t.ID] = t.Kind; t.Kind == "saga" {
			v.saga(t, s)
		} else {
			v.twoPhase(t, s, heard)
		}
	}
	for id, s := range stories {
		v.broke("P1", "a saga ran without a commit", "%s: %s", id, s)
	}
	for _, t := range e.Txns {
		promise := "P6"
		if kinds[t.ID] == "saga" {
			promise = "P5"
		}
		v.broke(promise, "a transaction is still "+t.State, "%s %s: %s", kinds[t.ID], t.ID, t.Error)
	}
	for _, xid := range e.Prepared {
		v.broke("P6", "a branch is still prepared", "%s", xid)
	}
}

// saga judges create, then reserve and charge at once, then confirm.
func (v *Verdict) saga(t Started, s story) {
	switch {
	case s.is("create:do", "reserve:do", "charge:do", "confirm:do") && !t.Doomed:
		v.Seen["saga completed"]++
	case len(s) == 0 || !s.undone("do", "undo"):
		v.broke("P5", "a saga is neither completed nor compensated", "%s: %s", t.ID, s)
	case s[len(s)-1].Step != "create":
		v.broke("P5", "a saga was not compensated in reverse", "%s: %s", t.ID, s)
	case !t.Doomed:
		v.broke("P7", "an outage made a saga give up", "%s at %s: %s", t.ID, s[len(s)-1].At.UTC().Format(time.StampMilli), s)
	default:
		v.Seen["saga compensated"]++
	}
}

// twoPhase judges the branches debit and credit.
func (v *Verdict) twoPhase(t Started, s story, heard map[string]bool) {
	committed, rolledBack := s.is("debit:work", "credit:work"), len(s) == 0
	if t.Kind == "tcc" {
		committed, rolledBack = s.is("debit:try", "credit:try", "debit:confirm", "credit:confirm"), s.undone("try", "cancel")
	}
	switch answer, answered := heard[t.ID]; {
	case !committed && !rolledBack:
		v.broke("P6", t.Kind+" neither committed nor rolled back", "%s: %s", t.ID, s)
	case committed && t.Doomed:
		v.broke("P6", t.Kind+" committed though a branch failed", "%s: %s", t.ID, s)
	case answered && answer != committed:
		v.broke("P6", t.Kind+" reversed its decision", "%s: its caller heard committed=%t: %s", t.ID, answer, s)
	case committed:
		v.Seen[t.Kind+" committed"]++
	default:
		v.Seen[t.Kind+" rolled back"]++
	}
}
