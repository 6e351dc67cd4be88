package suggest

import "testing"

func TestHintOffersOnlyACloseName(t *testing.T) {
	known := []string{"to", "exchange", "create"}
	for name, want := range map[string]string{
		"exchnage": `did you mean "exchange"?`, "CREATE": `did you mean "create"?`, "too": `did you mean "to"?`,
		"xy": "use one of to, exchange, create", "": "use one of to, exchange, create", "password": "use one of to, exchange, create",
	} {
		if got := Hint(name, known); got != want {
			t.Errorf("Hint(%q) = %q, want %q", name, got, want)
		}
	}
}
