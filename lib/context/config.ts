import type { InferOutput } from "valibot"
import { v } from "../base/valibot.ts"
import { flag, name, number, option, unset, whole } from "../config/fields.ts"
import type { ConfigSpec } from "../config/layers.ts"

/** The share of a limit that an oversized request is cut to. */
export const CUT_TO_RATIO = 0.75
/** These mean more when the user sets them, so the schema gives them no default. */
export const UNSET = { minString: 8000, keepString: 2500 }

const RATIO = "a number above 0, up to 1"
const ratio = v.pipe(v.number(RATIO), v.gtValue(0, RATIO), v.maxValue(1, RATIO))

const limits = v.object({
  contextLimit: unset(whole(1), "The window, in tokens."),
  maxBodyBytes: unset(whole(1), "The size of a whole request."),
  maxImages: unset(whole(0), "Images in one request."),
  maxImageBytes: unset(whole(1), "The size of one image, as base64."),
  maxImagePixels: unset(whole(1), "The longer side of one image."),
  maxPdfPages: unset(whole(0), "PDF pages in one request."),
  maxDocuments: unset(whole(0), "PDFs in one request."),
  maxDocumentBytes: unset(whole(1), "The size of one PDF, as base64."),
  maxRecordings: unset(whole(0), "Audio and video files in one request."),
})

const schema = v.object({
  enabled: option(flag, true, "Set to false to turn context-guard off."),
  targetRatio: unset(
    ratio,
    "Share of the window that no request may pass, which can keep compaction from starting. " +
      `Unset, only an oversized request is cut, to ${CUT_TO_RATIO}.`,
  ),
  contextLimit: option(whole(1), 1_000_000, "The window to assume when the model states none."),
  contextLimitOverride: unset(whole(1), "The window to use for every model."),
  minString: unset(whole(0), `Shorter strings are not cut. Unset, ${UNSET.minString} unless nothing else fits.`),
  keepString: unset(
    whole(0),
    `The fewest leading characters kept. Unset, ${UNSET.keepString} unless nothing else fits.`,
  ),
  charsPerToken: unset(number(0.01), "A flat estimate. Unset, it follows the content and the provider's counts."),
  limits: option(v.record(name("a provider or provider/model"), limits), {}, "Limits by provider or provider/model."),
  saveCuts: option(flag, true, "Keep what is cut in files that the model can read. A project cannot turn it on."),
  logFile: unset(name("a path"), "A JSON Lines file for diagnostics."),
  verbose: option(flag, false, "Diagnostics on stderr too."),
})

export type Config = InferOutput<typeof schema>

export const spec: ConfigSpec<Config> = {
  schema,
  file: "opencode-context-guard.jsonc",
  project: {
    logKey: "logFile",
    forbids: (key, value, user) =>
      key === "saveCuts" && value && !user.saveCuts ? "a project can turn it off, but not on" : undefined,
  },
}
