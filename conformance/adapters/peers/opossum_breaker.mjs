// What the adapters for opossum share.
import CircuitBreaker from "opossum";
import { Abandoned } from "./driver.mjs";

export const features = ["found", "overlap", "abandon"];

/** Its call timeout is off, and so are the statistics that no decision depends on. */
export function createOpossum(options) {
  const breaker = new CircuitBreaker((work) => work(), {
    timeout: false,
    errorFilter: (error) => error instanceof Abandoned,
    rollingPercentilesEnabled: false,
    enableSnapshots: false,
    ...options,
  });
  return {
    call: (work) => breaker.fire(work),
    isSkip: (error) => error.code === "EOPENBREAKER",
    getState: () => (breaker.closed ? "closed" : breaker.opened ? "open" : "half_open"),
  };
}
