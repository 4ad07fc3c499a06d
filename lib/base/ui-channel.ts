// How the terminal UI, which may run on another machine, talks to the guards. Nothing that passes here is stored.

const object = { type: "object" } as const

/** The contract for 2.x's remote calls. */
export const RPC = {
  id: "guardrails",
  methods: { snapshot: { input: object, output: object } },
  events: { changed: { schema: object } },
} as const

export type Message<Snapshot> =
  | { kind: "changed" }
  | { kind: "ask"; id: string; sessionID: string }
  | { kind: "answer"; id: string; snapshot: Snapshot }

const PREFIX = "guardrails.message:"

/** 1.x has no remote calls, but passes this event to every UI and plugin. A UI ignores a command that it lacks. */
export const asEvent = <Snapshot>(message: Message<Snapshot>) => ({
  type: "tui.command.execute" as const,
  properties: { command: PREFIX + JSON.stringify(message) },
})

export function messageIn<Snapshot>(event: { type: string; properties?: unknown }): Message<Snapshot> | undefined {
  if (event.type !== "tui.command.execute") return undefined
  const { command } = event.properties as { command?: string }
  return command?.startsWith(PREFIX) ? JSON.parse(command.slice(PREFIX.length)) : undefined
}
