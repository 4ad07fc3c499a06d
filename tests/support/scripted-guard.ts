// A guard that does on the wire what a request's text tells it to, and logs what it sees. A test home loads it.
import { appendFileSync } from "node:fs"

const HOLD_MS = 400

export const scriptedGuard = (log) => (host) => {
  const note = (request, fact) =>
    appendFileSync(log, `${JSON.stringify({ session: request.session.id, kind: request.kind, ...fact })}\n`)
  const orders = new Map()
  const stop = { action: "deny", code: "test", message: "Stopped by the test, after a rate limit of 500." }

  return {
    interrupts: true,
    async admit(request) {
      note(request, { admit: true, retry: request.retry })
      request.signal.addEventListener("abort", () => note(request, { over: true }))
      const order = orders.get(request.session.id)
      if (order === "hold") {
        await Bun.sleep(HOLD_MS)
        note(request, { released: Date.now() })
      }
      if (order === "ended") return stop
      if (order !== "last") return undefined
      orders.set(request.session.id, "ended")
      return { action: "last-step" }
    },
    shape({ session, entries, kind }) {
      const { appendTo } = entries.at(-1)
      if (orders.get(session.id) === "reshaped") appendTo.suffix = "RESHAPED"
      if (appendTo?.text.includes("HOLD")) orders.set(session.id, "hold")
      if (kind === "step" && appendTo?.text.includes("LAST") && !orders.has(session.id)) orders.set(session.id, "last")
    },
    watch(flight) {
      const { request, format } = flight
      const seen = { text: "", reasoning: "", call: "" }
      return {
        responded: (status, headers) => note(request, { status, header: headers.get("x-test") }),
        content({ kind, text }) {
          seen[kind] += text
          if (text.includes("STOP")) flight.end(stop)
          if (text.includes("AGAIN")) flight.end({ action: "retry", message: "Ended by the test" })
        },
        ended: (ending) => note(request, { format, ...ending, ...seen }),
      }
    },
    assess(request, { status, text }) {
      note(request, { refusal: text, refusalStatus: status })
      if (text.includes("deny")) return { clockMs: 0 }
      if (text.includes("advise")) return { advice: "Some advice" }
      return text.includes("smaller") ? { smaller: "named" } : undefined
    },
    failed({ session, kind }, { body }, { action }) {
      if (action === "stop") return stop
      if (action !== "smaller") return undefined
      orders.set(session.id, "reshaped")
      return kind === "step" ? undefined : { body: body.replaceAll("FIRST", "SECOND") }
    },
    requestEnded: (request, usage) => note(request, { reported: usage }),
    prompted: (session) => note({ session }, { prompted: true }),
    shellVariables: ({ id }) => ({ GUARD_SESSION: id }),
    toolStarting({ session, args }) {
      if (args.command?.includes("TELL")) host.tellModel(session, "A word for the model")
      if (JSON.stringify(args).includes("WARN")) host.notify("A word for the user", session)
      if (args.command?.includes("sleep")) setTimeout(() => host.interrupt(session, stop), 500)
    },
    toolEnded: ({ session }, { failed }) => note({ session }, { toolFailed: failed }),
  }
}
