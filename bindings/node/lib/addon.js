"use strict";
// The compiled addon, and the steps of whatever is pending in it.

const { closeSync, openSync, readSync } = require("node:fs");
const { join } = require("node:path");

const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** The runtime's executable names its loader near its start. */
function usesMusl() {
  const start = Buffer.alloc(4096);
  try {
    const file = openSync(process.execPath, "r");
    readSync(file, start);
    closeSync(file);
  } catch {
    return false; // Deno may forbid the read, and it runs on glibc.
  }
  return start.includes("/ld-musl-");
}

/** @returns {import("./addon-types").Addon} one that was built here, or else a prebuilt one */
function loadAddon() {
  if (process.platform !== "linux") {
    throw new Error(
      `Penstock limits only on Linux, and this is ${process.platform}. Run the app in a Linux container, or set PENSTOCK_ENABLED=0.`,
    );
  }
  const system = `linux-${process.arch}-${usesMusl() ? "musl" : "glibc"}`;
  let cause;
  for (const folder of ["build", `prebuilds/${system}`]) {
    try {
      return require(`../${folder}/penstock.node`);
    } catch (error) {
      if (/** @type {{code?: string}} */ (error).code !== "MODULE_NOT_FOUND") cause ??= error;
    }
  }
  const command = `node ${join(__dirname, "../install.js")}`;
  const message = `Penstock has no addon that loads on this system (${system}). To build one, run: ${command}`;
  throw new Error(message, { cause });
}

const addon = loadAddon();

function listenForWakeups() {
  /** @type {Map<number, () => void>} */
  const sleepers = new Map();
  // Tools that list what keeps a process alive ask the resource.
  addon.listenForWakeups((token) => sleepers.get(token)?.(), { hasRef: () => false });
  return { sleepers, lastToken: 0 };
}

// Jest runs this module again for each test file, but loads the addon only once.
const wakeups = (addon.wakeups ??= listenForWakeups());
const { sleepers } = wakeups;

/** @returns {number} what the addon names a waiter or a request by, when it wakes it */
function newToken() {
  do wakeups.lastToken = (wakeups.lastToken + 1) >>> 0;
  while (sleepers.has(wakeups.lastToken));
  return wakeups.lastToken;
}

/**
 * Calls `step` until it gives something other than the milliseconds to sleep. Every callback
 * runs in the async context of this call.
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
  let isStopped = false;
  function forgetSleep() {
    clearTimeout(timer);
    sleepers.delete(token);
  }
  /**
   * @param {number} milliseconds negative for no limit
   * @returns {Promise<void>}
   */
  function sleep(milliseconds) {
    return new Promise((wake) => {
      sleepers.set(token, wake);
      timer = setTimeout(wake, milliseconds < 0 ? LONGEST_TIMEOUT_MS : milliseconds);
    });
  }
  function advance() {
    if (isStopped) return;
    forgetSleep();
    let result;
    try {
      result = step();
    } catch (error) {
      return fail(error);
    }
    if (typeof result !== "number") return succeed(result);
    sleep(result).then(advance);
  }
  advance();
  return function stop() {
    isStopped = true;
    forgetSleep();
  };
}

module.exports = { addon, complete, newToken };
