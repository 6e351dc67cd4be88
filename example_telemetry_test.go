package surety_test

import (
	"context"
	"log"

	"go.opentelemetry.io/otel"

	"github.com/surety-tx/surety"
)

func ExampleTelemetry() {
	var store *surety.Store // from db.Store()
	engine, err := surety.NewEngine(store, surety.EngineOptions{
		Telemetry: surety.Telemetry{
			TracerProvider: otel.GetTracerProvider(),
			MeterProvider:  otel.GetMeterProvider(),
			MessageDied: func(_ context.Context, d surety.DeadLetter) {
				log.Printf("message %q died after %d attempts: %q", d.ID, d.Attempts, d.Error)
			},
			TxnStuck: func(_ context.Context, t surety.StuckTxn) {
				log.Printf("%s %q is stuck: %q", t.Kind, t.ID, t.Error)
			},
		},
	})
	if err == nil {
		err = engine.Run(context.Background())
	}
	log.Print(err)
}
