// An adapter to copy. Check it with: go build -o adapter . && breaker-spec check -- ./adapter
// Replace the lines that touch `breaker`, and list only the features that yours has.
package main

import (
	"encoding/json"
	"io"
	"log"
	"math"
	"os"
	"time"
)

const tick = time.Millisecond

var features = []string{"found", "retry_after", "kill_switch", "overlap", "abandon"}

type request struct {
	Config struct{ Threshold, Cooldown int64 }
	Steps  []struct {
		At, ID      int64
		Op, Outcome string
		On          bool
	}
}

type object = map[string]any

func runSteps(r request) []object {
	var now time.Time
	breaker := NewBreaker(r.Config.Threshold, time.Duration(r.Config.Cooldown)*tick,
		func() time.Time { return now })
	inFlight := map[int64]func(outcome string){}
	results := []object{}
	for _, step := range r.Steps {
		now = time.Unix(0, 0).Add(time.Duration(step.At) * tick)
		result := object{}
		switch step.Op {
		case "call", "begin":
			end, retryAfter := breaker.Begin()
			result["admitted"], result["found"] = end != nil, breaker.State
			if retryAfter > 0 {
				result["retry_after"] = int64(retryAfter / tick)
			}
			if end != nil && step.Op == "call" {
				end(step.Outcome)
			} else if end != nil {
				inFlight[step.ID] = end
			}
		case "end":
			if end, ok := inFlight[step.ID]; ok {
				end(step.Outcome)
				delete(inFlight, step.ID)
			}
		case "kill":
			breaker.Killed = step.On
		}
		results = append(results, result)
	}
	return results
}

func writeLine(message object) {
	if err := json.NewEncoder(os.Stdout).Encode(message); err != nil {
		log.Fatal(err)
	}
}

func main() {
	maxTick := int64(math.MaxInt64 / tick) // a time.Duration holds 292 years
	writeLine(object{"protocol": 1, "name": "go-example", "features": features, "max_tick": maxTick})
	decoder := json.NewDecoder(os.Stdin) // unlike bufio.Scanner, it has no limit on a line's length
	for {
		var r request
		if err := decoder.Decode(&r); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		writeLine(object{"results": runSteps(r)})
	}
}
