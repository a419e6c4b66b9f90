"use strict";

/** Serves on loopback with the runtime's own server. */
function serve(port, fetch) {
  const { Bun, Deno } = globalThis;
  const options = { hostname: "127.0.0.1", port };
  if (Bun) Bun.serve({ ...options, fetch, reusePort: true, development: false, idleTimeout: 60 });
  else if (Deno) Deno.serve(options, fetch);
  else require("@hono/node-server").serve({ ...options, fetch });
}

module.exports = { serve };
