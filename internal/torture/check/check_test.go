package check

import (
	"go/build"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

func effects(txn, story string) (all []Effect) {
	for i, word := range strings.Fields(story) {
		step, phase, _ := strings.Cut(word, ":")
		all = append(all, Effect{Txn: txn, Step: step, Phase: phase, At: noon.Add(time.Duration(i))})
	}
	return all
}

// sound is a run that kept every promise.
func sound() Evidence {
	e := Evidence{
		Sent: []Sent{
			{ID: "a", Destination: "nats", Key: "k", Number: 1, At: noon},
			{ID: "A", Destination: "nats", Key: "k", Number: 2, At: noon},
			{ID: "b", Destination: Webhook, At: noon, Delay: time.Second},
			{ID: "poison", Destination: "nats", Key: "p", Number: 1, Poison: true},
			{ID: "behind", Destination: "nats", Key: "p", Number: 2},
		},
		Messages: []Standing{{"poison", "dead", "refused"}, {"behind", "blocked", ""}},
	}
	for _, i := range []int{0, 1, 2, 2} {
		s := e.Sent[i]
		e.Received = append(e.Received, Received{ID: s.ID, Destination: s.Destination, Key: s.Key, Stamp: noon, At: noon.Add(time.Second)})
	}
	return e
}

func promises(e Evidence) (broken []string) {
	for _, v := range Judge(e).Violations {
		broken = append(broken, v.Promise)
	}
	return slices.Compact(broken)
}

func TestEachHarmToAMessageIsSeen(t *testing.T) {
	for name, c := range map[string]struct {
		promise string
		harm    func(*Evidence)
	}{
		"none":                 {"", func(*Evidence) {}},
		"never committed":      {"P1", func(e *Evidence) { e.Received = append(e.Received, Received{ID: "ghost"}) }},
		"lost":                 {"P2", func(e *Evidence) { e.Received = e.Received[:2] }},
		"dead letter vanished": {"P2", func(e *Evidence) { e.Messages = e.Messages[1:] }},
		"dead with no reason":  {"P2", func(e *Evidence) { e.Messages[0].Error = "" }},
		"repeat with no fault": {"P2", func(e *Evidence) { e.Calm = map[string]time.Time{"": noon.Add(-1)} }},
		"overtaken":            {"P3", func(e *Evidence) { slices.Reverse(e.Received) }},
		"passed a dead letter": {"P3", func(e *Evidence) {
			e.Received = append(e.Received, Received{ID: "behind", Destination: "nats", Key: "p"})
		}},
		"applied twice":    {"P4", func(e *Evidence) { e.Received = append(e.Received, e.Received[0]) }},
		"died of a fault":  {"P7", func(e *Evidence) { e.Messages = append(e.Messages, Standing{"b", "dead", "refused"}) }},
		"other bytes":      {"P8", func(e *Evidence) { e.Received[0].Digest = "other" }},
		"wrong time zone":  {"P8", func(e *Evidence) { e.Received[0].Stamp = noon.Add(time.Hour) }},
		"before its time":  {"P8", func(e *Evidence) { e.Received[2].At = noon }},
		"saga not started": {"P1", func(e *Evidence) { e.Effects = effects("t", "create:do") }},
		"branch in doubt":  {"P6", func(e *Evidence) { e.Prepared = []string{"xid"} }},
		"unfinished":       {"P6", func(e *Evidence) { e.Txns = []Standing{{ID: "t", State: "stuck"}} }},
	} {
		e := sound()
		c.harm(&e)
		if got := promises(e); !slices.Equal(got, strings.Fields(c.promise)) {
			t.Errorf("%s: broke %v, want %q", name, got, c.promise)
		}
	}
}

func TestEachWrongEndOfATransactionIsSeen(t *testing.T) {
	for _, c := range []struct {
		kind           string
		doomed         bool
		story, promise string
		heard          []Answer
	}{
		{"saga", false, "create:do reserve:do charge:do confirm:do", "", nil},
		{"saga", true, "create:do charge:do charge:undo create:undo", "", nil},
		{"saga", false, "", "P5", nil},
		{"saga", false, "create:do reserve:do charge:do charge:do confirm:do", "P5", nil},
		{"saga", true, "create:do charge:do create:undo", "P5", nil},
		{"saga", true, "create:do charge:undo create:undo", "P5", nil},
		{"saga", true, "create:do charge:do create:undo charge:undo", "P5", nil},
		{"saga", false, "create:do create:undo", "P7", nil},
		{"tcc", false, "debit:try credit:try debit:confirm credit:confirm", "", []Answer{{"t", true}}},
		{"tcc", false, "debit:try debit:cancel", "", []Answer{{"t", false}}},
		{"tcc", false, "debit:try credit:try debit:confirm credit:cancel", "P6", nil},
		{"tcc", false, "debit:try", "P6", nil},
		{"tcc", false, "debit:try debit:cancel", "P6", []Answer{{"t", true}}},
		{"xa", false, "debit:work credit:work", "", nil},
		{"xa", true, "debit:work credit:work", "P6", nil},
		{"xa", false, "debit:work", "P6", nil},
	} {
		e := Evidence{Started: []Started{{"t", c.kind, c.doomed}}, Effects: effects("t", c.story), Answers: c.heard}
		if got := promises(e); !slices.Equal(got, strings.Fields(c.promise)) {
			t.Errorf("%+v: broke %v", c, got)
		}
	}
}

func TestGrowthIsSeenAndNoiseIsNot(t *testing.T) {
	var leak, sawtooth []float64
	for i := range 90 {
		leak, sawtooth = append(leak, float64(100+5*i)), append(sawtooth, float64(min(i, 20)*10+i%6*20))
	}
	sawtooth[80] = 5000
	if trend := TrendOf(leak); !trend.Grows(0) {
		t.Errorf("a leak is taken for flat: %+v", trend)
	}
	if trend := TrendOf(sawtooth); trend.Grows(0) {
		t.Errorf("a warm-up, a sawtooth and a spike are taken for growth: %+v", trend)
	}
}

func TestCheckerImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if strings.Contains(path, ".") {
			t.Errorf("it imports %s", path)
		}
	}
}
