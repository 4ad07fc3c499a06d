export const isWireOn = (): boolean => !/^(0|false|off|no)$/i.test(process.env.OPENCODE_GUARDRAILS_WIRE?.trim() ?? "")
