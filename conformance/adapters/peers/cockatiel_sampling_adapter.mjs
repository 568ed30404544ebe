// `SamplingBreaker` with `threshold: 0.2` and `duration` 30 seconds, and `halfOpenAfter` 10
// seconds, as in its manual, and `minimumRps: 1`. A tick is a millisecond. Abandons and waiting
// calls are as in cockatiel_adapter.mjs.

import { SamplingBreaker } from "cockatiel";
import { serveCockatiel } from "./cockatiel_policy.mjs";

await serveCockatiel(
  {
    threshold: 1,
    cooldown: 10_000,
    min_calls: 30,
    failure_percent: 20,
    window_duration: 30_000,
    bucket_duration: 1000,
    evaluate_on_success: 0,
  },
  () => ({
    breaker: new SamplingBreaker({ threshold: 0.2, duration: 30_000, minimumRps: 1 }),
    halfOpenAfter: 10_000,
  }),
);
