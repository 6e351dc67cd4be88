package webhook_test

import (
	"log"
	"net/http"
	"os"

	"github.com/surety-tx/surety/transport/webhook"
)

func ExampleNew() {
	secret := os.Getenv("WEBHOOK_SECRET")
	destination, err := webhook.New("https://billing.example.com/hooks", webhook.Options{Secret: secret})
	if err != nil {
		log.Fatal(err)
	}
	defer destination.Close()
	// Give it to an engine as the Transport of a surety.Route.
}

func ExampleNewReceiver() {
	secret := os.Getenv("WEBHOOK_SECRET")
	receiver, err := webhook.NewReceiver(webhook.ReceiverOptions{Source: "shop", Secrets: []string{secret}})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /hooks/shop", receiver)
	// Give it to Engine.Subscribe as the source.
}
