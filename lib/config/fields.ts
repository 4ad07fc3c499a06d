// Each schema's message completes "expected …", and its description is what editors show.
import type { GenericSchema } from "valibot"
import { v } from "../base/valibot.ts"

export const flag: GenericSchema<boolean> = v.boolean("true or false")

export const name = (expected: string): GenericSchema<string> => v.pipe(v.string(expected), v.nonEmpty(expected))

const MODEL_NAME = '"provider/model"'
export const modelName: GenericSchema<string> = v.pipe(v.string(MODEL_NAME), v.regex(/^[^/]+\/.+$/, MODEL_NAME))

export function number(min: number, max: number = Number.MAX_SAFE_INTEGER): GenericSchema<number> {
  const expected = max === Number.MAX_SAFE_INTEGER ? `a number, ${min} or more` : `a number from ${min} to ${max}`
  return v.pipe(v.number(expected), v.minValue(min, expected), v.maxValue(max, expected))
}

export function whole(min: number, expected: string = `a whole number, ${min} or more`): GenericSchema<number> {
  return v.pipe(v.number(expected), v.integer(expected), v.minValue(min, expected))
}

export const wholeOrNull = (min: number): GenericSchema<number | null> =>
  v.nullable(whole(min, `a whole number, ${min} or more, or null`))

export const oneOf = <const T extends string>(...choices: T[]): GenericSchema<T> =>
  v.picklist(choices, `one of ${choices.map((choice) => `"${choice}"`).join(", ")}`)

/** A key with a default. For an object, `{}` takes the defaults of its keys. */
export const option = <T>(schema: GenericSchema<unknown, T>, fallback: Partial<NoInfer<T>>, description: string) =>
  v.optional(v.pipe(schema, v.description(description)), fallback) as GenericSchema<unknown, T>

/** A key that may stay unset. */
export const unset = <T>(schema: GenericSchema<T>, description: string): GenericSchema<T | undefined> =>
  v.optional(v.pipe(schema, v.description(description)))
