package main

import (
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/internal/dbtest"
	"github.com/surety-tx/surety/internal/testenv"
)

func TestTheListenerServesTheConsoleAndMetricsBehindItsToken(t *testing.T) {
	t.Parallel()
	db := dbtest.Open(t, testenv.SQLite(t))
	db.Send(surety.Message{Topic: "orders.created", Payload: []byte("{}")})
	cmd := exec.Command("surety", "run", "--config", saveConfig(t, "console_hide_payloads: true"),
		"--database", db.URL, "--to", "stdout:", "--listen", "127.0.0.1:0", "--console-read-only")
	cmd.Env = append(cmd.Environ(), "SURETY_TOKEN=hunter2")
	relay := testenv.StartProcess(t, cmd)
	relay.WaitForOutput("listening")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(relay.Output())[1]
	for path, text := range map[string]string{
		"/": "Oldest pending", "/metrics": "surety_database_up", "/absent": "not found",
		"/?view=message&handle=m1": "hides payloads", "/?view=confirm&do=pause&route=default": "console is read-only",
	} {
		for password, want := range map[string]string{"hunter2": text, "wrong": "the token is missing or wrong"} {
			response, err := http.Get("http://ann:" + password + "@" + address + path)
			dbtest.Must(t, err)
			body, err := io.ReadAll(response.Body)
			response.Body.Close()
			if err != nil || !strings.Contains(string(body), want) {
				t.Errorf("%s lacks %q (error %v):\n%s", path, want, err, body)
			}
		}
	}
	terminate(t, relay)
}
