// The dialog at a stop. The hosts' own lists have no room for a report.
import type { StopView } from "../core/snapshot.ts"
import { type Choice, choiceLine, choicesAt, reportLine, stopKeys, stopTitle } from "./layout.ts"
import type { Screen } from "./screen.ts"
import { element, openTui, solid, text } from "./solid.ts"

/** The hosts start a dialog a quarter of the way down, and all but the report takes this many rows. */
const OTHER_ROWS = 9

export function stopDialog(screen: Screen, stop: StopView, choose: (choice: Choice) => void): unknown {
  const choices = choicesAt(stop)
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
    text(screen, () => choiceLine(choice, index === selected()), { onMouseUp: () => choose(choice) }),
  )
  const parts = [
    element("box", { flexDirection: "row", justifyContent: "space-between" }, () => [
      text(screen, () => stopTitle),
      text(screen, () => stopKeys),
    ]),
    text(screen, () => reportLine(stop), { maxHeight }),
    element("box", {}, () => rows),
  ]
  return element("box", { paddingLeft: 2, paddingRight: 2, paddingBottom: 1, gap: 1 }, () => parts)
}
