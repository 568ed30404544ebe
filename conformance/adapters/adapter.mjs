// An adapter to copy. Check it with: breaker-spec check -- node adapter.mjs
// Replace the lines that touch `breaker`, and list only the features that yours has.
import { createInterface } from "node:readline";
import { Breaker } from "./example-breaker.mjs";

export const features = ["found", "retry_after", "kill_switch", "overlap", "abandon", "probe_timeout"];
features.push("margin", "window", "probes", "backoff", "wait", "reset", // the options
  "time_window", "evaluate_on_success", "slow_calls");

export function run(config, steps) {
  let now = 0;
  const breaker = new Breaker({
    threshold: config.threshold,
    cooldown: config.cooldown,
    probeTimeout: config.probe_timeout,
    margin: config.margin, // a setting that has its default is missing from config
    window: config.window,
    minCalls: config.min_calls,
    failurePercent: config.failure_percent,
    probes: config.probes,
    probesAtOnce: config.probes_at_once,
    probeFailurePercent: config.probe_failure_percent,
    backoffPercent: config.backoff_percent,
    maxCooldown: config.max_cooldown,
    windowDuration: config.window_duration,
    bucketDuration: config.bucket_duration,
    evaluateOnSuccess: config.evaluate_on_success,
    slowCallDuration: config.slow_call_duration,
    slowCallPercent: config.slow_call_percent,
    clock: () => now,
  });
  const inFlight = new Map();

  return steps.map(({ at, op, id, outcome, wait, on }) => {
    now = at;
    let result = {};
    if (op === "kill") breaker.killed = on;
    if (op === "reset") breaker.reset();
    if (op === "call" || op === "begin") {
      const { end, retryAfter } = breaker.begin();
      if (end) inFlight.set(id, end);
      result = { admitted: Boolean(end), found: breaker.state, retry_after: retryAfter };
    }
    if (op === "call" || op === "end") {
      inFlight.get(id)?.(outcome, wait);
      inFlight.delete(id);
    }
    return result;
  });
}

if (import.meta.main) {
  console.log(JSON.stringify({ protocol: 1, name: "javascript-example", features }));
  for await (const line of createInterface({ input: process.stdin })) {
    const { config, steps } = JSON.parse(line);
    console.log(JSON.stringify({ results: run(config, steps) }));
  }
}
