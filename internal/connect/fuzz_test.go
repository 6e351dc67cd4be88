package connect

import (
	"errors"
	"net/url"
	"strings"
	"testing"
)

// These parameters name no file and no other host, and opening connects to nothing.
var fuzzedParameters = []string{
	"postgres sslmode", "postgres connect_timeout", "postgres pool_max_conns", "postgres default_query_exec_mode",
	"postgres pool_health_check_period", "postgres statement_cache_capacity",
	"mysql tls", "mysql timeout", "mysql charset", "mysql collation", "mysql maxAllowedPacket", "mysql strict",
	"amqp exchange", "amqp heartbeat", "amqp auth_mechanism", "amqp create",
	"kafka partitions", "kafka partitioner", "kafka sasl", "kafka session_timeout", "kafka tls",
	"nats replicas", "nats ack_wait", "nats domain", "redis prefix", "redis claim_after", "redis retention", "http token",
}

func FuzzParameterIsTakenOrRefusedWithoutThePassword(f *testing.F) {
	for i := range fuzzedParameters {
		for _, value := range []string{"", "0s", "-1", "true", "99999999999999999999"} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		if strings.Contains(value, "hunter2") {
			t.Skip("an error may quote the value")
		}
		scheme, name, _ := strings.Cut(fuzzedParameters[int(which)%len(fuzzedParameters)], " ")
		raw := scheme + "://user:hunter2@127.0.0.1:1/" + map[string]string{"postgres": "shop", "mysql": "shop"}[scheme] + "?" + name + "=" + url.QueryEscape(value)
		db, dbErr := Open(raw, Options{})
		if dbErr == nil {
			db.Close()
		}
		to, toErr := Destination(raw, DestinationOptions{})
		CloseDestination(to)
		if shown := errors.Join(dbErr, toErr).Error(); strings.Contains(shown, "hunter2") {
			t.Errorf("%q shows its password: %s", raw, shown)
		}
	})
}
