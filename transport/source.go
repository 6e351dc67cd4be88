package transport

import "context"

// A Source is where a subscriber's messages come from.
type Source interface {
	// Subscribe opens a stream; ctx bounds the opening only. Streams with one
	// subscriber and topic share the messages, also across processes, and each
	// subscriber gets them all.
	Subscribe(ctx context.Context, sub Subscription) (Stream, error)
}

// Subscription names what to receive.
type Subscription struct {
	// Subscriber names the consumer group, queue or durable consumer.
	Subscriber string
	// Topic is one topic, not a pattern.
	Topic string
	// Prefetch is the most deliveries that may be unacknowledged at once.
	Prefetch int
}

// A Stream is an open subscription. One goroutine receives from it.
type Stream interface {
	// Receive waits for at least one delivery, and returns a key's deliveries
	// in the broker's order. When ctx ends it returns ctx's error, and earlier
	// deliveries can still be acknowledged. After any other error the stream
	// is broken: close it and subscribe again.
	Receive(ctx context.Context) ([]Delivery, error)
	// Close passes on the acknowledgements made so far and gives the other
	// deliveries back to the broker. It returns soon after ctx ends.
	Close(ctx context.Context) error
}

// Delivery is one received message.
type Delivery struct {
	// Message holds what could be read. A plain message, which is no
	// CloudEvent, has its body, its headers, the subscription's topic and the
	// broker's own key and message id, where the broker has such fields.
	Message Message
	// Err says why the message could not be decoded. Its bytes are in Message
	// all the same.
	Err error
	// Ack tells the broker that the message is dealt with for good. It may be
	// called from any goroutine, in any order and after Close, and does not
	// wait for the broker. A lost acknowledgement only repeats the delivery.
	Ack func()
}
