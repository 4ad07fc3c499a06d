import { expect, test } from "bun:test"
import { withoutSecrets } from "../../../lib/base/secrets.ts"
import { printable } from "../../../lib/base/text.ts"

test("tabs and line ends are printable, and what moves the cursor or turns the text round is not", () => {
  expect(printable("all:\r\n\tmake\n")).toBe("all:\n\tmake\n")
  expect(printable("a\rb\u001b\u202e")).toBe("a\uFFFDb\uFFFD\uFFFD")
})

test.each([
  ["redis://me:hunter2@host", "redis://***@host"],
  [":hunter2@host:6379", "***@host:6379"],
  ["C:\\Users\\me@work\\project", "C:\\Users\\me@work\\project"],
  ["C:/code/@scope/app", "C:/code/@scope/app"],
])("%s is stored as %s", (value, stored) => {
  expect(JSON.parse(withoutSecrets({ value }))).toEqual({ value: stored })
})
