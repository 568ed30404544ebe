// The protocol loop and the step driver that the JavaScript adapters share. A tick is a millisecond.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setImmediate as waitForPromises } from "node:timers/promises";
import FakeTimers from "@sinonjs/fake-timers";

export const MAX_TIMER_DELAY = 2 ** 31 - 1;

/** Settings that the library cannot represent. */
export class Unsupported extends Error {}
export class ServiceDown extends Error {}
export class Abandoned extends Error {}

const clock = FakeTimers.install({
  toFake: ["Date", "setTimeout", "clearTimeout", "setInterval", "clearInterval"],
});
const errors = { fail: new ServiceDown(), abandon: new Abandoned() };

function advanceClock(at, timerHorizon) {
  // tick() rounds a long gap and runs every interval in it, so the rest of the gap is skipped.
  clock.tick(Math.min(at - clock.now, timerHorizon));
  clock.setSystemTime(at);
}

async function beginCall(peer) {
  let end;
  const outcome = new Promise((resolve) => (end = resolve));
  const work = async () => {
    const error = errors[await outcome];
    if (error) throw error;
  };
  let admitted = true; // until the library skips it: the work itself cannot end before `end`
  peer.call(work).catch((error) => {
    if (peer.isSkip(error)) admitted = false;
    else if (!Object.values(errors).includes(error)) throw error;
  });
  await waitForPromises();
  return { end, result: { admitted, found: peer.getState?.() } };
}

async function runSteps(peer, steps, timerHorizon) {
  const inFlight = new Map(); // how to end each call that has begun
  const results = [];
  for (const { at, op, id, outcome, on } of steps) {
    advanceClock(at, timerHorizon);
    const begun = op === "call" || op === "begin" ? await beginCall(peer) : undefined;
    if (begun?.result.admitted) inFlight.set(id, begun.end);
    if (op === "kill") peer.setKillSwitch(on);
    if ((op === "call" || op === "end") && inFlight.has(id)) {
      inFlight.get(id)(outcome);
      inFlight.delete(id);
      await waitForPromises();
    }
    results.push(begun?.result ?? {});
  }
  return results;
}

/**
 * `build(config)` creates a breaker, and returns `call(work)`, `isSkip(error)` and, as the features
 * require, `getState()` and `setKillSwitch(on)`. `settings`, if given, are the only configs sent.
 * Timers run for at most `timerHorizon` ticks between two steps.
 */
export async function serveAdapter(library, features, build, options = {}) {
  const { settings, timerHorizon = MAX_TIMER_DELAY } = options;
  const manifest = new URL(`node_modules/${library}/package.json`, import.meta.url);
  const name = `${library} ${JSON.parse(readFileSync(manifest)).version}`;
  console.log(JSON.stringify({ protocol: 1, name, features, settings }));
  for await (const line of createInterface({ input: process.stdin })) {
    const { config, steps } = JSON.parse(line);
    clock.reset();
    try {
      const results = await runSteps(build(config), steps, timerHorizon);
      console.log(JSON.stringify({ results }));
    } catch (error) {
      if (!(error instanceof Unsupported)) throw error;
      console.log(JSON.stringify({ unsupported: error.message }));
    }
  }
}
