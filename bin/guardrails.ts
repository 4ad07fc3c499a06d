#!/usr/bin/env -S bun --no-env-file --config=/dev/null
import { main } from "../lib/cli/main.ts"

process.exitCode = await main(process.argv.slice(2))
