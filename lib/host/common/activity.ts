// Keeps each root session's title, and whether it is running, for `guardrails status`.
import type { Pipeline } from "../../core/pipeline.ts"
import { forgetActivity, recordSession } from "../../store/diagnostics.ts"
import { sharedState } from "../../store/state.ts"

export function recordRunning(pipeline: Pipeline): void {
  pipeline.keep("running", () => {
    const running = new Set<string>()
    return pipeline.onChange((root) => {
      const isRunning = (pipeline.sessions.owned(root)?.life.phase ?? "idle") !== "idle"
      if (isRunning === running.has(root)) return
      if (isRunning) running.add(root)
      else running.delete(root)
      recordSession(sharedState(), root, { running: isRunning })
    })
  })
}

export function recordTitle({ id, parentID, title }: { id: string; parentID?: string; title?: string }): void {
  if (title && !parentID) recordSession(sharedState(), id, { title })
}

export function sessionDeleted(pipeline: Pipeline, id: string): void {
  pipeline.deleted(id)
  forgetActivity(sharedState(), id)
}
