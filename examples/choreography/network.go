package main

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/surety-tx/surety"
	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/kafka"
	"github.com/surety-tx/surety/transport/nats"
	"github.com/surety-tx/surety/transport/rabbitmq"
	"github.com/surety-tx/surety/transport/redis"
	"github.com/surety-tx/surety/transport/webhook"
)

// network is where a service's events go, and where each topic comes from.
// Nothing else differs between webhooks and a broker.
type network struct {
	routes  []surety.Route
	sources map[string]transport.Source
	closers []io.Closer
}

func (n *network) close() {
	for _, c := range n.closers {
		c.Close()
	}
}

func (s *service) connect() (*network, error) {
	if s.Broker == "" {
		return s.connectByWebhooks()
	}
	b, err := openBroker(s.Broker)
	if err != nil {
		return nil, err
	}
	n := &network{routes: []surety.Route{{Transport: b}}, sources: map[string]transport.Source{}, closers: []io.Closer{b}}
	for _, e := range events {
		n.sources[e.topic] = b
	}
	return n, nil
}

type broker interface {
	transport.Transport
	transport.Source
	io.Closer
}

func openBroker(url string) (broker, error) {
	switch scheme, _, _ := strings.Cut(url, ":"); scheme {
	case "amqp", "amqps":
		return rabbitmq.New(url, rabbitmq.Options{})
	case "kafka":
		return kafka.New(url, kafka.Options{})
	case "nats":
		return nats.New(url, nats.Options{})
	case "redis", "rediss":
		return redis.New(url, redis.Options{})
	}
	return nil, errors.New("-broker takes a URL that starts with amqp://, kafka://, nats:// or redis://")
}

// connectByWebhooks posts each event straight to the service that takes it.
func (s *service) connectByWebhooks() (*network, error) {
	n, mux := &network{sources: map[string]transport.Source{}}, http.NewServeMux()
	for _, e := range events {
		switch s.name {
		case e.from:
			to, err := webhook.New("http://"+s.Addresses[e.to]+"/"+e.topic, webhook.Options{Secret: s.Secret})
			if err != nil {
				return nil, err
			}
			n.routes = append(n.routes, surety.Route{Topics: []string{s.Prefix + e.topic}, Transport: to})
			n.closers = append(n.closers, to)
		case e.to:
			receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Source: e.from, Secrets: []string{s.Secret}})
			if err != nil {
				return nil, err
			}
			mux.Handle("POST /"+e.topic, receiver)
			n.sources[e.topic] = receiver
		}
	}
	listener, err := net.Listen("tcp", s.Addresses[s.name])
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // it ends when the server is closed
	n.closers = append(n.closers, server)
	return n, nil
}
