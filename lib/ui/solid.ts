// The host's own Solid and OpenTUI. From an installed package, their plain names and JSX do not always resolve.
import type { Line } from "./layout.ts"
import type { Screen } from "./screen.ts"

interface Solid {
  createSignal<T>(value: T): [() => T, (value: T) => void]
  createMemo<T>(compute: () => T): () => T
  createEffect(effect: () => void): void
  createRoot<T>(create: (dispose: () => void) => T): T
  catchError<T>(run: () => T, onError: (error: unknown) => void): T | undefined
  untrack<T>(run: () => T): T
}

export interface Key {
  name: string
  ctrl: boolean
  preventDefault(): void
}

interface OpenTui {
  createElement(tag: string): unknown
  spread(element: unknown, props: object): void
  useKeyboard(listener: (key: Key) => void): void
  useTerminalDimensions(): () => { height: number }
}

const fromHost = (name: string) => import(`opentui:runtime-module:${encodeURIComponent(name)}`)

export const solid: Solid = await fromHost("solid-js")
export const openTui: OpenTui = await fromHost("@opentui/solid")

/** The element is drawn again when something changes that `children` has read. */
export function element(tag: string, props: object, children: () => unknown): unknown {
  const created = openTui.createElement(tag)
  openTui.spread(created, { ...props, children })
  return created
}

export const text = (screen: Screen, line: () => Line, props: object = {}): unknown =>
  element("text", props, () =>
    line().map(({ text, tone, bold }) => element("span", { style: { fg: screen.color(tone), bold } }, () => text)),
  )
