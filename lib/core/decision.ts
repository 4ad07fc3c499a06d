// What a guard can decide. A policy returns one of these records, and the pipeline acts on it. Nothing means allow.

/** The request is not sent, or the call does not run. The user or the model reads `message`. */
export interface Deny {
  action: "deny"
  /** A short name for the rule, such as "hard-limit". */
  code: string
  message: string
  /** The same call may pass later, so trying it again is no loop. */
  temporary?: boolean
}

/** The step is sent. Even if the model then stops, one more request is put to the guards, so that one can deny it. */
export interface LastStep {
  action: "last-step"
}

/** The failed request is sent again in the same turn. A step is shaped anew, and a summary may get another `body`. */
export interface Again {
  action: "again"
  body?: string
}

/** The host gets this error in place of the provider's latest, as the first of several. */
export interface Surface {
  action: "surface"
  status: number
  text: string
}

/** A stream is ended early with an error that the host retries. */
export interface Retry {
  action: "retry"
  message: string
}

/** What an adapter does in place of passing the answer on as it came. */
export type Remedy = Again | Deny | Retry | Surface

export const deny = (code: string, message: string): Deny => ({ action: "deny", code, message })
