// The terminal UI for both hosts. It keeps the open session's snapshot, draws it, and offers a way on at a stop.
import { messageOf, printable } from "../base/text.ts"
import type { Snapshot, StopView } from "../core/snapshot.ts"
import type { Choice, Line, Tone } from "./layout.ts"
import * as layout from "./layout.ts"

/** The command that turns the UI off and on. */
export const TOGGLE = { id: "guardrails.toggle", slash: "guardrails", title: "Hide or show the guardrails UI" }

/** All that the UI needs of its host. A method that reads is reactive: Solid runs its caller again when it changes. */
export interface Screen {
  renderer: Record<"on" | "off", (event: "focus", listener: () => void) => unknown>
  /** The root of the session that is open. */
  session(): string | undefined
  isWorking(sessionID: string): boolean
  isHidden(): boolean
  hasDialog(): boolean
  colors(): Record<Tone, unknown>
  showDialog(render: () => unknown, onClose: () => void): void
  closeDialog(): void
  /** It takes the place of the one on the screen. `duration` is in milliseconds. */
  toast(toast: { message: string; variant?: "error"; duration?: number }): void
  /** Rejects if the server has no guards. */
  snapshot(sessionID: string): Promise<Snapshot>
  /** Runs `/budget`. */
  budget(sessionID: string, args: string): Promise<unknown>
  /** Sends a prompt with the session's own agent and model. */
  prompt(sessionID: string, text: string): Promise<unknown>
}

interface Solid {
  createSignal<T>(value: T): [() => T, (value: T) => void]
  createMemo<T>(compute: () => T): () => T
  createEffect(effect: () => void): void
  createRoot<T>(create: (dispose: () => void) => T): T
  catchError<T>(run: () => T, onError: (error: unknown) => void): T | undefined
  onCleanup(cleanUp: () => void): void
  untrack<T>(run: () => T): T
}

interface OpenTui {
  createElement(tag: string): unknown
  spread(element: unknown, props: object): void
  useKeyboard(listener: (key: { name: string; ctrl: boolean; preventDefault(): void }) => void): void
  useTerminalDimensions(): () => { width: number; height: number }
}

// These are the host's own copies. From an installed package, their plain names and JSX do not always resolve.
const fromHost = (name: string) => import(`opentui:runtime-module:${encodeURIComponent(name)}`)
const solid: Solid = await fromHost("solid-js")
const openTui: OpenTui = await fromHost("@opentui/solid")

/** The element is drawn again when something changes that `children` has read. */
function element(tag: string, props: object, children: () => unknown): unknown {
  const created = openTui.createElement(tag)
  openTui.spread(created, { ...props, children })
  return created
}

const text = (screen: Screen, line: () => Line, props: object = {}): unknown =>
  element("text", props, () =>
    line().map(({ text, tone, bold }) => element("span", { style: { fg: screen.colors()[tone], bold } }, () => text)),
  )

const GO_ON = "Go on from where you were stopped."

/** A fault that reached the host would replace its whole screen with an error. */
const safely = <T>(run: () => T, onFault?: () => void): T | undefined =>
  solid.catchError(run, (error) => {
    console.error(error)
    if (onFault) setTimeout(onFault)
  })

/** Returns the parts to draw, and `refresh`, which asks the server again. */
export function startApp(screen: Screen): Record<"refresh" | "dispose" | "footer" | "sidebar", () => unknown> {
  return solid.createRoot((dispose) => {
    const [answer, setAnswer] = solid.createSignal({ order: 0, sessionID: "", snapshot: {} as Snapshot })
    const session = (): string | undefined => (screen.isHidden() ? undefined : screen.session())
    const snapshot = (): Snapshot => (answer().sessionID === session() ? answer().snapshot : {})
    let asked = 0

    async function refresh(): Promise<void> {
      const order = ++asked
      const sessionID = session()
      if (!sessionID) return
      // Without an answer, showing nothing is better than showing old figures.
      const snapshot = await screen.snapshot(sessionID).catch(() => ({}))
      if (order > answer().order) setAnswer({ order, sessionID, snapshot })
    }

    safely(() => {
      const open = solid.createMemo(session)
      const working = solid.createMemo(() => screen.isWorking(open() ?? ""))
      solid.createEffect(() => {
        open()
        working()
        solid.untrack(refresh)
      })
      offerAtStops(screen, open, () => (working() ? undefined : snapshot().budget?.stop))
    })

    // Another terminal may have spent or granted meanwhile.
    screen.renderer.on("focus", refresh)
    solid.onCleanup(() => screen.renderer.off("focus", refresh))

    return {
      refresh,
      dispose,
      footer: () =>
        safely(() => {
          const size = openTui.useTerminalDimensions()
          return text(screen, () => layout.footer(snapshot(), size().width), { flexShrink: 0, wrapMode: "none" })
        }),
      sidebar: () =>
        safely(() => element("box", {}, () => layout.sidebar(snapshot()).map((line) => text(screen, () => line)))),
    }
  })
}

