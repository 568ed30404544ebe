// Its default options, except that `timeout` is off. A tick is a millisecond.

import { serveAdapter } from "./driver.mjs";
import { createOpossum, features } from "./opossum_breaker.mjs";

const settings = {
  threshold: 1,
  cooldown: 30_000,
  failure_percent: 50,
  window_duration: 10_000,
  bucket_duration: 1000,
  evaluate_on_success: 0,
};

// After the cooldown only the bucket timer is left, and the window is empty.
await serveAdapter("opossum", features, () => createOpossum({}), {
  settings: [settings],
  timerHorizon: settings.cooldown,
});
