// Keeps the open session's snapshot, draws it, and offers a way on at a stop.
import { messageOf, printable } from "../base/text.ts"
import type { Snapshot, StopView } from "../core/snapshot.ts"
import { stopDialog } from "./dialog.ts"
import { type Choice, footer, sidebar } from "./layout.ts"
import type { Screen } from "./screen.ts"
import { element, solid, text } from "./solid.ts"

const GO_ON = "Go on from where you were stopped."

export interface App {
  /** Asks the server again. */
  refresh(): void
  footer(): unknown
  sidebar(): unknown
  dispose(): void
}

/** A fault that reached the host would replace its whole screen with an error. */
const contained = <T>(run: () => T, onFault?: () => void): T | undefined =>
  solid.catchError(run, (error) => {
    console.error(error)
    if (onFault) setTimeout(onFault)
  })

export function startApp(screen: Screen): App {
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

    contained(() => {
      const open = solid.createMemo(session)
      const working = solid.createMemo(() => screen.isWorking(open() ?? ""))
      solid.createEffect(() => {
        open()
        working()
        solid.untrack(refresh)
      })
      offerAtStops(screen, open, () => (working() ? undefined : snapshot().budget?.stop))
    })

    return {
      refresh,
      dispose,
      footer: () => contained(() => text(screen, () => footer(snapshot()), { flexShrink: 0, wrapMode: "none" })),
      sidebar: () =>
        contained(() => element("box", {}, () => sidebar(snapshot()).map((line) => text(screen, () => line)))),
    }
  })
}

/** Opens the dialog each time that the open session comes to rest at a stop, and closes it if the stop is lifted. */
function offerAtStops(screen: Screen, session: () => string | undefined, stop: () => StopView | undefined): void {
  const current = solid.createMemo(() => stop() && `${session()} ${stop()?.id}`)
  let offered: string | undefined
  let isOpen = false

  solid.createEffect(() => {
    if (current() === offered) return
    offered = undefined
    if (isOpen) solid.untrack(screen.closeDialog)
    if (!current() || screen.hasDialog()) return
    offered = current()
    solid.untrack(() => show(session() as string, stop() as StopView))
  })

  function show(sessionID: string, stop: StopView): void {
    const choose = (choice: Choice): void => {
      screen.closeDialog()
      goOn(screen, sessionID, choice).catch((error) => screen.showError(printable(`Cannot go on: ${messageOf(error)}`)))
    }
    isOpen = true
    screen.showDialog(
      // An empty dialog would still take every key.
      () => solid.untrack(() => contained(() => stopDialog(screen, stop, choose), screen.closeDialog)),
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
