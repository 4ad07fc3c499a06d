// `bun run test:windows`. Arguments go to `bun test`.
import { rmSync } from "node:fs"
import { join } from "node:path"
import { debian, setUp, unmetNeeds } from "./setup.ts"

const needs = unmetNeeds()
if (needs.length) {
  console.error(`The Windows tests run under Wine, and need:\n${needs.map((need) => `- ${need}`).join("\n")}`)
  process.exit(1)
}
setUp()

// Every home is made in here, so every path has a space and an accent.
const users = join(debian, "wine", "drive_c", "Zoë Müller")
rmSync(users, { recursive: true, force: true })

// The mounts and all of Wine's processes end with the namespaces.
const START = `
  mount -t proc proc "$0/proc"
  mount --rbind /dev "$0/dev"
  mkdir -p "$0/wine"
  wine() { chroot "$0" env -i PATH=/usr/bin:/bin $WINE_VARIABLES "$@" </dev/null >"$0/wine.log" 2>&1; }
  wine wineserver --persistent && wine wineboot --init || { cat "$0/wine.log"; exit 1; }
  mkdir "$USERS"
  TMPDIR=$USERS "$@"`
const WINE_VARIABLES = "HOME=/root LANG=C.UTF-8 WINEPREFIX=/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree=;mshtml="
const namespaces = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
const tests = [process.execPath, "test", "--path-ignore-patterns=none", import.meta.dir, ...process.argv.slice(2)]
const child = Bun.spawn([...namespaces, "sh", "-ec", START, debian, ...tests], {
  env: { ...process.env, WINE_VARIABLES, USERS: users },
  stdio: ["ignore", "inherit", "inherit"],
})
process.exit(await child.exited)
