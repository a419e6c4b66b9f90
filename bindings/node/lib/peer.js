"use strict";
// A Request does not say where it came from. Each server has its own way to tell, and none of these
// is a header, which a client could choose.

const { AsyncLocalStorage } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");
const { peerOf } = require("./enforce");

/** To the engine, empty text is a Unix socket, and other text is one client that is not trusted. */
const UNKNOWN = "unknown";
const FIRST_REQUESTS_MS = 10_000;

/** @type {AsyncLocalStorage<string>} */
const peers = new AsyncLocalStorage();
/** @type {number | undefined} */
let subscribedMs;

/** Next.js gives a handler no connection, but node:http announces each request that it starts. */
function watchNodeServers() {
  if (subscribedMs !== undefined) return;
  subscribedMs = performance.now();
  subscribe("http.server.request.start", (/** @type {any} */ { socket }) =>
    peers.enterWith(peerOf(socket)),
  );
}

/** Next.js may load a route during a request, which has then been announced already. */
function mayHaveStartedEarlier() {
  return (
    subscribedMs !== undefined &&
    performance.now() - subscribedMs < FIRST_REQUESTS_MS &&
    process.getActiveResourcesInfo?.().includes("TCPServerWrap")
  );
}

/**
 * @param {Request} request
 * @param {any} context what the server passes with it
 * @returns {string | undefined}
 */
function findPeer(request, context) {
  const server = context?.server ?? context;
  if (typeof server?.requestIP === "function") {
    return (
      server.requestIP(request)?.address ?? (typeof server.address === "string" ? "" : UNKNOWN)
    );
  }
  if (context?.remoteAddr) {
    const { transport, hostname } = context.remoteAddr;
    return transport === "unix" ? "" : (hostname ?? UNKNOWN);
  }
  if (server?.incoming?.socket) return peerOf(server.incoming.socket);
  return peers.getStore() ?? (mayHaveStartedEarlier() ? UNKNOWN : undefined);
}

module.exports = { UNKNOWN, findPeer, watchNodeServers };
