/** How long a refusal asks to wait, if it says: in its headers, or as Gemini does, in its body. */
export function retryAfterMs({ headers, text }: { headers?: Headers; text: string }, now: number = Date.now()) {
  const after = headers?.get("retry-after") ?? ""
  const stated = [
    Number.parseFloat(headers?.get("retry-after-ms") ?? ""),
    /^[\d.]+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - now,
    // A gateway may pass the body on inside a string of its own, with its quotes escaped.
    Number(text.match(/retryDelay[\\":\s]+([\d.]+)s/)?.[1]) * 1000,
  ].find(Number.isFinite)
  return stated === undefined ? undefined : Math.max(0, stated)
}
