package nats

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/surety-tx/surety/internal/wire"
	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/internal/send"
)

// maxStoredSubjects bounds the memory of subjects, which may hold an id each.
const maxStoredSubjects = 10_000

// The server's error codes that the client has no name for.
const (
	codeAccountFull   = 10002
	codeServerFull    = 10023
	codeMessageTooBig = 10054
	codeStoreFailed   = 10077 // as when a stream is full and keeps what it has
	codeHeadersTooBig = 10097
)

var errNoStream = errors.New("create one, or add create=true to the URL")

// MaxBatch is the most messages that one Publish should get.
func (t *Transport) MaxBatch() int { return 1000 }

// Publish confirms a message when a stream has stored it, now or before.
func (t *Transport) Publish(ctx context.Context, batch []transport.Message) []transport.Outcome {
	outcomes := send.NewOutcomes(len(batch))
	msgs := make([]*nats.Msg, len(batch))
	bySubject := map[string][]int{}
	for i, m := range batch {
		var err error
		if msgs[i], err = t.encode(m); err != nil {
			outcomes.Set(i, transport.Outcome{Status: transport.Invalid, Err: err})
			continue
		}
		bySubject[m.Topic] = append(bySubject[m.Topic], i)
	}
	for subject, indexes := range bySubject {
		go t.publish(ctx, subject, indexes, msgs, outcomes)
	}

	results := outcomes.Wait(ctx, t.silence)
	for i, result := range results {
		if result.Status != transport.Confirmed {
			t.setStored(batch[i].Topic, false)
		}
	}
	return results
}

func (t *Transport) encode(m transport.Message) (*nats.Msg, error) {
	if !t.isStored(m.Topic) {
		if err := checkSubject(m.Topic); err != nil {
			return nil, err
		}
	}
	headers, err := wire.NATS.Encode(m)
	if err != nil {
		return nil, err
	}
	if m.SendID != "" {
		headers = append(headers, wire.Header{Name: jetstream.MsgIDHeader, Value: wire.Escape(m.SendID, "")})
	}
	msg := &nats.Msg{Subject: m.Topic, Data: m.Payload, Header: make(nats.Header, len(headers))}
	values := make([]string, len(headers))
	for i, h := range headers {
		values[i] = h.Value
		msg.Header[h.Name] = values[i : i+1 : i+1]
	}
	return msg, nil
}

// publish sends the messages that have the indexes, which share the subject.
func (t *Transport) publish(ctx context.Context, subject string, indexes []int, msgs []*nats.Msg, outcomes *send.Outcomes) {
	link, err := t.connect(ctx)
	if err == nil && !t.isStored(subject) {
		// Asked first, because any plain subscriber turns "no responders" into silence.
		_, err = t.ensureStream(ctx, link, subject)
		t.setStored(subject, err == nil)
	}
	if err != nil {
		for _, i := range indexes {
			outcomes.Set(i, transport.Outcome{Status: statusOf(err), Err: err})
		}
		return
	}

	futures := make([]jetstream.PubAckFuture, len(indexes))
	for n, i := range indexes {
		if ctx.Err() != nil {
			return
		}
		// The client's own retry could come after the key's next message.
		if futures[n], err = link.PublishMsgAsync(msgs[i], jetstream.WithRetryAttempts(0)); err != nil {
			outcomes.Set(i, outcomeOf(subject, err))
		}
	}
	for n, future := range futures {
		if future == nil {
			continue
		}
		select {
		case <-future.Ok():
			err = nil
		case err = <-future.Err():
		case <-link.lost:
			err = nats.ErrConnectionClosed
		case <-ctx.Done():
			return
		}
		outcomes.Set(indexes[n], outcomeOf(subject, err))
	}
}

func outcomeOf(subject string, err error) transport.Outcome {
	switch {
	case err == nil:
		return transport.Outcome{Status: transport.Confirmed}
	case errors.Is(err, nats.ErrMaxPayload):
		err = fmt.Errorf("too large with its headers: raise the server's max_payload, or offload large payloads: %w", err)
	}
	return transport.Outcome{Status: statusOf(err), Err: fmt.Errorf("nats: subject %q: %w", subject, err)}
}

// statusOf takes "no responders" for unknown, since a stream that is electing a
// leader answers so too. The next send looks the stream up.
func statusOf(err error) transport.Status {
	switch {
	case errors.Is(err, errNoStream), errors.Is(err, nats.ErrMaxPayload):
		return transport.Refused
	case errors.Is(err, jetstream.ErrTooManyStalledMsgs):
		return transport.Throttled
	case errors.Is(err, nats.ErrAuthorization):
		return transport.Failed
	}
	answer, answered := errors.AsType[*jetstream.APIError](err)
	if !answered {
		return transport.Unknown
	}
	switch code := answer.ErrorCode; {
	case code == codeMessageTooBig, code == codeHeadersTooBig:
		return transport.Refused
	case code == codeAccountFull, code == codeServerFull, code == codeStoreFailed, answer.Code == http.StatusTooManyRequests:
		return transport.Throttled
	case answer.Code == http.StatusServiceUnavailable:
		return transport.Unknown
	}
	return transport.Failed
}

func (t *Transport) silence() error {
	if complaint := t.complaint.Load(); complaint != nil {
		return fmt.Errorf("nats: no answer (the last error was %w)", *complaint)
	}
	return errors.New("nats: no answer")
}

// ensureStream finds the stream that stores the subject, or creates one where
// that is allowed.
func (t *Transport) ensureStream(ctx context.Context, js jetstream.JetStream, subject string) (string, error) {
	name, err := js.StreamNameBySubject(ctx, subject)
	switch {
	case err == nil:
		return name, nil
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return "", fmt.Errorf("nats: ask JetStream for the stream of subject %q: %w", subject, err)
	case !t.create:
		return "", fmt.Errorf("nats: no stream stores subject %q: %w", subject, errNoStream)
	}
	name = streamName(subject)
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{
		Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage, Replicas: t.replicas,
		Discard: jetstream.DiscardNew, // a limit that is added later must not drop unread messages
	})
	if err != nil {
		return "", fmt.Errorf("nats: create stream %q: %w", name, err)
	}
	return name, nil
}

func (t *Transport) isStored(subject string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stored[subject]
}

func (t *Transport) setStored(subject string, stored bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !stored {
		delete(t.stored, subject)
		return
	}
	if len(t.stored) >= maxStoredSubjects {
		clear(t.stored)
	}
	t.stored[subject] = true
}
