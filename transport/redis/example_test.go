package redis_test

import (
	"fmt"
	"log"

	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/redis"
)

// New does not connect, so a service starts while its broker is down.
func ExampleNew() {
	broker, err := redis.New("rediss://app:secret@cache/0?retention=168h", redis.Options{Create: true})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	// One value serves as a route's destination and as a subscription's source.
	var _ interface {
		transport.Transport
		transport.Batcher
		transport.Pinger
		transport.Source
	} = broker
	fmt.Println(broker.MaxBatch())
	// Output: 1000
}
