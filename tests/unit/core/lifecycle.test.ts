import { expect, test } from "bun:test"
import { advance, IDLE } from "../../../lib/core/lifecycle.ts"

/** Each word is an input, of a step unless it names another kind, as "shaped:compaction". */
const after = (inputs) =>
  inputs
    .split(" ")
    .map((word) => word.split(":"))
    .reduce((life, [type, kind = "step"]) => advance(life, { type, kind }), IDLE)

const SENT = "started shaped requested admitted"

test.each([
  ["a step", `${SENT} answered`, "tools"],
  ["its report", `${SENT} answered reported`, "ready"],
  ["a report with no answer seen", `${SENT} reported`, "ready"],
  ["a denial", "started shaped requested denied", "ready"],
  ["a failure", `${SENT} failed`, "retrying"],
  ["an abort", `${SENT} stopped`, "idle"],
  ["an answer, a failure and a report that trail an abort", `${SENT} stopped answered failed reported`, "idle"],
  ["a report that trails the next request", `${SENT} answered shaped requested reported`, "waiting"],
  ["a second start", `${SENT} started`, "streaming"],
])("the phase after %s", (_, inputs, phase) => {
  expect(after(inputs).phase).toBe(phase)
})

test.each([
  ["a failure", `${SENT} failed requested`, true],
  ["a failure, shaped again", `${SENT} failed shaped shaped requested`, true],
  ["a failure that nobody saw", `${SENT} requested`, true],
  ["a reported step", `${SENT} answered reported shaped requested`, false],
  ["a failure and a new prompt", `${SENT} failed stopped started shaped requested`, false],
  ["a failure, if it is a summary", `${SENT} failed shaped:compaction requested:compaction`, false],
])("whether the request after %s is a retry", (_, inputs, retry) => {
  expect(after(inputs).retry).toBe(retry)
})
