"use strict";

const { addon, loadAddon } = require("./native");
const checked = require("./arguments");
const { Decision, Operation, decide, hold, refundOf, wait } = require("./decisions");

/** @import { Checks, LimiterHandle, StoreHandle } from "./addon-types" */
/** @import * as api from "./index" */

const ON_ERROR = [undefined, "local", "allow", "deny", "fail"];
const GROUP_MAX = 64;

/** @type {Map<string, WeakRef<StoreHandle>>} */
const stores = new Map();
const forgetter = new FinalizationRegistry((/** @type {string} */ place) => {
  if (!stores.get(place)?.deref()) stores.delete(place);
});

/**
 * Limiters that name one URL get one store, so that they can form a group.
 * @param {string} url
 */
function storeFor(url) {
  const [, isRelative] = addon.describeUrl(url);
  const place = isRelative ? `${url}\0${process.cwd()}` : url;
  let store = stores.get(place)?.deref();
  if (!store) {
    store = addon.openStore(url);
    stores.set(place, new WeakRef(store));
    forgetter.register(store, place);
  }
  return store;
}

/**
 * A Retry-After header has seconds or a date. Anything else gives NaN.
 * @param {string} retryAfter
 */
function millisecondsIn(retryAfter) {
  if (/^\s*\d+(\.\d+)?\s*$/.test(retryAfter)) return Number(retryAfter) * 1000;
  return retryAfter.endsWith("GMT") ? Date.parse(retryAfter) - Date.now() : NaN;
}

/** @type {(limiter: unknown) => { handle: LimiterHandle, leaseMs: number }} */
let insideOf;

/** @implements {api.Limiter} */
class Limiter {
  #handle;
  #store; // which stays in `stores` for as long as a limiter has it
  #limit = "";
  #isRemote = false;
  #leaseMs = 0;

