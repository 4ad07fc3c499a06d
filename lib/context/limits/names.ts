/** Each limit on a request, and what it counts. */
export const UNITS = {
  contextLimit: "tokens",
  maxBodyBytes: "bytes",
  maxImages: "images",
  maxImageBytes: "bytes in one image",
  maxImagePixels: "pixels on an image's side",
  maxPdfPages: "PDF pages",
}

export type LimitName = keyof typeof UNITS
/** Infinity where there is none. */
export type Limits = Record<LimitName, number>
