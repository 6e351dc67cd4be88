package main

import (
	"context"
	"slices"
)

// row is one comparison: the same work for each contender.
type row struct {
	name, title, unit string
	servers           []string
	charted           bool
	contenders        []contender
}

type contender struct {
	name string
	run  runner
	// base names those that it is compared with.
	base []string
}

// runner does a contender's work once, and checks that all of it was done.
type runner func(context.Context, *trial) error

func against(base ...string) []string { return base }

func rows() []row {
	const messages = "Messages a second"
	postgres := []string{"postgres"}
	usual := backlog{count: 200_000, keys: keys}
	hundredThousand, halfMillion, million := backlog{count: 100_000, keys: keys}, backlog{count: 500_000, keys: keys}, backlog{count: 1_000_000, keys: keys}
	peers := against("Watermill, queue", "Watermill, offsets", "River")
	return []row{
		{"drain", "Drain to a receiver that does nothing", messages, postgres, true, []contender{
			{"Surety", drain{backlog: usual}.run, peers},
			{"Surety, no history", drain{backlog: usual, noHistory: true}.run, peers},
			{"Watermill, queue", drainPeer(watermillQueue, usual), nil},
			{"Watermill, offsets", drainPeer(watermillOffsets, usual), nil},
			{"River", drainPeer(riverQueue, backlog{count: usual.count}), nil},
		}},
		{"enqueue", "Business transactions with one enqueue each", "Transactions a second", postgres, true, []contender{
			{"Surety", placeOrders(suretyOutbox), against("Bare INSERT")},
			{"Bare INSERT", placeOrders(bareTable), nil},
			{"Watermill", placeOrders(watermillQueue), against("Bare INSERT")},
			{"River", placeOrders(riverQueue), against("Bare INSERT")},
		}},
		{"sagas", "Three-step sagas, 64 at once", "Sagas a second", postgres, true, []contender{
			{"Surety", sagas{count: 15_000}.run, against("DBOS")},
			{"Surety, started in a transaction", sagas{count: 5000, inTx: true}.run, against("DBOS")},
			{"DBOS", workflows(1500, false), nil},
			{"Surety, local steps", sagas{count: 2000, local: true}.run, against("DBOS, transaction steps")},
			{"DBOS, transaction steps", workflows(1000, true), nil},
		}},
		{"latency", "Commit to handler at 200 messages a second", "Milliseconds, 99th percentile", postgres, true, []contender{
			{"Surety", latency(suretyOutbox, true), against("Bare commit")},
			{"Surety, separate relay", latency(suretyOutbox, false), against("Bare commit")},
			{"Bare commit", bareCommit, nil},
			{"Watermill", latency(watermillQueue, true), against("Bare commit")},
			{"River", latency(riverQueue, true), against("Bare commit")},
		}},
		{"idle", "An idle relay", "Statements a second", postgres, false, []contender{
			{"Surety", idle, nil},
		}},
		{"inbox", "Inbox with one small write for each message", messages, postgres, false, []contender{
			{"Surety", inbox, against("Bare transaction")},
			{"Bare transaction", bareHandler, nil},
		}},
		{"shapes", "Drain under other conditions", messages, postgres, false, []contender{
			{"Usual", drain{backlog: usual}.run, nil},
			{"A million delayed", drain{backlog: backlog{count: usual.count, keys: keys, parked: "delayed"}}.run, against("Usual")},
			{"A million blocked", drain{backlog: backlog{count: usual.count, keys: keys, parked: "blocked"}}.run, against("Usual")},
			{"One key", drain{backlog: backlog{count: usual.count, keys: 1}}.run, against("Usual")},
			{"Two relays", drain{backlog: usual, relays: 2}.run, against("Usual")},
			{"Four relays", drain{backlog: usual, relays: 4}.run, against("Usual")},
		}},
		{"million", "Drain of a large backlog", messages, postgres, false, []contender{
			{"100,000", drain{backlog: hundredThousand}.run, nil},
			{"A million", drain{backlog: million}.run, against("100,000")},
			{"A million, old snapshot", drain{backlog: million, oldSnapshot: true}.run, against("A million")},
		}},
		{"rabbitmq", "Drain to RabbitMQ, confirmed", messages, []string{"postgres", "rabbitmq"}, true, []contender{
			{"Surety", drainToRabbitMQ(drain{backlog: hundredThousand}), against("Bare client")},
			{"Bare client", bareRabbitMQ(hundredThousand.count), nil},
		}},
		{"kafka", "Drain to Kafka, confirmed", messages, []string{"postgres", "kafka"}, true, []contender{
			{"Bare client", bareKafka(halfMillion.count), nil}, // first, so that it warms the JVM for all
			{"Surety", drainToKafka(drain{backlog: usual}), against("Bare client")},
			{"Surety, no history", drainToKafka(drain{backlog: usual, noHistory: true}), against("Bare client")},
		}},
		{"databases", "Drain on each database", messages, []string{"postgres", "mysql", "mariadb"}, false, []contender{
			{"PostgreSQL", drain{backlog: hundredThousand}.run, nil},
			{"MySQL", drainOn("mysql", hundredThousand.count), against("PostgreSQL")},
			{"MariaDB", drainOn("mariadb", hundredThousand.count), against("PostgreSQL")},
			{"SQLite", drainOn("sqlite", hundredThousand.count), against("PostgreSQL")},
		}},
		{"transfers", "Transfers between PostgreSQL and MySQL, 8 at once", "Transfers a second", []string{"postgres", "mysql"}, false, []contender{
			{"Two plain transactions", transfers(plainly), nil},
			{"TCC", transfers(byTCC), against("Two plain transactions")},
			{"XA", transfers(byXA), against("Two plain transactions")},
		}},
	}
}

func rowNames() (names []string) {
	for _, r := range rows() {
		names = append(names, r.name)
	}
	return names
}

func rowNamed(name string) row { return rows()[slices.Index(rowNames(), name)] }
