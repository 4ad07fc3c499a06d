// Gives a guard its host. A long-lived OpenCode is seldom restarted, so the guard is made anew when its config changes.
import { type ConfigOrigin, type Loaded, loadConfig } from "../../config/layers.ts"
import type { CreateGuard, Host } from "../../core/contract.ts"
import { signed } from "../../core/guards.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { LoadedGuard } from "../../core/roster.ts"
import type { State } from "../../store/state.ts"

interface Surroundings {
  pipeline: Pipeline
  origin: ConfigOrigin
  state: State
  major: Host["major"]
  isService: boolean
  /** Stores the origin for `doctor`. */
  record(): void
}

const inherited = (variable: string): string =>
  `${variable} was set when OpenCode's background service started, and applies to all its sessions until it restarts.`

export function startGuard(loaded: LoadedGuard, create: CreateGuard, surroundings: Surroundings): void {
  const { name } = loaded
  const { pipeline, origin, state, major, isService, record } = surroundings
  const { notices, sessions } = pipeline
  const host: Host = {
    ...origin,
    state,
    major,
    isService,
    // 2.x keeps a session's agent and model by itself.
    runFlags: ({ agent, model }) =>
      major === 1 ? ["--agent", agent, "-m", model.name] : isService ? [] : ["--standalone"],
    configure(spec) {
      const read = loadConfig(spec, origin)
      const last = host.keep("last good config", (): { good?: Loaded<unknown> } => ({}))
      if (!read.mistakes.length) last.good = read
      const isLastGood = Boolean(read.mistakes.length && last.good)
      // A mistake that refuses the prompt is told by the refusal.
      const problems = read.problems.filter((text) => !spec.harmless || !read.mistakes.includes(text))
      if (isLastGood && !spec.harmless) problems.push("Its last good config applies until that is mended.")
      loaded.notices = [...problems, ...read.advice, ...(isService ? read.variables.map(inherited) : [])]
      loaded.refresh = () => {
        if (!Bun.deepEquals(loadConfig(spec, origin), read)) loaded.guard = create(host)
      }
      return isLastGood ? { ...(last.good as typeof read), mistakes: read.mistakes, isLastGood } : read
    },
    refresh: () => loaded.refresh?.(),
    notify: (text, session) => notices.send(name, text, session),
    notifyOnce: (text, session) => notices.sendOnce(name, text, session),
    notifyUnknown(unknown, text, session) {
      notices.sendOnce(name, text, session, sessions.owned(session.root)?.noticesSent)
      origin.unknownNames = { ...origin.unknownNames, [unknown]: text }
      record()
    },
    tellModel: ({ id }, text) => void sessions.owned(id)?.forModel.push(text),
    interrupt({ id }, reason) {
      const tracked = sessions.owned(id)
      if (tracked) pipeline.interrupt(tracked, signed(loaded, reason))
    },
    changed: ({ root }) => pipeline.changed(root),
    models: async () => (await pipeline.roster.client?.models()) ?? [],
    keep: (key, make) => pipeline.keep(`${name} ${key}`, make),
  }
  loaded.guard = create(host)
}
