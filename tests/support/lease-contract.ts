// What every LeaseStore must do. The state file and a team's server are both held to it.
import { expect, test } from "bun:test"
import { until } from "./home.ts"

export const leaseOf = (fields) => ({
  id: crypto.randomUUID(),
  counts: "subagents",
  provider: "local",
  model: "local/big",
  limits: [{ name: "local", measure: "subagents", max: 1 }],
  ticket: 1,
  held: true,
  pid: process.pid,
  since: Date.now(),
  ttlMs: 600_000,
  ...fields,
})

export const markOf = (fields) => ({
  id: "pause local",
  kind: "pause",
  provider: "local",
  model: null,
  amount: 0,
  ttlMs: 60_000,
  ...fields,
})

export const write = (store, ...entries) => store.update(() => ({ entries }))
export const read = (store) => store.update((board) => ({ ...board, entries: [] }))

/** `open(count)` gives that many processes' access to one empty store. */
export function leaseContract(open) {
  test("every process sees a lease as it was last written, until it is removed", async () => {
    const [one, two] = open(2)
    const limits = [{ name: "local/big", measure: "tokensPerMinute", max: 12_000 }]
    const lease = leaseOf({ counts: "requests", held: false, limits, tokens: 70 })
    await write(one, lease)
    expect((await read(two)).leases).toMatchObject([{ ...lease, ttlMs: expect.any(Number) }])
    await write(one, { ...lease, held: true })
    for (const store of [one, two]) expect((await read(store)).leases).toMatchObject([{ held: true }])
    await write(one, { ...lease, ttlMs: 0 })
    expect((await read(two)).leases).toEqual([])
  })

  test("of rivals that are granted slots together, each sees all the earlier ones", async () => {
    const take = ({ leases }) => ({ entries: [leaseOf()], grants: true, seen: leases.length })
    const changes = await Promise.all(open(8).map((store) => store.update(take)))
    expect(changes.map(({ seen }) => seen).sort()).toEqual([0, 1, 2, 3, 4, 5, 6, 7])
  })

  test("a lease lapses unless it is renewed", async () => {
    const [silent, renewing] = open(2)
    const renewed = leaseOf({ ticket: 2, ttlMs: 1000 })
    await write(silent, leaseOf({ ttlMs: 1000 }))
    await until(async () => (await write(renewing, renewed)) && (await read(renewing)).leases.length === 1)
    expect((await read(silent)).leases).toMatchObject([{ ticket: 2 }])
  })

  test("a mark counts down, and can be replaced or removed", async () => {
    const [one, two] = open(2)
    const mark = markOf({ kind: "sent", amount: 2 })
    await write(one, mark)
    await Bun.sleep(20)
    const [seen] = (await read(two)).marks
    expect(seen).toEqual({ ...mark, ttlMs: expect.any(Number) })
    expect(seen.ttlMs).toBeWithin(30_000, 60_000)
    await write(one, { ...mark, amount: 3 })
    expect((await read(two)).marks).toMatchObject([{ amount: 3 }])
    await write(one, { ...mark, ttlMs: 0 })
    expect([(await read(one)).marks, (await read(two)).marks]).toEqual([[], []])
  })

  test("a mark expires by itself", async () => {
    const [one, two] = open(2)
    await write(one, markOf({ ttlMs: 50.5 }), markOf({ id: "lasting" }))
    await Bun.sleep(100)
    expect((await read(two)).marks).toMatchObject([{ id: "lasting" }])
  })

  test("names come back as they were given", async () => {
    const [one, two] = open(2)
    const provider = `it's "odd" %s \\ ]] \n 模型`
    await write(one, leaseOf({ provider, limits: [] }), markOf({ id: provider, provider }))
    expect(await read(two)).toMatchObject({ leases: [{ provider, limits: [] }], marks: [{ id: provider, provider }] })
  })
}
