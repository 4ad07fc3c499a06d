// The replay tool itself, on recordings that are made here.
import { expect, test } from "bun:test"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { scratch } from "../../support/stage.ts"
import { sse } from "../../support/streams.ts"

function folderOf(files) {
  const folder = scratch()
  for (const [name, rows] of Object.entries(files))
    writeFileSync(
      join(folder, `${name}.jsonl.zst`),
      Bun.zstdCompressSync(rows.map((row) => JSON.stringify(row)).join("\n")),
    )
  return folder
}

function replay(...args) {
  const { exitCode, stdout, stderr } = Bun.spawnSync([
    process.execPath,
    join(import.meta.dir, "../../replay/main.ts"),
    ...args,
  ])
  return { exitCode, lines: `${stdout}${stderr}`.trim().split("\n") }
}

const busy = { id: "busy", status: 429, body: "Slow down", means: "busy" }

test("a folder with one of the files and no mismatch passes", () => {
  expect(replay(folderOf({ errors: [busy] }))).toEqual({
    exitCode: 0,
    lines: ["0 mismatches in 0 streams, 1 errors, 0 runs; 0 listed exceptions"],
  })
})

test("each kind of mismatch is listed and counted", () => {
  const body = sse([{ choices: [{ delta: { content: "Hi" }, finish_reason: "stop" }] }])
  const truth = { format: "chat", text: 3, finished: true }
  const steps = (count, call) => [Array.from({ length: count }, (_, step) => ({ calls: [call(step)] }))]
  const { exitCode, lines } = replay(
    folderOf({
      streams: [{ id: "short", url: "https://example.com/chat/completions", body, truth }],
      errors: [{ ...busy, means: "quota" }],
      runs: [
        { id: "rereads", prompts: steps(6, () => ["read", { filePath: "a" }, "1", 0, 0]) },
        { id: "changing file", prompts: steps(6, (step) => ["read", { filePath: "a" }, `${step}`, 0, 0]) },
        { id: "told", loop: "steps", prompts: steps(12, () => ["bash", {}, "1", 0, 0]) },
        { id: "wide", loop: "a wide loop", prompts: steps(60, (step) => ["bash", { h: step % 30 }, "1", 0, 0]) },
      ],
    }),
  )
  expect(lines.filter((line) => line.startsWith("MISMATCH"))).toEqual([
    "MISMATCH short: text is 2, labelled 3 (streams)",
    "MISMATCH busy: meaning is busy, labelled quota (errors)",
    "MISMATCH rereads: reads stops prompt 1 (runs)",
    "MISMATCH wide: never told of a wide loop (runs)",
    "MISMATCH repeats warns in 1% or more of the unlabelled prompts",
  ])
  expect([exitCode, lines.at(-1)]).toEqual([1, expect.stringMatching(/^5 mismatches in 1 streams/)])
})

test.each([
  ["no folder", () => [], /give one folder/],
  ["a missing folder", () => [join(scratch(), "missing")], /missing is not a folder/],
  ["an empty folder", () => [scratch()], /has no recording/],
  ["a row that lacks a field", () => [folderOf({ errors: [busy, { id: "a" }] })], /line 2 of .*it has no "status"/],
])("%s is an error", (_, args, message) => {
  expect(replay(...args())).toEqual({ exitCode: 2, lines: [expect.stringMatching(message)] })
})
