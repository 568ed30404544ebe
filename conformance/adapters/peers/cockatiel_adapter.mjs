// `ConsecutiveBreaker` takes the threshold and `halfOpenAfter` the cooldown; a tick is a
// millisecond. An abandoned call throws an error that the policy does not handle. The kill switch
// is `isolate()`, released by `dispose()`. `found` is not declared, because `Isolated` replaces
// the state that a killed call should find. A call that meets a probe is neither run nor skipped:
// it waits for the probe's result. The protocol cannot express that, so it counts as admitted.

import { BrokenCircuitError, ConsecutiveBreaker, circuitBreaker, handleType } from "cockatiel";
import { ServiceDown, serveAdapter } from "./driver.mjs";

await serveAdapter("cockatiel", ["kill_switch", "overlap", "abandon"], ({ threshold, cooldown }) => {
  const policy = circuitBreaker(handleType(ServiceDown), {
    breaker: new ConsecutiveBreaker(threshold),
    halfOpenAfter: cooldown,
  });
  let isolation;
  return {
    call: (work) => policy.execute(work),
    isSkip: (error) => error instanceof BrokenCircuitError,
    setKillSwitch(on) {
      if (on) {
        isolation ??= policy.isolate();
      } else {
        isolation?.dispose();
        isolation = undefined;
      }
    },
  };
});
