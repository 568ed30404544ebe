// `breaker.New` takes the threshold, one success to close, and the cooldown; a tick is a
// nanosecond. That one duration is also how long it remembers a failure. Each call is `Run()` in a
// goroutine of its own. This version has no way to read the state or to ignore an error.

package peers

import (
	"testing"

	"github.com/eapache/go-resiliency/breaker"
)

func TestAdapter(t *testing.T) {
	serveAdapter(t, "github.com/eapache/go-resiliency", []string{"overlap"}, func(c config) guard {
		return breaker.New(c.Threshold, 1, c.Cooldown).Run
	})
}