  static {
    insideOf = (limiter) => {
      if (!(limiter instanceof Limiter)) throw new TypeError("a check needs a Limiter");
      return { handle: limiter.#handle, leaseMs: limiter.#leaseMs };
    };
  }

  /**
   * @param {string} limit
   * @param {api.LimiterOptions} options
   */
  constructor(limit, { store, name, onError } = {}) {
    if (!ON_ERROR.includes(onError)) throw new TypeError("onError is local, allow, deny or fail");
    checked.text(limit, "a limit");
    if (name !== undefined) checked.text(name, "a name");
    loadAddon();
    this.#store = store === undefined ? undefined : storeFor(checked.text(store, "a store"));
    this.#handle = addon.openLimiter(limit, this.#store, name, ON_ERROR.indexOf(onError));
    [this.#limit, this.#isRemote, this.#leaseMs] = addon.describe(this.#handle);
    if (store === undefined || addon.describeUrl(store)[0]) checked.warnInWorker();
  }

  get limit() {
    return this.#limit;
  }

  /** @param {string} limit */
  setLimit(limit) {
    addon.setLimit(this.#handle, checked.text(limit, "a limit"));
    [this.#limit, this.#isRemote, this.#leaseMs] = addon.describe(this.#handle);
  }

  /**
   * @param {api.Key} key
   * @param {api.Cost} [mistake]
   */
  allow(key = "", mistake) {
    if (mistake?.cost !== undefined) throw new TypeError("allow() takes no cost; use take()");
    if (this.#isRemote) throw new TypeError("allow() would block on Redis; use await take()");
    if (this.#leaseMs) throw new TypeError("allow() cannot release a cap's slot; use hold()");
    return addon.allow(this.#handle, checked.key(key));
  }

  /**
   * @param {api.Key} key
   * @param {number} cost
   * @returns {Checks}
   */
  #checks(key, cost) {
    return [this.#handle, checked.key(key), cost];
  }

  /**
   * @param {number} operation
   * @param {api.Key} key
   * @param {number} cost
   * @param {bigint} amount
   */
  #decide(operation, key, cost, amount = 0n) {
    if (this.#isRemote) return decide(operation, this.#checks(key, cost), amount);
    addon.decide(this.#handle, operation, checked.key(key), cost, amount);
    return new Decision(0);
  }

  /** @type {api.Limiter["take"]} */
  async take(key = "", options = {}) {
    return this.#decide(Operation.TAKE, key, checked.cost(options));
  }

  /** @type {api.Limiter["peek"]} */
  async peek(key = "", options = {}) {
    return this.#decide(Operation.PEEK, key, checked.cost(options));
  }

  /** @type {api.Limiter["charge"]} */
  async charge(key = "", options = {}) {
    return this.#decide(Operation.CHARGE, key, checked.cost(options));
  }

  /** @type {api.Limiter["refund"]} */
  async refund(key = "", options = {}) {
    const [operation, timeNs] = refundOf(options.taken);
    return this.#decide(operation, key, checked.cost(options), timeNs);
  }

  /** @type {api.Limiter["ban"]} */
  async ban(key, milliseconds) {
    return this.#decide(Operation.BAN, key, 0, checked.nanoseconds(milliseconds, "a ban"));
  }

  /** @type {api.Limiter["unban"]} */
  async unban(key) {
    return this.#decide(Operation.UNBAN, key, 0);
  }

  /** @type {api.Limiter["reset"]} */
  async reset(key = "") {
    return this.#decide(Operation.RESET, key, 0);
  }

  /** @type {api.Limiter["renew"]} */
  async renew(key, lease) {
    return (await this.#decide(Operation.RENEW, key, 0, checked.bigint(lease, "a lease"))).found;
  }

  /** @type {api.Limiter["release"]} */
  async release(key, lease) {
    return (await this.#decide(Operation.RELEASE, key, 0, checked.bigint(lease, "a lease"))).found;
  }

  /** @type {api.Limiter["wait"]} */
  async wait(key = "", options = {}) {
    return wait(this.#checks(key, checked.cost(options)), options);
  }

  /** @type {api.Limiter["hold"]} */
  async hold(key = "", options = {}) {
    return hold(this.#checks(key, checked.cost(options)), this.#leaseMs, options);
  }

  /** @type {api.Limiter["backOff"]} */
  backOff(key, retryAfter, { atMostMs = 3_600_000 } = {}) {
    const milliseconds = Math.min(millisecondsIn(retryAfter ?? ""), atMostMs);
    if (milliseconds > 0) {
      addon.post(Operation.BAN, this.#checks(key, 0), checked.nanoseconds(milliseconds, "a ban"));
    }
  }

  problems() {
    return addon.problems(this.#handle);
  }

  close() {
    addon.closeLimiter(this.#handle);
  }
}

/** @implements {api.Group} */
class Group {
  /** @type {Checks} */
  #checks = [];
  #leaseMs = Infinity;

  /** @param {Iterable<api.Check>} checks */
  constructor(checks) {
    for (const check of checks) {
      const { handle, leaseMs } = insideOf(check.limiter);
      this.#checks.push(handle, checked.key(check.key ?? ""), checked.cost(check));
      this.#leaseMs = Math.min(this.#leaseMs, leaseMs || Infinity);
      if (this.#checks.length > 3 * GROUP_MAX) break;
    }
    if (!this.#checks.length || this.#checks.length > 3 * GROUP_MAX) {
      throw new RangeError(`a group has 1 to ${GROUP_MAX} checks`);
    }
  }

  take() {
    return decide(Operation.TAKE, this.#checks, 0n);
  }

  peek() {
    return decide(Operation.PEEK, this.#checks, 0n);
  }

  charge() {
    return decide(Operation.CHARGE, this.#checks, 0n);
  }

  /** @type {api.Group["refund"]} */
  async refund({ taken } = {}) {
    const [operation, timeNs] = refundOf(taken);
    return decide(operation, this.#checks, timeNs);
  }

  /** @type {api.Group["wait"]} */
  async wait(options = {}) {
    return wait(this.#checks, options);
  }

  /** @type {api.Group["hold"]} */
  async hold(options = {}) {
    return hold(this.#checks, this.#leaseMs, options);
  }
}

module.exports = { Group, Limiter };
