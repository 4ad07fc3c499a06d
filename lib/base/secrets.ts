/** Hides whatever stands before the `@` of each URL in `text`, which may be JSON, and may lack its scheme. */
export const withoutPasswords = (text: string): string =>
  text.replace(/(:\/\/(?!\/)|"(?=[\w.-]*:(?!\/\/)))(?:[^"\\\n]|\\.)*@/g, "$1***@")
