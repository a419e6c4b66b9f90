"use strict";
// Decisions on groups of checks, in the form that the addon takes.

const { addon, complete, newToken } = require("./native");
const checked = require("./arguments");

/** @import { Checks } from "./addon-types" */
/** @import * as api from "./index" */

// As in penstock.h, but for WAIT.
const Operation = Object.freeze({
  WAIT: -1,
  TAKE: 0,
  PEEK: 1,
  CHARGE: 2,
  REFUND: 3,
  REFUND_TAKE: 4,
  BAN: 5,
  RESET: 6,
  RELEASE: 7,
  RENEW: 8,
  UNBAN: 9,
});
const Flag = Object.freeze({ BANNED: 1, FOUND: 4, DEGRADED: 8 });

const RESULT_WORDS = 8;
/** @type {Float64Array} */
let numbers;
/** @type {BigUint64Array} */
let bigints;

/** @implements {api.Decision} */
class Decision {
  /** @param {number} index of one of the results that the addon has just written */
  constructor(index) {
    numbers ??= new Float64Array(addon.results);
    bigints ??= new BigUint64Array(addon.results);
    const at = index * RESULT_WORDS;
    const flags = numbers[at + 1];
    this.allowed = numbers[at] === 1;
    this.remaining = numbers[at + 2];
    this.retryAfterMs = Math.ceil(numbers[at + 3]);
    this.resetAfterMs = Math.ceil(numbers[at + 4]);
    this.banned = (flags & Flag.BANNED) !== 0;
    this.bannedForMs = Math.ceil(numbers[at + 5]);
    this.found = (flags & Flag.FOUND) !== 0;
    this.degraded = (flags & Flag.DEGRADED) !== 0;
    this.lease = bigints[at + 6];
    this.timeNs = bigints[at + 7];
  }

  /** JSON has no BigInt, and a number would lose digits. */
  toJSON() {
    return { ...this, lease: String(this.lease), timeNs: String(this.timeNs) };
  }
}

/**
 * @param {number} operation
 * @param {Checks} checks
 * @param {bigint} amount a take's time, a ban's length, a lease, or a wait's timeout
 * @param {AbortSignal} [signal]
 * @returns {Promise<api.Decision>}
 */
function decide(operation, checks, amount, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    const token = newToken();
    /** @type {ReturnType<typeof addon.startWaiter> | undefined} */
    let waiter;
    const stop = complete(token, step, succeed, fail);

    function step() {
      waiter ??= addon.startWaiter(operation, checks, amount, token);
      return addon.stepWaiter(waiter);
    }
    function end() {
      if (waiter) addon.endWaiter(waiter);
      signal?.removeEventListener("abort", abort);
    }
    function succeed() {
      /** @type {api.Decision} */
      const decision = new Decision(0);
      const length = checks.length / 3;
      if (length > 1) decision.each = Array.from({ length }, (_, i) => new Decision(1 + i));
      end();
      resolve(decision);
    }
    /** @param {unknown} error */
    function fail(error) {
      end();
      reject(error);
    }
    function abort() {
      stop();
      fail(signal?.reason);
    }
  });
}

/**
 * @param {Checks} checks
 * @param {api.WaitOptions} options
 */
function wait(checks, { timeoutMs = Infinity, signal }) {
  return decide(Operation.WAIT, checks, checked.nanoseconds(timeoutMs, "a timeout"), signal);
}

/**
 * @param {Checks} checks
 * @param {number} leaseMs the shortest of the caps' leases
 * @param {api.WaitOptions} options
 * @returns {Promise<api.Lease>}
 */
async function hold(checks, leaseMs, options) {
  const decision = await wait(checks, options);
  const { lease } = decision;
  const renew = () => addon.post(Operation.RENEW, checks, lease);
  const timer = lease ? setInterval(renew, Math.min(leaseMs / 3, 3_600_000)).unref() : undefined;
  function release() {
    clearInterval(timer);
    if (lease) addon.post(Operation.RELEASE, checks, lease);
  }
  return { decision, release, [Symbol.dispose]: release };
}

/**
 * @param {api.Decision | undefined} taken
 * @returns {[operation: number, amount: bigint]}
 */
function refundOf(taken) {
  return taken
    ? [Operation.REFUND_TAKE, checked.bigint(taken.timeNs, "taken")]
    : [Operation.REFUND, 0n];
}

module.exports = { Decision, Operation, decide, hold, refundOf, wait };
