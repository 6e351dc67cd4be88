package dtm

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/surety-tx/surety/internal/endpoint"
	"github.com/surety-tx/surety/internal/store"
)

// meaning is what a service's answer says in the protocol.
type meaning int

const (
	succeeded   meaning = iota // 200
	refused                    // 409 or FAILURE
	goesOn                     // 425 or ONGOING
	unavailable                // no answer, or that of a proxy or a limiter
	failed                     // any other
)

// keptBytes holds the part of a body that an error shows, and the whole of any
// secret that begins in that part.
const (
	shownAnswer = 200
	keptBytes   = shownAnswer + store.MaxHeaders
)

type answer struct {
	meaning meaning
	status  int
	body    bodyScanner
	err     error
}

func readAnswer(response *http.Response, err error) answer {
	if err != nil {
		return answer{meaning: unavailable, err: err}
	}
	defer response.Body.Close()
	a := answer{meaning: failed, status: response.StatusCode}
	// After 101 the body is the bare connection, which no context interrupts.
	if a.status != http.StatusSwitchingProtocols {
		_, a.err = io.Copy(&a.body, response.Body)
	}
	switch {
	case a.err != nil:
		a.meaning = unavailable // the word that decides may be in the part that was lost
	case a.status == http.StatusTooEarly || a.body.ongoing:
		a.meaning = goesOn
	case a.status == http.StatusConflict || a.body.failure:
		a.meaning = refused
	case a.status == http.StatusOK:
		a.meaning = succeeded
	case slices.Contains([]int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}, a.status):
		a.meaning = unavailable
	}
	return a
}

// describe hides the headers that were sent, since error pages often repeat them.
func (a *answer) describe(headers map[string]string) string {
	if a.err != nil {
		return fmt.Sprintf("gave no whole answer: %v", a.err)
	}
	said := strings.TrimSpace(fmt.Sprintf("answered %d %s", a.status, http.StatusText(a.status)))
	switch {
	case a.meaning == failed && a.status/100 == 3:
		return said + ": redirects are not followed, so give the final URL"
	case a.meaning == failed && a.status/100 == 2:
		return said + ": only 200 means success"
	}
	var secrets []string
	for _, value := range headers {
		secrets = append(secrets, strings.Fields(value)...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	text := strings.TrimSpace(string(a.body.head))
	for _, secret := range secrets {
		if len(secret) >= 4 { // a shorter one would match everywhere
			text = strings.ReplaceAll(text, secret, endpoint.Hidden)
		}
	}
	if text == "" {
		return said
	}
	return fmt.Sprintf("%s: %q", said, store.Clip(text, shownAnswer))
}

// bodyScanner finds the protocol's words in a body of any size, and keeps its start.
type bodyScanner struct {
	ongoing, failure bool
	head             []byte
	// window begins with the end of the last write, for a word that spans two.
	window []byte
}

func (s *bodyScanner) Write(p []byte) (int, error) {
	s.head = append(s.head, p[:min(len(p), keptBytes-len(s.head))]...)
	s.window = append(s.window, p...)
	s.ongoing = s.ongoing || bytes.Contains(s.window, []byte(resultOngoing))
	s.failure = s.failure || bytes.Contains(s.window, []byte(resultFailure))
	s.window = slices.Delete(s.window, 0, max(0, len(s.window)-max(len(resultOngoing), len(resultFailure))))
	return len(p), nil
}
