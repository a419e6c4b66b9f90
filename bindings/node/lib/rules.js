"use strict";

const { realpathSync } = require("node:fs");
const { resolve } = require("node:path");
const { addon } = require("./addon");
const checked = require("./arguments");

/** @import { RulesHandle } from "./addon-types" */
/** @import * as api from "./index" */

/** @type {api.LogLevel[]} */
const LOG_LEVELS = ["notice", "refusal", "warning", "error"];
const WATCH_INTERVAL_MS = 200;

/** @type {NonNullable<api.RulesOptions["log"]>} */
function logProblems(level, line) {
  if (level !== "refusal") console.error("penstock: %s", line);
}

/**
 * Runs a task for as long as its owner is alive. The timers keep neither it nor the process alive.
 * @param {WeakRef<Rules>} owner
 * @param {(rules: Rules) => Promise<number> | number} task gives the milliseconds until its next run
 */
async function repeat(owner, task) {
  const rules = owner.deref();
  if (rules) setTimeout(repeat, await task(rules), owner, task).unref();
}

/** @type {(rules: Rules) => RulesHandle} */
let handleOf;

/** @type {(rules: Rules) => string} the same for all that load one file with one `store` option */
let originOf;

/** @implements {api.Rules} */
class Rules {
  #handle;
  #origin;
  #log;

  static {
    handleOf = (rules) => rules.#handle;
    originOf = (rules) => rules.#origin;
  }

  /**
   * @param {string} path
   * @param {api.RulesOptions} options
   */
  constructor(path, { store, log = logProblems } = {}) {
    if (store !== undefined) checked.text(store, "a store");
    if (typeof log !== "function") throw new TypeError("log is a function");
    const [handle, isInMemory] = addon.loadRules(resolve(checked.text(path, "a path")), store);
    this.#handle = handle;
    this.#origin = `${realpathSync(path)}\0${store ?? ""}`;
    this.#log = log;
    if (isInMemory) checked.warnInWorker();
    this.#deliverLog();
    repeat(new WeakRef(this), Rules.#tick);
    repeat(new WeakRef(this), Rules.#watch);
  }

  #deliverLog() {
    for (const [level, line] of addon.takeLog(this.#handle)) this.#log(LOG_LEVELS[level], line);
  }

  /** @param {Rules} rules */
  static #tick(rules) {
    const timeoutMs = addon.tick(rules.#handle);
    rules.#deliverLog();
    return timeoutMs;
  }

  /** @param {Rules} rules */
  static async #watch(rules) {
    await addon.reload(rules.#handle, true);
    rules.#deliverLog();
    return WATCH_INTERVAL_MS;
  }

  async reload() {
    await addon.reload(this.#handle, false);
  }

  metrics() {
    return addon.metrics(this.#handle);
  }
}

module.exports = { Rules, handleOf, originOf };
