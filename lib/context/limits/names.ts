/** Each limit on a request, and what it counts. */
export const UNITS = {
  contextLimit: "tokens",
  maxBodyBytes: "bytes",
  maxImages: "images",
  maxImageBytes: "bytes in one image",
  maxImagePixels: "pixels on an image's side",
  maxPdfPages: "PDF pages",
  maxDocuments: "PDFs",
  maxDocumentBytes: "bytes in one PDF",
  maxRecordings: "audio or video files",
}

export type LimitName = keyof typeof UNITS
/** Infinity where there is none. */
export type Limits = Record<LimitName, number>

export const LIMIT_NAMES = Object.keys(UNITS) as LimitName[]

/** The limit on the number of attachments of this type. */
export function countLimitOf(mime: string): LimitName {
  if (mime.startsWith("image")) return "maxImages"
  return mime.endsWith("pdf") ? "maxDocuments" : "maxRecordings"
}
