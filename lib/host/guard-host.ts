// Gives a guard its host. A long-lived OpenCode is seldom restarted, so the guard is made anew when its config changes.
import { keep } from "../base/process.ts"
import { type ConfigOrigin, type Loaded, loadConfig } from "../config/layers.ts"
import type { CreateGuard, Host } from "../core/contract.ts"
import { type LoadedGuard, signed } from "../core/guards.ts"
import type { Pipeline } from "../core/pipeline.ts"

const inherited = (variable: string): string =>
  `${variable} was set when OpenCode's background service started, and applies to all its sessions until it restarts.`

export function startGuard(
  loaded: LoadedGuard,
  create: CreateGuard,
  pipeline: Pipeline,
  origin: ConfigOrigin,
  isService: boolean,
): void {
  const { name } = loaded
  const { guards, state } = pipeline
  const host: Host = {
    ...origin,
    state,
    isService,
    // 2.x keeps a session's agent and model by itself.
    runFlags: ({ agent, model }) =>
      origin.major === 1 ? ["--agent", agent, "-m", model.name] : isService ? [] : ["--standalone"],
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
    notify: (text, session) => guards.notify(name, text, session),
    notifyOnce: (text, session) => guards.notifyOnce(name, text, session),
    notifyUnknown(unknown, text, session) {
      guards.notifyOnce(name, text, session, pipeline.owned(session.root)?.noticesSent)
      origin.unknownNames = { ...origin.unknownNames, [unknown]: text }
      loaded.record?.()
    },
    tellModel: ({ id }, text) => void pipeline.owned(id)?.forModel.push(text),
    interrupt({ id }, reason) {
      const tracked = pipeline.owned(id)
      if (tracked) pipeline.interrupt(tracked, signed(loaded, reason))
    },
    changed: () => pipeline.changed(),
    models: async () => (await guards.connected?.client.models()) ?? [],
    keep: (key, make) => keep(`${pipeline.directory} ${name} ${key}`, make),
  }
  loaded.guard = create(host)
}
