// The real OpenCode binaries, and what differs between them for a scripted model.
import { dirname, join } from "node:path"

const modules = join(import.meta.dir, "..", "node_modules")
const platform = `${process.platform}-${process.arch}`

function binary(wrapper, build) {
  const manifest = Bun.resolveSync(`${build}-${platform}/package.json`, join(modules, wrapper))
  return join(dirname(manifest), "bin", "opencode")
}

const one = (version, wrapper) => ({
  major: 1,
  version,
  binary: binary(wrapper, "opencode"),
  flags: [],
  shell: (command) => ["bash", { command, description: "Run it" }],
  write: (filePath, content) => ["write", { filePath, content }],
  read: (filePath, range = {}) => ["read", { filePath, ...range }],
  delegate: (prompt, { agent = "worker", resume, ...rest } = {}) => [
    "task",
    { subagent_type: agent, description: "A job", prompt, task_id: resume, ...rest },
  ],
})

const two = (version, wrapper) => ({
  major: 2,
  version,
  binary: binary(wrapper, "@opencode/cli"),
  flags: ["--standalone"],
  shell: (command) => ["shell", { command }],
  write: (path, content) => ["write", { path, content }],
  read: (path, range = {}) => ["read", { path, ...range }],
  delegate: (prompt, { agent = "worker", resume, ...rest } = {}) => [
    "subagent",
    { agent, description: "A job", prompt, sessionID: resume, ...rest },
  ],
})

export const hosts = [one("1.19.5", "opencode-ai"), two("2.2.5", "@opencode/cli")]
export const oldestHosts = [one("1.18.33", "opencode-oldest-1"), two("2.1.2", "opencode-oldest-2")]
