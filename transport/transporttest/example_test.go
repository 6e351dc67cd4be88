package transporttest_test

import (
	"testing"

	"github.com/surety-tx/surety/transport/local"
	"github.com/surety-tx/surety/transport/transporttest"
)

func ExampleRun() {
	// In your package this is func TestSuite(t *testing.T).
	_ = func(t *testing.T) {
		transporttest.Run(t, transporttest.Features{Synchronous: true}, func(*testing.T) transporttest.Fixture {
			bus := local.New()
			return transporttest.Fixture{Transport: bus, Source: bus}
		})
	}
	// Output:
}
