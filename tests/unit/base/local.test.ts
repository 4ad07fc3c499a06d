import { expect, test } from "bun:test"
import { isLocal } from "../../../lib/base/paths.ts"

const addresses = (list) => list.split(/\s+/).map((host) => `http://${host}/v1`)

test.each(
  addresses(`localhost:11434 LOCALHOST 127.0.0.1:8080 127.1 0.0.0.0 [::1]:1234 10.1.2.3 172.16.0.1 172.31.255.1
    192.168.1.20 100.64.0.1 100.127.9.9 [fd12:3456::1] ollama:11434 studio.local host.docker.internal gpu.tail1.ts.net`),
)("%s is local", (url) => expect(isLocal(url)).toBe(true))

test.each([
  ...addresses(`api.example.com localhost.example.com 10.0.0.1.example.com localhost@example.com example.com/a.local
    172.15.0.1 172.32.0.1 192.169.0.1 100.63.0.1 100.128.0.1 203.0.113.5 [2001:db8::1] [fd::1]`),
  "localhost:11434",
  "",
  undefined,
])("%s is not local", (url) => expect(isLocal(url)).toBe(false))
