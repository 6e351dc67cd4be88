//go:build linux

package torture

import (
	"bytes"
	"cmp"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/surety-tx/surety/internal/testenv"
	"github.com/surety-tx/surety/internal/torture/check"
	"github.com/surety-tx/surety/internal/torture/plan"
)

// cluster is all that one run started.
type cluster struct {
	t              *testing.T
	dir, logs      string
	binary, worker string
	sites          []*site
	destinations   []*destination
	webhook        *webhook
	// calm is when the last fault had worn off.
	calm time.Time
}

// site is a database and the processes whose engines run on it.
type site struct {
	name string
	// url and db bypass the proxies.
	url string
	db  *sql.DB
	// server and links are nil for SQLite. The first link serves other sites'
	// workers, and each of the others one of its own processes.
	server    *testenv.Server
	links     []*link
	processes []*process
	// lostBeforeCalm counts the times that they had lost their leases by then.
	lostBeforeCalm int
}

type destination struct {
	name, url string
	// server is nil for the webhook.
	server *testenv.Server
	link   *link
}

// brokerParams have a dead consumer's messages pass on about as soon as its leases.
var brokerParams = map[string]string{
	"rabbitmq": "?create=true&heartbeat=2",
	"kafka":    "?create=true&partitions=3&session_timeout=3s",
	"nats":     "?create=true&ack_wait=2s",
	"redis":    "?create=true&claim_after=2s",
}

// timeZones are those of a site's processes: its relay and its workers.
var timeZones = []string{"UTC", "Asia/Kathmandu", "America/St_Johns"}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: t.TempDir()}
	c.logs = cmp.Or(*logs, c.dir)
	must(t, os.MkdirAll(c.logs, 0o755))
	for name := range strings.SplitSeq(*databases, ",") {
		c.sites = append(c.sites, newSite(t, name))
	}
	c.webhook = startWebhook(t)
	hook := newLink(t, c.webhook.URL)
	c.destinations = []*destination{{name: check.Webhook, url: hook.url, link: hook}}
	for name := range strings.FieldsFuncSeq(*brokers, func(r rune) bool { return r == ',' }) {
		c.destinations = append(c.destinations, newBroker(t, name))
	}
	c.binary = testenv.Build(t, "github.com/surety-tx/surety/cmd/surety")
	c.worker = testenv.Build(t, "./worker")

	for i, s := range c.sites {
		if output, err := exec.Command(c.worker, "prepare", c.plan(i, 1)).CombinedOutput(); err != nil {
			t.Fatalf("preparing %s: %v\n%s", s.name, err, output)
		}
	}
	for i, s := range c.sites {
		for n, zone := range timeZones {
			p := &process{t: t, name: fmt.Sprint(s.name, "-worker-", n), zone: zone}
			if p.args = []string{c.worker, "run", c.plan(i, n)}; n == 0 {
				p.name, p.args = s.name+"-relay", []string{c.binary, "run", "--listen", "127.0.0.1:0", "--config", c.relayConfig(s)}
			}
			p.open(filepath.Join(c.logs, p.name+".log"))
			s.processes = append(s.processes, p)
		}
	}
	return c
}

func newSite(t *testing.T, name string) *site {
	s := &site{name: name}
	if name == "sqlite" {
		s.url = testenv.SQLite(t)
	} else {
		zone := "default-time-zone = '+09:00'"
		if name == "postgres" {
			zone = "timezone = 'Asia/Tokyo'"
		}
		s.server = testenv.Start(t, name, zone)
		s.url = s.server.URL
		for range 1 + len(timeZones) {
			s.links = append(s.links, newLink(t, s.url))
		}
	}
	s.db = testenv.OpenSQL(t, s.url)
	s.db.SetMaxIdleConns(0) // a restart would leave them broken
	return s
}

// via returns the database's URL through its nth link.
func (s *site) via(n int) string {
	if s.links == nil {
		return s.url
	}
	return s.links[n].url
}

func newBroker(t *testing.T, name string) *destination {
	server := testenv.NewServer(t, name)
	l := newLink(t, server.URL)
	if name == "kafka" {
		server.Configure("advertised.listeners=PLAINTEXT://" + l.Listen)
	}
	server.Start()
	return &destination{name: name, url: l.url + brokerParams[name], server: server, link: l}
}

// plan returns the settings of site i's nth process.
func (c *cluster) plan(i, n int) string {
	ring := slices.Concat(c.sites[i+1:], c.sites[:i+1])
	w := plan.Worker{
		Home: c.sites[i].name, Next: ring[0].name, Previous: c.sites[(i+len(ring)-1)%len(ring)].name,
		Databases: map[string]string{}, Lease: *lease, Pace: *pace, Keep: retention(), StopFile: c.stopFile(),
		// A relay with a blocked key takes other paths than one with none.
		Poison: i%2 == 1,
	}
	for _, s := range c.sites {
		w.Databases[s.name] = s.via(0)
	}
	w.Databases[w.Home] = c.sites[i].via(1 + n)
	servers := slices.DeleteFunc(ring, func(s *site) bool { return s.server == nil })
	if len(servers) == 0 {
		c.t.Fatal("XA needs a database server: add one to -databases")
	}
	w.Branches = [2]string{servers[0].name, servers[1%len(servers)].name}
	for _, d := range c.destinations {
		// NATS and Redis keep the order for one consuming process only.
		subscribe := n == 1 || d.name == "rabbitmq" || d.name == "kafka"
		w.Destinations = append(w.Destinations, plan.Destination{Name: d.name, URL: d.url, Subscribe: subscribe})
	}
	return asJSON(c.t, w)
}

// retention outlasts a run, except a soak, whose tables must stop growing early.
func retention() time.Duration { return cmp.Or(*soak/8, 24*time.Hour) }

func (c *cluster) relayConfig(s *site) (path string) {
	var routes []map[string]string
	for _, d := range c.destinations {
		routes = append(routes, map[string]string{"name": d.name, "topics": "*." + d.name, "to": d.url})
	}
	config := map[string]any{"database": s.via(1), "routes": routes}
	for key, d := range map[string]time.Duration{
		"lease": *lease, "retry_min": plan.RetryMin, "retry_max": plan.RetryMax, "send_timeout": plan.SendTimeout, "shutdown_timeout": plan.SendTimeout,
		"keep_history": retention(), "keep_inbox": retention(), "keep_transactions": retention(), "keep_barriers": retention(),
	} {
		config[key] = d.String()
	}
	path = filepath.Join(c.dir, s.name+".yaml")
	must(c.t, os.WriteFile(path, []byte(asJSON(c.t, config)), 0o600))
	return path
}

func (c *cluster) stopFile() string { return filepath.Join(c.dir, "stop") }

func (c *cluster) stopWorkload() {
	must(c.t, os.WriteFile(c.stopFile(), nil, 0o600))
	for _, s := range c.sites {
		for _, p := range s.processes[1:] {
			testenv.Eventually(c.t, p.name+" to end its jobs", func() bool { return bytes.Contains(p.output(), []byte(plan.Idle)) })
		}
	}
}

func (c *cluster) stopProcesses() {
	for _, s := range c.sites {
		each(s.processes, (*process).terminate)
	}
}

func asJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
