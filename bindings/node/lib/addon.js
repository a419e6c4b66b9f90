"use strict";
// The compiled addon, and the steps of whatever is pending in it.

const net = require("node:net");

/** @type {import("./addon-types").Addon} */
// @ts-expect-error: the build makes it.
const addon = require("../build/penstock.node");

// A pipe holds at least this much, so no token was lost if less was in it.
const PIPE_MIN_BYTES = 4096;
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** @type {Map<number, () => void>} */
const sleepers = new Map();
let lastToken = 0;

new net.Socket({ fd: addon.wakeups, readable: true, writable: false })
  .unref()
  .on("data", (data) => {
    const tokens = Buffer.from(data);
    if (tokens.length >= PIPE_MIN_BYTES) {
      for (const wake of [...sleepers.values()]) wake();
      return;
    }
    for (let at = 0; at < tokens.length; at += 4) sleepers.get(tokens.readUInt32LE(at))?.();
  });

/** @returns {number} what the addon names a waiter or a request by, when it wakes it */
function newToken() {
  do lastToken = (lastToken + 1) >>> 0;
  while (sleepers.has(lastToken));
  return lastToken;
}

/**
 * Calls `step` until it gives something other than the milliseconds to sleep.
 * @template Result
 * @param {number} token
 * @param {() => Result | number} step
 * @param {(result: Result) => void} succeed
 * @param {(error: unknown) => void} fail
 * @returns {() => void} which stops the steps
 */
function complete(token, step, succeed, fail) {
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  function stop() {
    clearTimeout(timer);
    sleepers.delete(token);
  }
  function advance() {
    stop();
    let result;
    try {
      result = step();
    } catch (error) {
      return fail(error);
    }
    if (typeof result !== "number") return succeed(result);
    sleepers.set(token, advance);
    timer = setTimeout(advance, result < 0 ? LONGEST_TIMEOUT_MS : result);
  }
  advance();
  return stop;
}

module.exports = { addon, complete, newToken };
