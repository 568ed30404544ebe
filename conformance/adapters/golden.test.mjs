// Runs the golden traces without Python. Copy it next to your adapter.mjs, and run:
//   TRACES=directory KNOWN_FAILURES=file node --test golden.test.mjs
// KNOWN_FAILURES is optional. It lists one trace name on each line, and `#` starts a comment.
import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { features, run } from "./adapter.mjs";

const { TRACES = join(import.meta.dirname, "../../traces"), KNOWN_FAILURES } = process.env;
const MAX_FORMAT = 3;
const keys = ["admitted", ...["found", "retry_after"].filter((key) => features.includes(key))];

const readText = (path) => new TextDecoder().decode(readFileSync(path)); // removes a BOM

function loadTraces(fileName) {
  let content;
  try {
    content = JSON.parse(readText(join(TRACES, fileName)));
  } catch (error) {
    throw new Error(`${join(TRACES, fileName)}: ${error.message}`);
  }
  // An array comes from `breaker-spec export`, which has already selected by features and settings.
  if (Array.isArray(content)) return content.map((trace) => ({ ...trace, features: [] }));
  return [{ name: basename(fileName, ".json"), features: [], ...content }];
}

async function checkTrace({ format, config, steps, strict }) {
  assert.ok(format <= MAX_FORMAT, `format must be at most ${MAX_FORMAT}, not ${format}`);
  const results = await run(config, steps.map(({ expect, ...step }) => step));
  assert.equal(results.length, steps.length, "run() must return one result for each step");
  for (const [index, { op, expect }] of steps.entries()) {
    if (!expect || (op !== "call" && op !== "begin")) continue;
    for (const key of keys) {
      const [actual, expected] = [results[index][key] ?? null, expect[key] ?? null];
      if (expected === null && !(strict && key === "retry_after")) continue;
      assert.equal(actual, expected, `step ${index + 1}: ${key} is ${actual}, not ${expected}`);
    }
  }
}

const traces = readdirSync(TRACES).filter((name) => /\.json$/i.test(name)).flatMap(loadTraces);
const getMissingFeatures = (trace) => trace.features.filter((name) => !features.includes(name));
const lines = KNOWN_FAILURES ? readText(KNOWN_FAILURES).split("\n") : [];
const knownFailures = new Set(lines.map((line) => line.split("#")[0].trim()).filter(Boolean));

for (const trace of traces) {
  const missing = getMissingFeatures(trace);
  const skip = missing.length > 0 && `needs ${missing.join(", ")}`;
  test(trace.name, { skip, expectFailure: knownFailures.has(trace.name) }, () => checkTrace(trace));
}

test("some traces are expected to pass, and every known failure is run", () => {
  const runnable = traces.filter((trace) => getMissingFeatures(trace).length === 0);
  const names = new Set(runnable.map((trace) => trace.name));
  assert.ok(names.difference(knownFailures).size > 0, `no trace in ${TRACES} is expected to pass`);
  assert.deepEqual([...knownFailures.difference(names)], []);
});
