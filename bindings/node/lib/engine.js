"use strict";
// Open rules, with their periodic work.

const { realpathSync } = require("node:fs");
const { appName } = require("./app-name");
const checked = require("./arguments");
const { addon, loadAddon } = require("./native");

/** @import { RouteFields } from "./addon-types" */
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
 * @param {WeakRef<Engine>} owner
 * @param {(engine: Engine) => Promise<number> | number} task gives the milliseconds until its next run
 */
async function repeat(owner, task) {
  const engine = owner.deref();
  if (engine) setTimeout(repeat, await task(engine), owner, task).unref();
}

class Engine {
  #log;
  /** @type {Promise<unknown> | undefined} the last in the line of reloads and of routes to add */
  #pending;
  /** @type {Promise<unknown> | undefined} the last route in that line */
  lastRoute;

  /**
   * @param {string | undefined} path which is absolute
   * @param {api.RulesOptions} options
   */
  constructor(path, { store, name, log = logProblems }) {
    loadAddon();
    const app = path === undefined ? (name ?? appName()) : undefined;
    const [handle, isInMemory] = addon.loadRules(path, store, app);
    this.handle = handle;
    /** The same for all that load one file, or name one app, with one `store` option. */
    this.origin = `${path === undefined ? app : realpathSync(path)}\0${store ?? ""}`;
    this.#log = log;
    if (isInMemory) checked.warnInWorker();
    this.#deliverLog();
    repeat(new WeakRef(this), Engine.#tick);
    if (path === undefined) return;
    setTimeout(repeat, WATCH_INTERVAL_MS, new WeakRef(this), Engine.#watch).unref();
  }

  #deliverLog() {
    for (const [level, line] of addon.takeLog(this.handle)) this.#log(LOG_LEVELS[level], line);
  }

  /** @param {Engine} engine */
  static #tick(engine) {
    const timeoutMs = addon.tick(engine.handle);
    engine.#deliverLog();
    return timeoutMs;
  }

  /** @param {Engine} engine */
  static async #watch(engine) {
    await engine.reload(true);
    engine.#deliverLog();
    return WATCH_INTERVAL_MS;
  }

  /**
   * @template Result
   * @param {() => Result | Promise<Result>} work
   * @returns {Promise<Result>}
   */
  #inTurn(work) {
    const result = Promise.resolve(this.#pending).then(work);
    const leave = () => {
      if (this.#pending === turn) this.#pending = undefined;
    };
    const turn = result.then(leave, leave);
    this.#pending = turn;
    return result;
  }

  /** @param {boolean} onlyIfChanged */
  reload(onlyIfChanged) {
    return this.#inTurn(() => addon.reload(this.handle, onlyIfChanged));
  }

  /**
   * Adding would block until a reload has ended, so it then waits its turn.
   * @param {RouteFields} route
   * @returns {number | Promise<number>} its number
   */
  addRoute(...route) {
    const add = () => addon.addRoute(this.handle, ...route);
    if (!this.#pending) return add();
    const number = this.#inTurn(add);
    this.lastRoute = this.#pending;
    return number;
  }
}

module.exports = { Engine };
