// `ConsecutiveBreaker(5)`, and for `halfOpenAfter` an `ExponentialBackoff` with its default delays
// and `noJitterGenerator`: the default jitter is random, and cannot be checked. A tick is a
// millisecond. Abandons and waiting calls are as in cockatiel_adapter.mjs.

import { ConsecutiveBreaker, ExponentialBackoff, noJitterGenerator } from "cockatiel";
import { serveCockatiel } from "./cockatiel_policy.mjs";

await serveCockatiel(
  { threshold: 5, cooldown: 128, backoff_percent: 200, max_cooldown: 30_000 },
  () => ({
    breaker: new ConsecutiveBreaker(5),
    halfOpenAfter: new ExponentialBackoff({ generator: noJitterGenerator }),
  }),
);
