// Choreography runs orders through three processes with a SQLite database each
// and no coordinator: orders, inventory and payment react to each other's events.
//
//	go run ./examples/choreography
//	go run ./examples/choreography -orders 1000 -kill -broker 'kafka://localhost:9092?create=true'
//
// shop.go is the business, service.go ties it to Surety, and network.go chooses
// the transport. The rest starts the processes and prints what became of the orders.
package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"golang.org/x/sync/errgroup"
)

// config is what the three processes are told.
type config struct {
	Dir, Broker string
	Orders      int
	LogLevel    slog.Level
	// Prefix keeps one run's topics from another's on the same broker.
	Prefix string
	// Addresses and Secret are for webhooks.
	Addresses map[string]string
	Secret    string
}

var names = []string{"orders", "inventory", "payment"}

func main() {
	var c config
	flag.IntVar(&c.Orders, "orders", 20, "how many orders to place")
	flag.StringVar(&c.Broker, "broker", "", "a broker's `URL`, with create=true; without one, the services use webhooks")
	flag.StringVar(&c.Dir, "dir", "", "a new `folder` in which to keep the databases")
	flag.TextVar(&c.LogLevel, "log", slog.LevelError, "the services' log `level`; warn shows outages")
	kill := flag.Bool("kill", false, "kill each service once, and start it again")
	name := flag.String("service", "", "be one service; the example does this itself")
	flag.Parse()
	log.SetFlags(0)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var err error
	if *name != "" {
		err = serve(ctx, *name)
	} else {
		err = launch(ctx, c, *kill)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// serve reads its config from standard input, and runs until that is closed.
func serve(ctx context.Context, name string) error {
	var c config
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	s, err := openService(c, name)
	if err != nil {
		return err
	}
	defer s.pool.Close()
	ctx, stop := context.WithCancel(ctx)
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()
	return s.run(ctx)
}

func launch(ctx context.Context, c config, kill bool) (err error) {
	if c.Dir != "" {
		err = os.Mkdir(c.Dir, 0o700)
	} else if c.Dir, err = os.MkdirTemp("", "choreography"); err == nil {
		defer os.RemoveAll(c.Dir)
	}
	if err != nil {
		return err
	}
	if c.Broker != "" {
		c.Prefix = "run-" + strings.ToLower(rand.Text()[:8]) + "."
	}
	c.Secret, c.Addresses = "whsec_"+base64.StdEncoding.EncodeToString([]byte(rand.Text())), map[string]string{}
	services := map[string]*service{}
	for _, name := range names {
		if services[name], err = create(ctx, c, name); err != nil {
			return err
		}
		defer services[name].pool.Close()
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(running)
	for _, s := range services {
		group.Go(func() error { return s.supervise(running, kill) })
	}
	group.Go(func() error {
		defer stop()
		return services["orders"].await(running, `SELECT COUNT(*) FROM orders WHERE status <> 'open'`, c.Orders)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return report(ctx, services)
}

// create makes a service's tables, and finds it a port.
func create(ctx context.Context, c config, name string) (*service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	c.Addresses[name] = listener.Addr().String()
	s, err := openService(c, name)
	if err != nil {
		return nil, err
	}
	_, err = s.pool.ExecContext(ctx, schemas[name])
	return s, errors.Join(err, s.db.Migrate(ctx))
}

// supervise runs the service as a process until ctx ends. With kill, it kills
// the first process in the middle of its work.
func (s *service) supervise(ctx context.Context, kill bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, "-service", s.name)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Stderr, cmd.Cancel = os.Stderr, input.Close
	if err := errors.Join(cmd.Start(), json.NewEncoder(input).Encode(s.config)); err != nil {
		return err
	}
	alive, exited := context.WithCancel(ctx)
	killed := make(chan bool, 1)
	go func() {
		due := kill && s.await(alive, `SELECT COUNT(*) FROM surety_inbox`, s.Orders/3) == nil
		if killed <- due; due {
			_ = cmd.Process.Kill()
		}
	}()
	err = cmd.Wait()
	exited()
	switch {
	case <-killed:
		fmt.Println("killed", s.name)
		if ctx.Err() == nil {
			return s.supervise(ctx, false)
		}
	case !cmd.ProcessState.Success():
		return fmt.Errorf("service %s: %w", s.name, err)
	}
	return nil
}
