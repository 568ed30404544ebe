// The protocol loop and the step driver for Go. It is built as a test, because only a test may
// use the fake clock of testing/synctest. A tick is a nanosecond, so every time fits a Duration.

package peers

import (
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type config struct {
	Threshold int
	Cooldown  time.Duration
}

type step struct {
	At      time.Duration
	Op      string
	ID      int
	Outcome string
}

type object = map[string]any

// A guard runs work through one breaker, unless the breaker skips it.
type guard func(work func() error) error

var outcomes = map[string]error{"ok": nil, "fail": errors.New("service down")}

// beginCall returns the channel that ends the call, or nil if the call was skipped.
func beginCall(call guard) chan<- error {
	admitted := make(chan chan<- error, 1)
	go func() {
		defer close(admitted)
		call(func() error {
			end := make(chan error)
			admitted <- end
			return <-end
		})
	}()
	return <-admitted
}

func runSteps(call guard, steps []step) []object {
	start := time.Now()
	inFlight := map[int]chan<- error{}
	results := []object{}
	for _, s := range steps {
		time.Sleep(s.At - time.Since(start))
		synctest.Wait() // the last step, and timers that are due at this very tick, go first
		result := object{}
		if s.Op == "call" {
			s.ID = -1
		}
		if s.Op != "end" {
			end := beginCall(call)
			if result["admitted"] = end != nil; end != nil {
				inFlight[s.ID] = end
			}
		}
		if end, ok := inFlight[s.ID]; ok && s.Op != "begin" {
			end <- outcomes[s.Outcome]
			delete(inFlight, s.ID)
			synctest.Wait()
		}
		results = append(results, result)
	}
	for _, end := range inFlight {
		close(end)
	}
	return results
}

//go:embed go.mod
var goMod string // a test binary records no versions of its own

func formatName(module string) string {
	_, rest, _ := strings.Cut(goMod, module+" v")
	return path.Base(module) + " " + strings.Fields(rest)[0]
}

func serveAdapter(t *testing.T, module string, features []string, build func(config) guard) {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	replies.Encode(object{"protocol": 1, "name": formatName(module), "features": features})
	for requests.More() {
		var request struct {
			Config config
			Steps  []step
		}
		if err := requests.Decode(&request); err != nil {
			t.Fatal(err)
		}
		synctest.Test(t, func(*testing.T) {
			replies.Encode(object{"results": runSteps(build(request.Config), request.Steps)})
			time.Sleep(request.Config.Cooldown + 1) // no goroutine may outlive the fake clock
		})
	}
}
