// What every LeaseStore must do. The state file and a team's server are both held to it.
import { expect, test } from "bun:test"
import { until } from "./home.ts"

export const leaseOf = (fields) => ({
  counts: "subagents",
  provider: "local",
  model: "local/big",
  limits: [{ name: "local", measure: "subagents", max: 1 }],
  ticket: 1,
  held: true,
  pid: process.pid,
  since: Date.now(),
  ttlMs: null,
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

/** `open(count)` gives that many processes' access to one empty store. */
export function leaseContract(open) {
  test("others see a process's leases as it last published them, and it sees only their number", async () => {
    const [one, two] = open(2)
    const limits = [{ name: "local/big", measure: "tokensPerMinute", max: 12_000 }]
    const leases = [leaseOf(), leaseOf({ counts: "requests", ticket: 2 ** 52, held: false, limits, tokens: 70 })]
    expect(await one.publish(leases, [])).toMatchObject({ others: [], kept: 0, marks: [] })
    expect((await two.read()).others.toSorted((a, b) => a.ticket - b.ticket)).toMatchObject(leases)
    expect(await one.read()).toMatchObject({ others: [], kept: 2 })
    expect(await one.publish([leases[1]], [])).toMatchObject({ others: [], kept: 2 })
    expect((await two.read()).others).toMatchObject([leases[1]])
    await one.publish([], [])
    expect((await two.read()).others).toEqual([])
  })

  test("of rivals that publish together, each sees all the earlier ones", async () => {
    const stores = open(8)
    const views = await Promise.all(stores.map((store, ticket) => store.publish([leaseOf({ ticket })], [])))
    expect(views.map(({ others }) => others.length).sort()).toEqual([0, 1, 2, 3, 4, 5, 6, 7])
  })

  test("a lease lapses unless it is renewed, and its owner then finds it gone", async () => {
    const [silent, renewing, watcher] = open(3)
    const renew = () => renewing.publish([leaseOf({ ticket: 2, ttlMs: 1000 })], [])
    await renew()
    await silent.publish([leaseOf({ ttlMs: 1000 })], [])
    await until(async () => (await renew()).others.length === 0)
    expect((await watcher.read()).others).toMatchObject([{ ticket: 2 }])
    expect((await silent.read()).kept).toBe(0)
  })

  test("a mark outlives its process's leases, counts down, and can be replaced or removed", async () => {
    const [one, two] = open(2)
    const mark = markOf({ kind: "sent", amount: 2 })
    expect((await one.publish([leaseOf()], [mark])).marks).toMatchObject([{ id: mark.id, amount: 2 }])
    await one.publish([], [])
    await Bun.sleep(20)
    const [seen] = (await two.read()).marks
    expect(seen).toEqual({ ...mark, ttlMs: expect.any(Number) })
    expect(seen.ttlMs).toBeWithin(30_000, 60_000)
    await one.publish([], [{ ...mark, amount: 3 }])
    expect((await two.read()).marks).toMatchObject([{ amount: 3 }])
    await one.publish([], [{ ...mark, ttlMs: 0 }])
    expect([(await one.read()).marks, (await two.read()).marks]).toEqual([[], []])
  })

  test("a mark expires by itself", async () => {
    const [one, two] = open(2)
    await one.publish([], [markOf({ ttlMs: 50.5 }), markOf({ id: "lasting" })])
    await Bun.sleep(100)
    expect((await two.read()).marks).toMatchObject([{ id: "lasting" }])
  })

  test("names come back as they were given", async () => {
    const [one, two] = open(2)
    const provider = `it's "odd" %s \\ ]] \n 模型`
    await one.publish([leaseOf({ provider, limits: [] })], [markOf({ id: provider, provider })])
    expect(await two.read()).toMatchObject({ others: [{ provider, limits: [] }], marks: [{ id: provider, provider }] })
  })
}
