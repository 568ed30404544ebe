// What the adapters for cockatiel at fixed settings share.
import { BrokenCircuitError, CircuitState, circuitBreaker, handleType } from "cockatiel";
import { ServiceDown, serveAdapter } from "./driver.mjs";

const STATES = {
  [CircuitState.Closed]: "closed",
  [CircuitState.Open]: "open",
  [CircuitState.HalfOpen]: "half_open",
};

/** `createOptions()` returns the policy's options, and `settings` are the spec's equivalent. */
export function serveCockatiel(settings, createOptions) {
  const build = () => {
    const policy = circuitBreaker(handleType(ServiceDown), createOptions());
    return {
      call: (work) => policy.execute(work),
      isSkip: (error) => error instanceof BrokenCircuitError,
      getState: () => STATES[policy.state],
    };
  };
  return serveAdapter("cockatiel", ["found", "overlap", "abandon"], build, { settings: [settings] });
}
