"use strict";
// The addon trusts its arguments, so they are all checked here.

const cluster = require("node:cluster");
const { isMainThread } = require("node:worker_threads");

const FOREVER_NS = 2n ** 63n - 1n;

/**
 * @param {unknown} value
 * @param {string} what
 * @returns {string}
 */
function text(value, what) {
  if (typeof value !== "string" || value.includes("\0")) {
    throw new TypeError(`${what} is a string without NUL`);
  }
  return value;
}

/**
 * @param {unknown} value
 * @returns {string | Uint8Array}
 */
function key(value) {
  if (typeof value === "string" || value instanceof Uint8Array) return value;
  if (Number.isSafeInteger(value) || typeof value === "bigint") return String(value);
  throw new TypeError("a key is a string, an integer or a Uint8Array");
}

/**
 * @param {{ cost?: number }} options
 * @returns {number} rounded up
 */
function cost(options) {
  if (typeof options !== "object") throw new TypeError("give a cost as { cost: 5 }");
  const { cost = 1 } = options;
  if (typeof cost !== "number") throw new TypeError("a cost is a number");
  if (!(cost >= 0 && cost <= Number.MAX_SAFE_INTEGER)) {
    throw new RangeError("a cost is from 0 to Number.MAX_SAFE_INTEGER");
  }
  return Math.ceil(cost);
}

/**
 * @param {unknown} milliseconds
 * @param {string} what
 * @returns {bigint}
 */
function nanoseconds(milliseconds, what) {
  if (typeof milliseconds !== "number") throw new TypeError(`${what} is a number of milliseconds`);
  if (!(milliseconds >= 0)) throw new RangeError(`${what} is 0 or more milliseconds`);
  return milliseconds < 9e12 ? BigInt(Math.ceil(milliseconds * 1e6)) : FOREVER_NS;
}

/**
 * @param {unknown} value
 * @param {string} what
 * @returns {bigint}
 */
function bigint(value, what) {
  if (typeof value !== "bigint") throw new TypeError(`${what} must come from a decision`);
  return value;
}

let hasWarned = false;

/** Call it for a store in memory. */
function warnInWorker() {
  if (hasWarned || (isMainThread && !(/** @type {any} */ (cluster).isWorker))) return;
  hasWarned = true;
  process.emitWarning(
    'Penstock counts in this worker\'s memory, so each worker allows the whole limit. Use the store "file:PATH" to share it.',
    { code: "PENSTOCK_NOT_SHARED" },
  );
}

module.exports = { bigint, cost, key, nanoseconds, text, warnInWorker };
