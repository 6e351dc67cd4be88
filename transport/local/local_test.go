package local_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/surety-tx/surety/transport"
	"github.com/surety-tx/surety/transport/local"
	"github.com/surety-tx/surety/transport/transporttest"
)

func TestSuite(t *testing.T) {
	transporttest.Run(t, transporttest.Features{Synchronous: true}, func(*testing.T) transporttest.Fixture {
		bus := local.New()
		return transporttest.Fixture{Transport: bus, Source: bus}
	})
}

func subscribe(t *testing.T, bus *local.Transport, name string) transport.Stream {
	stream, err := bus.Subscribe(t.Context(), transport.Subscription{Subscriber: name, Topic: "orders", Prefetch: 8})
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

func wantOutcome(t *testing.T, to transport.Transport, status transport.Status, reason string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got := to.Publish(ctx, []transport.Message{{ID: "1", Topic: "orders"}})[0]
	if got.Status != status || !strings.Contains(fmt.Sprint(got.Err), reason) {
		t.Errorf("got %v (%v), want %v (%s)", got.Status, got.Err, status, reason)
	}
}

func TestMessageWaitsForEverySubscriber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := local.New()
		wantOutcome(t, bus, transport.Unknown, `"orders" has no subscriber`)

		billing, shipping := subscribe(t, bus, "billing"), subscribe(t, bus, "shipping")
		go func() {
			for deliveries, err := billing.Receive(t.Context()); err == nil; deliveries, err = billing.Receive(t.Context()) {
				deliveries[0].Ack()
			}
		}()
		wantOutcome(t, bus, transport.Unknown, `"shipping" has not acknowledged`)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if stale, _ := shipping.Receive(ctx); len(stale) > 0 {
			t.Error("a message stays queued after its sender has given up")
		}
		_ = shipping.Close(t.Context())
		wantOutcome(t, bus, transport.Unknown, `"shipping" of topic "orders" is not receiving`)
	})
}

func TestFuncConfirmsOnlyOnNil(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		returns := func(f func() error) local.Func {
			return func(context.Context, transport.Message) error { return f() }
		}
		wantOutcome(t, returns(func() error { return nil }), transport.Confirmed, "<nil>")
		wantOutcome(t, returns(func() error { return errors.New("no stock") }), transport.Failed, "no stock")
		wantOutcome(t, returns(func() error { panic("bug") }), transport.Failed, "panicked: bug")
		wantOutcome(t, returns(func() error { <-t.Context().Done(); return nil }), transport.Unknown, "has not returned")
	})
}

func ExampleFunc() {
	destination := local.Func(func(_ context.Context, m transport.Message) error {
		fmt.Println("got", m.Topic)
		return nil
	})
	outcomes := destination.Publish(context.Background(), []transport.Message{{ID: "1", Topic: "orders.created"}})
	fmt.Println(outcomes[0].Status)
	// Output:
	// got orders.created
	// confirmed
}
