package transport_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/surety-tx/surety/transport"
)

// pager is a destination that takes short texts.
type pager struct{}

func (pager) Publish(_ context.Context, batch []transport.Message) []transport.Outcome {
	outcomes := make([]transport.Outcome, len(batch))
	for i, m := range batch {
		if len(m.Payload) > 10 {
			outcomes[i] = transport.Outcome{Status: transport.Refused, Err: errors.New("the text is too long")}
		} else {
			outcomes[i] = transport.Outcome{Status: transport.Confirmed}
		}
	}
	return outcomes
}

// A transport of your own has one method, which answers for each message.
func ExampleTransport() {
	var destination transport.Transport = pager{}
	batch := []transport.Message{{Payload: []byte("call me")}, {Payload: []byte("call me when you can")}}
	for _, outcome := range destination.Publish(context.Background(), batch) {
		fmt.Println(outcome.Status, outcome.Err)
	}
	// Output:
	// confirmed <nil>
	// refused the text is too long
}
