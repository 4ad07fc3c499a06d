/** 2.x's background service outlives its clients, and keeps the code that it started with. */
export const RESTART = 'Restart OpenCode, and on 2.x its background service: "opencode service restart".'
