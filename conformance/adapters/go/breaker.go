package main

import "time"

// Breaker stands in for your breaker, so that the adapter has something to drive. It is not the
// spec, and is not safe for concurrent use.
type Breaker struct {
	State  string
	Killed bool

	threshold    int64
	cooldown     time.Duration
	clock        func() time.Time
	generation   int64 // incremented on opening and closing, which makes older calls stale
	failureCount int64
	openUntil    time.Time
	isProbing    bool
}

func NewBreaker(threshold int64, cooldown time.Duration, clock func() time.Time) *Breaker {
	return &Breaker{State: "closed", threshold: threshold, cooldown: cooldown, clock: clock}
}

// Begin returns end if the call is admitted, and retryAfter if the cooldown skips it.
func (b *Breaker) Begin() (end func(outcome string), retryAfter time.Duration) {
	if b.Killed || b.isProbing {
		return nil, 0
	}
	if b.State != "closed" {
		if remaining := b.openUntil.Sub(b.clock()); remaining > 0 {
			return nil, remaining
		}
		b.State, b.isProbing = "half_open", true
	}
	generation := b.generation
	return func(outcome string) {
		if generation == b.generation {
			b.recordOutcome(outcome)
		}
	}, 0
}

func (b *Breaker) recordOutcome(outcome string) {
	switch outcome {
	case "ok":
		b.failureCount = 0
		if b.isProbing {
			b.enterState("closed")
		}
	case "fail":
		b.failureCount++
		if b.isProbing || b.failureCount >= b.threshold {
			b.enterState("open")
			b.openUntil = b.clock().Add(b.cooldown)
		}
	}
	b.isProbing = false
}

func (b *Breaker) enterState(state string) {
	b.State, b.failureCount = state, 0
	b.generation++
}
