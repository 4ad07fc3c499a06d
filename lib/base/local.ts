/** Loopback, the private ranges, and the shared range that VPNs such as Tailscale use. */
const PRIVATE_IPV4 = /^(0|10|127|192\.168|172\.(1[6-9]|2\d|3[01])|100\.(6[4-9]|[7-9]\d|1[01]\d|12[0-7]))(\.\d+)+$/
const PRIVATE_IPV6 = /^\[(::1?|f[cd]\w\w:.*)\]$/
/** A name with no dot, or with an ending that is kept for private networks. */
const PRIVATE_NAME = /^[\w-]+$|\.(localhost|local|lan|internal|home\.arpa|ts\.net)$/

/** Whether a URL points at this machine or its private network. It goes by the address alone and looks nothing up. */
export function isLocal(url: string | undefined): boolean {
  const host = URL.parse(url ?? "")?.hostname ?? ""
  return [PRIVATE_IPV4, PRIVATE_IPV6, PRIVATE_NAME].some((pattern) => pattern.test(host))
}
