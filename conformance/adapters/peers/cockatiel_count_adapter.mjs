// `CountBreaker` with `threshold: 0.2` and `size: 100`, and `halfOpenAfter` 10 seconds, as in its
// manual. A tick is a millisecond. Abandons and waiting calls are as in cockatiel_adapter.mjs.

import { CountBreaker } from "cockatiel";
import { serveCockatiel } from "./cockatiel_policy.mjs";

await serveCockatiel(
  {
    threshold: 1,
    cooldown: 10_000,
    window: 100,
    min_calls: 100,
    failure_percent: 20,
    evaluate_on_success: 0,
  },
  () => ({ breaker: new CountBreaker({ threshold: 0.2, size: 100 }), halfOpenAfter: 10_000 }),
);
