import { resolve } from "node:path"
import { isRecord, ownValue } from "../base/records.ts"
import type { Call, Session } from "./contract.ts"

const EFFECTS: Record<string, Call["effect"]> = {
  edit: "edit",
  multiedit: "edit",
  write: "edit",
  patch: "edit",
  apply_patch: "edit",
  read: "read",
  bash: "command",
  shell: "command",
  task: "delegate",
  subagent: "delegate",
  compress: "compress",
}

export const effectOf = (tool: string): Call["effect"] => ownValue(EFFECTS, tool) ?? "other"

/** 1.x's name for each tool that 2.x renamed. */
const FORMER_NAMES: Record<string, string> = { shell: "bash", subagent: "task", patch: "apply_patch" }

/** The tools that edit, run commands or delegate, on either host. */
export const WORKING_TOOLS: string[] = Object.keys(EFFECTS).filter((tool) =>
  ["edit", "command", "delegate"].includes(effectOf(tool)),
)

/** The hosts' own tools that change nothing in the project or beyond it. */
const LOOKING = /^(read|grep|glob|list|lsp|skill|compress|invalid|todo(read|write)|web(fetch|search)|codesearch)$/

/** An unknown tool, such as an MCP server's, may well. */
export const mayDoWork = (tool: string): boolean => !LOOKING.test(tool)

/** So that one config serves both hosts. */
export const isSameTool = (a: string, b: string): boolean => formerName(a.toLowerCase()) === formerName(b.toLowerCase())
const formerName = (tool: string): string => ownValue(FORMER_NAMES, tool) ?? tool

export const firstString = (...values: unknown[]): string | undefined =>
  values.find((value): value is string => typeof value === "string" && value !== "")

export const pathIn = (input: Record<string, unknown>): string | undefined => firstString(input.filePath, input.path)

function filesEdited(input: Call["args"]): string[] {
  const patched = firstString(input.patchText)?.match(/(?<=^\*\*\* (?:(?:Add|Update|Delete) File|Move to): ).+/gm)
  return patched?.map((file) => file.trim()) ?? [pathIn(input) ?? []].flat()
}

export function callOf(
  session: Session,
  id: string,
  tool: string,
  input: unknown,
  directory: string,
): Omit<Call, "signal"> {
  const effect = effectOf(tool)
  const args = isRecord(input) ? { ...input } : {}
  if (effect === "command") args.description = undefined
  const path = effect === "read" ? pathIn(args) : undefined
  const reads = path ? { file: resolve(directory, path), range: [args.offset, args.limit] } : undefined
  const writes = effect === "edit" ? filesEdited(args).map((file) => resolve(directory, file)) : undefined
  return { id, session, tool, args, effect, reads, writes }
}

export const agentIn = (input: Call["args"]): string =>
  firstString(input.subagent_type, input.agent, input.subagent, input.agentName) ?? ""

export const modelIn = (input: Call["args"]): string | undefined =>
  [input.model, input.subagent_model].map((value) => firstString(value)?.match(/^[^/]+\/[^#]+/)?.[0]).find(Boolean)
