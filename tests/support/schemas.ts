// Generates schemas/*.json from the valibot schemas: `bun run schemas`.
import { join } from "node:path"
import { toJsonSchema } from "@valibot/to-json-schema"
import { PLUGINS, SPECS } from "../../lib/options.ts"

export const schemaPath = (plugin) => join(import.meta.dir, "..", "..", "schemas", `${plugin}.json`)

export function schemaText(plugin) {
  const { schema, file } = SPECS[plugin]
  // The loader finds unknown keys by a walk of its own, so the valibot objects are not strict.
  const overrideSchema = ({ valibotSchema, jsonSchema }) =>
    valibotSchema.type === "object" ? { ...jsonSchema, additionalProperties: false } : undefined
  const { $schema, properties, ...rest } = toJsonSchema(schema, { overrideSchema })
  const editable = {
    $schema,
    title: file,
    allowComments: true,
    allowTrailingCommas: true,
    ...rest,
    properties: { $schema: { type: "string", description: "Where editors find this schema." }, ...properties },
  }
  return `${JSON.stringify(editable, null, 2)}\n`
}

if (import.meta.main) for (const plugin of PLUGINS) await Bun.write(schemaPath(plugin), schemaText(plugin))
