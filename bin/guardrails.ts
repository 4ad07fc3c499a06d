#!/usr/bin/env bun
import { main } from "../lib/cli/main.ts"

process.exitCode = await main(process.argv.slice(2))
