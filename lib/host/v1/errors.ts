// 1.x decides by an error's text whether to retry it.

export const WORD_JOINER = "\u2060"

/** The first character of each number or word that makes the host retry. */
const RETRIED =
  /4(?=29)|5(?=0[0234]|24)|r(?=ate[ _-](?:limit|increased)|eset before|esource.exhausted)|t(?=oo many requests|erminated|ry (?:again|your request)|imeout|imed? out)|o(?=verloaded)|s(?=ervice.unavailable|erver.error|ocket)|i(?=nternal.error)|p(?=rovider.returned)|f(?=etch failed|ailed to fetch)|n(?=etwork.error)|u(?=pstream connect)|c(?=onnection (?:error|refused|lost)|apacity)|g(?=etaddrinfo)|e(?=notfound|ai_again|conn|timedout)/gi

/**
 * An invisible character breaks up whatever the host would take for a passing error. A session's id is copied into a
 * shell, so there a pair of quotes does, which the shell drops.
 */
export const unretriable = (text: string): string =>
  text.replace(/\bses_\w+/g, (id) => id.replace(RETRIED, '$&""')).replace(RETRIED, `$&${WORD_JOINER}`)

export const retriable = (text: string): string => `${text} (stream timed out)`
