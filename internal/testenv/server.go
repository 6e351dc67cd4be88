package testenv

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// notInstalled is the exit code of scripts/server when it lacks the program.
const notInstalled = 3

// Server is a server of one test's own, run by scripts/server with full
// durability. Its port and data outlast a restart.
type Server struct {
	// URL is where it listens. For a database server it names an empty database.
	URL string
	// Dir holds its data, its settings and its log.
	Dir string

	t      testing.TB
	script string
}

// Start starts a private server and removes it at clean-up. The kind is
// postgres, mysql, mariadb, rabbitmq, kafka, nats, redis or s3. Settings are as
// for [Server.Configure].
func Start(t testing.TB, kind string, settings ...string) *Server {
	t.Helper()
	s := NewServer(t, kind)
	s.Configure(settings...)
	s.Start()
	return s
}

// NewServer is [Start] without starting, for a test that first puts files,
// such as certificates, in Dir.
func NewServer(t testing.TB, kind string) *Server {
	t.Helper()
	if os.Getenv("SURETY_TEST_PATH") == "" {
		missing(t, "no "+kind+" program in SURETY_TEST_PATH")
	}
	// Not t.TempDir: its path is too long for a socket, and closed to the server's user.
	dir, err := os.MkdirTemp("", "surety-"+kind+"-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	s := &Server{Dir: dir, t: t, script: filepath.Join(Root(t), "scripts", "server")}
	s.URL = strings.TrimSpace(s.run("create", kind))
	t.Cleanup(s.Kill)
	return s
}

// Configure adds lines to the server's own configuration file, such as
// "max_prepared_transactions=0". They hold from the next start.
func (s *Server) Configure(settings ...string) {
	s.t.Helper()
	s.run("configure", settings...)
}

// Start starts the server, and returns when it serves.
func (s *Server) Start() {
	s.t.Helper()
	s.run("start")
}

// Stop shuts the server down cleanly.
func (s *Server) Stop() {
	s.t.Helper()
	s.run("stop")
}

// Kill crashes the server with SIGKILL.
func (s *Server) Kill() {
	s.t.Helper()
	s.run("kill")
}

// Restart is Stop and then Start.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.Start()
}

// Ctl runs rabbitmqctl on a RabbitMQ server and returns its output.
func (s *Server) Ctl(args ...string) string {
	s.t.Helper()
	return s.run("ctl", args...)
}

func (s *Server) run(verb string, args ...string) string {
	s.t.Helper()
	cmd := exec.Command(s.script, append([]string{verb, s.Dir}, args...)...)
	cmd.Env = append(os.Environ(), "SURETY_TEST_DURABLE=1", "SURETY_TEST_OWNER="+strconv.Itoa(os.Getpid()))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && verb == "create" && exit.ExitCode() == notInstalled {
		missing(s.t, strings.TrimSpace(stderr.String()))
	}
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}
