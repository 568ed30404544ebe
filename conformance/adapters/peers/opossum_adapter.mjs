// It opens on a failure rate, and no setting counts consecutive failures. `volumeThreshold` is the
// threshold and `errorThresholdPercentage` is 0, so that many consecutive failures always open it,
// and a threshold of 1 is exact. Its window never rotates. `resetTimeout` is the
// cooldown and `timeout` is off; a tick is a millisecond. An abandoned call throws an error that
// `errorFilter` accepts. `open()` is not declared as a kill switch: it starts an ordinary cooldown.
// Unsupported: a cooldown of 0 or above 2^31 - 1, which a Node timer cannot wait.

import { EventEmitter } from "node:events";
import { MAX_TIMER_DELAY, Unsupported, serveAdapter } from "./driver.mjs";
import { createOpossum, features } from "./opossum_breaker.mjs";

await serveAdapter("opossum", features, ({ threshold, cooldown }) => {
  if (cooldown < 1 || cooldown > MAX_TIMER_DELAY) {
    throw new Unsupported("a Node timer waits from 1 to 2^31 - 1 milliseconds");
  }
  return createOpossum({
    volumeThreshold: threshold,
    errorThresholdPercentage: 0,
    resetTimeout: cooldown,
    rotateBucketController: new EventEmitter(), // never emits, so that no result expires
    rollingCountBuckets: 1,
  });
});
