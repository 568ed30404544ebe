// Stands in for your breaker, so that adapter.mjs has something to drive. It is not the spec.
export class Breaker {
  killed = false;
  #generation; // replaced on opening and closing, which makes older calls stale

  constructor(settings) {
    this.settings = settings;
    this.reset();
  }

  reset() {
    this.#enterState("closed");
  }

  /** Returns `end` if the call is admitted, and `retryAfter` if the cooldown skips it. */
  begin() {
    const { clock, probeTimeout = Infinity, probes = 1, probesAtOnce = 1 } = this.settings;
    const generation = this.#generation;
    const { inFlight, results, openUntil } = generation;
    const call = { beganAt: clock() };
    if (this.killed) return {};
    if (this.state !== "closed") {
      if (call.beganAt < openUntil) return { retryAfter: openUntil - call.beganAt };
      this.state = "half_open";
      for (const probe of inFlight) {
        if (call.beganAt - probe.beganAt >= probeTimeout) inFlight.delete(probe);
      }
      if (inFlight.size >= Math.min(probesAtOnce, probes - results.length)) return {};
    }
    inFlight.add(call);
    const end = (outcome, wait) => {
      if (generation === this.#generation) this.#endCall(call, outcome, wait);
    };
    return { end };
  }

  #endCall(call, outcome, wait) {
    const { clock, bucketDuration = 1, slowCallDuration = Infinity } = this.settings;
    const { inFlight, results } = this.#generation;
    inFlight.delete(call);
    if (outcome === "abandon") return;
    const now = clock();
    const failed = outcome === "fail";
    const slow = now - call.beganAt >= slowCallDuration;
    results.add({ timestamp: now - (now % bucketDuration), failed, slow });
    if (this.state !== "closed") this.#evaluateRound(failed, wait);
    else if (this.#shouldOpen(failed, now)) this.#enterState("open", this.settings.cooldown, wait);
  }

  #shouldOpen(failed, now) {
    const { threshold, margin = 0, window, windowDuration, evaluateOnSuccess = true } = this.settings;
    const { minCalls = 1, failurePercent = 0, slowCallPercent = 100 } = this.settings;
    const { inFlight, results } = this.#generation;
    if (!window && !windowDuration) {
      if (!failed) results.dropWhile(() => true);
      return results.failureCount >= threshold + Math.min(margin, inFlight.size);
    }
    results.dropWhile(({ timestamp }) => results.length > window || now - timestamp >= windowDuration);
    const { length, failureCount, slowCount } = results;
    if (length < minCalls || !(failed || evaluateOnSuccess)) return false;
    if (100 * slowCount >= slowCallPercent * length) return true;
    return failureCount >= threshold && 100 * failureCount >= failurePercent * length;
  }

  #evaluateRound(failed, wait) {
    const { probes = 1, probeFailurePercent, slowCallPercent = 100 } = this.settings;
    const { cooldown, backoffPercent = 100, maxCooldown = cooldown } = this.settings;
    const { results, backoff } = this.#generation;
    if (results.length < probes && (probeFailurePercent || !failed)) return;
    const hasFailed = probeFailurePercent
      ? 100 * results.failureCount >= probeFailurePercent * probes
      : failed;
    if (!hasFailed && 100 * results.slowCount < slowCallPercent * probes) return this.reset();
    const nextBackoff = Number((BigInt(backoff) * BigInt(backoffPercent)) / 100n);
    this.#enterState("open", Math.min(nextBackoff, maxCooldown), wait);
  }

  #enterState(state, backoff = 0, wait = backoff) {
    this.state = state;
    const openUntil = this.settings.clock() + wait;
    this.#generation = { results: new ResultQueue(), inFlight: new Set(), backoff, openUntil };
  }
}

/** Results, oldest first, with running counts. */
class ResultQueue {
  failureCount = 0;
  slowCount = 0;
  #results = [];

  get length() {
    return this.#results.length;
  }

  add(result) {
    this.#results.push(result);
    this.failureCount += result.failed;
    this.slowCount += result.slow;
  }

  dropWhile(predicate) {
    while (this.length && predicate(this.#results[0])) {
      const { failed, slow } = this.#results.shift();
      this.failureCount -= failed;
      this.slowCount -= slow;
    }
  }
}
