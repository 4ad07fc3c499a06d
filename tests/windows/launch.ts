// Runs under Wine, which sets USERPROFILE itself and cannot hand a Linux pipe to a host. This does both from inside.
const path = process.argv[2]
const { command, cwd, env, stdin } = await Bun.file(path).json()
const child = Bun.spawn(command, {
  cwd,
  env: { ...process.env, ...env },
  stdio: [stdin ? Buffer.from(stdin) : "ignore", "pipe", "pipe"],
})
const [stdout, stderr, code] = await Promise.all([child.stdout.text(), child.stderr.text(), child.exited])
await Bun.write(`${path}.result`, JSON.stringify({ code, stdout, output: Bun.stripANSI(stdout + stderr) }))
