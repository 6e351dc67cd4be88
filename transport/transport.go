// Package transport defines how messages leave for a broker or webhook, and
// how they arrive from one. Its subpackages are the implementations, and
// package transporttest is the suite that each of them passes.
package transport

import (
	"context"
	"time"
)

// Message is a message on its way: a CloudEvents 1.0 event in binary mode.
type Message struct {
	// Source and ID together identify the message. Receivers deduplicate on them.
	Source string
	ID     string
	// Topic is the CloudEvents subject.
	Topic string
	Type  string
	// Key is the ordering key; empty means that no order is kept.
	Key           string
	CorrelationID string
	// Time is the moment of enqueueing, by the database's clock, in UTC.
	Time        time.Time
	ContentType string
	// Headers are the writer's own, and the trace context. They never replace
	// an attribute or a header of the protocol.
	Headers map[string]string
	Payload []byte
	// Blob is set, and Payload empty, when the payload is in object storage.
	Blob *BlobRef
	// SendID is the same when one send is repeated, and differs for a replay
	// and for another message with the same ID. Brokers that deduplicate use
	// it. It is empty on a received message.
	SendID string
}

// BlobRef locates a payload in object storage. On the wire it is the
// attributes dataref, datasize and datasha256.
type BlobRef struct {
	URL  string
	Size int64
	// SHA256 is the payload's checksum, in hexadecimal.
	SHA256 string
}

// A Transport sends messages to one destination. It is safe for concurrent use.
//
// It may also implement [Batcher] and [Pinger]. Whoever made it closes it.
type Transport interface {
	// Publish sends the messages and returns one outcome for each, in the same
	// order. It returns soon after ctx ends, does not retry, and does not
	// change the messages. No two of them share a key, so they may be sent in
	// any order.
	Publish(ctx context.Context, batch []Message) []Outcome
}

// A Batcher is a [Transport] that gains from several messages in one call.
// Any other gets one message a call, so that a slow one delays no other.
type Batcher interface {
	// MaxBatch is the most messages that one Publish should get.
	MaxBatch() int
}

// A Pinger is a [Transport] that can check its destination without sending.
type Pinger interface {
	// Ping reports why the destination cannot be reached, or nil.
	Ping(ctx context.Context) error
}

// Outcome is what became of one message. The zero value means unknown.
type Outcome struct {
	Status Status
	// Err is the reason, unless the message was confirmed. It is stored and
	// shown to operators, so it holds no secret.
	Err error
	// RetryAfter is how long a throttling destination asked us to wait.
	RetryAfter time.Duration
}

// Status says whether a message was confirmed, was rejected and how, or has an
// unknown fate. It decides whether a failure costs the message an attempt.
type Status int

const (
	// Unknown means no answer, or an answer that the destination is down. It
	// costs an attempt only if the destination confirmed others meanwhile.
	Unknown Status = iota
	// Confirmed means that the destination has taken responsibility.
	Confirmed
	// Refused means that this very message was rejected: malformed, too large
	// or unroutable. It always costs an attempt.
	Refused
	// Throttled means "not now". It never costs an attempt.
	Throttled
	// Failed is any other rejection, such as HTTP 500 or 401. It costs an
	// attempt until several keys have failed with no confirm between.
	Failed
	// Invalid means that no retry can help, as when the protocol cannot carry
	// the message. It becomes a dead letter at once.
	Invalid
)

// String returns the status in lower case, such as "confirmed".
func (s Status) String() string {
	names := [...]string{"unknown", "confirmed", "refused", "throttled", "failed", "invalid"}
	if s < 0 || int(s) >= len(names) {
		return names[Unknown]
	}
	return names[s]
}
