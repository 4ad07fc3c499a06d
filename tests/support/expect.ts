import { expect } from "bun:test"

/** Each request starts with the whole of the one before, so a provider's prompt cache holds. */
export function expectEachExtendsTheLast(requests) {
  expect(requests.length).toBeGreaterThan(1)
  requests.slice(1).forEach(({ body }, index) => {
    const last = requests[index].body
    expect(JSON.stringify(body.messages.slice(0, last.messages.length))).toBe(JSON.stringify(last.messages))
    expect(body.tools).toEqual(last.tools)
  })
}

export const occurrences = (text, part) => text.split(part).length - 1

/** A stop as a person reads it, without the invisible characters that keep 1.x from retrying it. */
export const plain = (text) => text.replaceAll("\u2060", "")