/** Opens the dialog each time that the open session comes to rest at a stop, and closes it if the stop is lifted. */
function offerAtStops(screen: Screen, session: () => string | undefined, stop: () => StopView | undefined): void {
  const current = solid.createMemo(() => stop() && `${session()} ${stop()?.id}`)
  let offered: string | undefined
  let lastPrompt: number | undefined
  let isOpen = false

  solid.createEffect(() => {
    // A prompt can be refused so fast that the session is never seen to work.
    const isRefusedAgain = stop()?.prompt !== lastPrompt && !isOpen
    lastPrompt = stop()?.prompt
    if (current() === offered && !isRefusedAgain) return
    offered = undefined
    if (isOpen) solid.untrack(screen.closeDialog)
    if (!current() || screen.hasDialog()) return
    offered = current()
    solid.untrack(() => show(session() as string, stop() as StopView))
  })

  function show(sessionID: string, stop: StopView): void {
    const choose = (choice: Choice): void => {
      screen.closeDialog()
      goOn(screen, sessionID, choice).catch((error) =>
        screen.toast({ variant: "error", message: printable(`Cannot go on: ${messageOf(error)}`) }),
      )
    }
    // The host's toast repeats the stop and covers the transcript. Only another toast can take it away.
    screen.toast({ message: "", duration: 1 })
    isOpen = true
    screen.showDialog(
      // An empty dialog would still take every key.
      () => solid.untrack(() => safely(() => stopDialog(screen, stop, choose), screen.closeDialog)),
      () => (isOpen = false),
    )
  }
}

async function goOn(screen: Screen, sessionID: string, { commands }: Choice): Promise<void> {
  if (!commands) return
  // The stop may have been lifted from elsewhere, and a second grant would be one too many.
  const isStopped = async () => (await screen.snapshot(sessionID)).budget?.stop !== undefined
  if (await isStopped()) for (const args of commands) await screen.budget(sessionID, args)
  await screen.prompt(sessionID, GO_ON)
}

/** The hosts start a dialog a quarter of the way down, and all but the report takes this many rows. */
const OTHER_ROWS = 9

/** The hosts' own dialogs with a list have no room for a report. */
function stopDialog(screen: Screen, stop: StopView, choose: (choice: Choice) => void): unknown {
  const choices = layout.choicesAt(stop)
  const [selected, select] = solid.createSignal(0)
  const maxHeight = Math.floor(openTui.useTerminalDimensions()().height * 0.75) - OTHER_ROWS

  openTui.useKeyboard((key) => {
    const step = { up: -1, down: 1 }[key.name]
    if (step) select((selected() + step + choices.length) % choices.length)
    // Somebody who was typing a prompt when this opened must not grant money with their Enter.
    if (key.name.length === 1 && !key.ctrl) select(choices.length - 1)
    if (key.name !== "return") return
    key.preventDefault()
    choose(choices[selected()] as Choice)
  })

  const rows = choices.map((choice, index) =>
    text(screen, () => layout.choiceLine(choice, index === selected()), { onMouseUp: () => choose(choice) }),
  )
  const { heading, report } = layout.stopText(stop)
  const top = heading.map((line) => text(screen, () => line))
  const parts = [
    element("box", { flexDirection: "row", justifyContent: "space-between" }, () => top),
    text(screen, () => report, { maxHeight }),
    element("box", {}, () => rows),
  ]
  return element("box", { paddingLeft: 2, paddingRight: 2, paddingBottom: 1, gap: 1 }, () => parts)
}
