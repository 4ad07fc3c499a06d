// A limit on a provider or model that does not exist guards nothing, and only the host knows which do.

import { closest, providerOf } from "../base/text.ts"
import type { Host, Session } from "./contract.ts"

/** Returns the check, which acts once. It has to wait for a request, since a host that is loading answers nothing. */
export function checkNames(host: Host, file: string, names: string[]): (session: Session) => Promise<void> {
  const unchecked = [...names]
  return async (session) => {
    for (const name of unchecked.splice(0)) {
      const models = await host.models()
      const providers = [...new Set(models.map(providerOf))]
      const known = name.includes("/") ? models : providers
      if (!models.length || known.includes(name)) continue
      const meant = closest(name, known)
      const hint = meant ? `Did you mean "${meant}"?` : `The providers are ${providers.join(", ")}.`
      host.notifyUnknown(
        name,
        `${file}: the entry for "${name}" does nothing, as OpenCode has no such name. ${hint}`,
        session,
      )
    }
  }
}
