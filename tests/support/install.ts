import { join } from "node:path"

/** Installs the locked packages of the product and of the tests. It takes milliseconds once they are there. */
export function install() {
  for (const cwd of [join(import.meta.dir, "..", ".."), join(import.meta.dir, "..")]) {
    const { success, stderr } = Bun.spawnSync([process.execPath, "install", "--frozen-lockfile"], { cwd })
    if (!success) throw new Error(`Installing the packages of ${cwd} failed:\n${stderr}`)
  }
}
