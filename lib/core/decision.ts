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

/** The refused request is admitted and sent again, as it was or with another `body`. The host never sees the error. */
export interface Resend {
  action: "resend"
  body?: string
}

/** The refused step is shaped, admitted and sent again in the same turn. The host never sees the error. */
export interface Reshape {
  action: "reshape"
}

/** The host gets this error in place of the provider's latest, such as the first of several. */
export interface Surface {
  action: "surface"
  status?: number
  text: string
}

/** A stream is ended early with an error that the host retries. */
export interface Retry {
  action: "retry"
  message: string
}

export type Remedy = Deny | Reshape | Resend | Surface

export const deny = (code: string, message: string): Deny => ({ action: "deny", code, message })
