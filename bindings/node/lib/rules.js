"use strict";

const { resolve } = require("node:path");
const checked = require("./arguments");
const { Decision, Operation, refundOf } = require("./decisions");
const { Engine } = require("./engine");
const { addon, complete, newToken } = require("./native");
const { variableTexts } = require("./variables");

/** @import { RuleCheck } from "./addon-types" */
/** @import * as api from "./index" */

function isEnabledByDefault() {
  const text = process.env.PENSTOCK_ENABLED ?? "";
  if (!/^(|1|0|true|false)$/i.test(text)) {
    throw new TypeError(`the environment variable PENSTOCK_ENABLED is 1 or 0, not "${text}"`);
  }
  return !/^(0|false)$/i.test(text);
}

/** @returns {api.RuleTake} what any call gives while limits are off */
function unlimited() {
  const decision = {
    allowed: true,
    remaining: Infinity,
    retryAfterMs: 0,
    resetAfterMs: 0,
    banned: false,
    bannedForMs: 0,
    found: false,
    degraded: false,
    lease: 0n,
    timeNs: 0n,
  };
  return withRelease(Object.setPrototypeOf(decision, Decision.prototype), () => {});
}

/**
 * @param {api.Decision} decision
 * @param {() => void} release
 * @returns {api.RuleTake}
 */
function withRelease(decision, release) {
  const methods = { release: { value: release }, [Symbol.dispose]: { value: release } };
  return /** @type {api.RuleTake} */ (Object.defineProperties(decision, methods));
}

/**
 * @param {Engine} engine
 * @param {number} operation
 * @param {RuleCheck} fields
 * @param {AbortSignal | undefined} signal
 * @returns {Promise<api.RuleTake>}
 */
function decide(engine, operation, fields, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const token = newToken();
    const check = addon.startCheck(engine.handle, token, operation, ...fields);
    const release = () => addon.finishCheck(check);
    signal?.addEventListener("abort", abort);
    const stop = complete(token, () => addon.stepCheck(check), succeed, fail);

    /** @param {boolean} hasLease */
    function succeed(hasLease) {
      signal?.removeEventListener("abort", abort);
      resolve(withRelease(new Decision(0), release));
      if (!hasLease) release();
    }
    /** @param {unknown} error */
    function fail(error) {
      signal?.removeEventListener("abort", abort);
      release();
      reject(error);
    }
    function abort() {
      stop();
      fail(signal?.reason);
    }
  });
}

/** @type {(rules: Rules) => Engine} which opens the rules, if they are not open */
let engineOf;

/** @type {(rules: Rules, task: () => void) => void} runs it now, or once limits are turned on */
let whenOpen;

/** @implements {api.Rules} */
class Rules {
  #path;
  #options;
  #isEnabled = false;
  /** @type {Engine | undefined} */
  #engine;
  /** @type {(() => void)[]} */
  #waiting = [];

  static {
    engineOf = (rules) => rules.#open();
    whenOpen = (rules, task) => void (rules.#engine ? task() : rules.#waiting.push(task));
  }

  /** @param {unknown[]} words the path, the options, both or neither */
  constructor(...words) {
    // A path from a variable that is not set must not pass for an app without a file.
    const hasPath = words.length > 1 || (words.length === 1 && !isOptions(words[0]));
    const options = /** @type {api.RulesOptions} */ (words[hasPath ? 1 : 0] ?? {});
    const { store, name, log, enabled = isEnabledByDefault() } = options;
    if (store !== undefined) checked.text(store, "a store");
    if (log !== undefined && typeof log !== "function") throw new TypeError("log is a function");
    if (name !== undefined) checked.text(name, "a name");
    if (name !== undefined && hasPath) throw new TypeError("put the name in the rules file");
    this.#path = hasPath ? resolve(checked.text(words[0], "a path")) : undefined;
    this.#options = { store, name, log };
    this.enabled = enabled;
  }

  #open() {
    this.#engine ??= new Engine(this.#path, this.#options);
    while (this.#waiting.length) this.#waiting.shift()?.();
    return this.#engine;
  }

  get hasFile() {
    return this.#path !== undefined;
  }

  get enabled() {
    return this.#isEnabled;
  }

  set enabled(value) {
    if (typeof value !== "boolean") throw new TypeError("enabled is true or false");
    if (value) this.#open();
    this.#isEnabled = value;
  }

  async reload() {
    if (this.hasFile) await this.#engine?.reload(false);
  }

  async clear() {
    whenOpen(this, () => addon.clear(engineOf(this).handle));
  }

  metrics() {
    return this.#engine ? addon.metrics(this.#engine.handle) : "";
  }

  /**
   * @param {number} operation
   * @param {string} rule
   * @param {api.RuleKey} key
   * @param {api.RuleOptions & { signal?: AbortSignal }} options
   * @param {bigint} amount
   */
  async #decide(operation, rule, key, options, amount = 0n) {
    const cost = checked.cost(options);
    const { address, plan, variables, signal } = options;
    /** @type {RuleCheck} */
    const fields = [
      checked.text(rule, "a rule's name"),
      key === undefined ? [] : [key].flat().map(checked.key),
      address === undefined ? undefined : checked.text(address, "an address"),
      plan === undefined ? undefined : checked.text(plan, "a plan"),
      variableTexts(variables),
      options.cost === undefined ? -1 : cost,
      amount,
    ];
    if (!this.#isEnabled) return unlimited();
    const engine = this.#open();
    if (engine.lastRoute) await engine.lastRoute;
    return decide(engine, operation, fields, signal);
  }

  /** @type {api.Rules["take"]} */
  async take(rule, key, options = {}) {
    const waitNs = checked.nanoseconds(options.waitMs ?? 0, "a wait");
    return this.#decide(Operation.TAKE, rule, key, options, waitNs);
  }

  /** @type {api.Rules["peek"]} */
  peek(rule, key, options = {}) {
    return this.#decide(Operation.PEEK, rule, key, options);
  }

  /** @type {api.Rules["charge"]} */
  charge(rule, key, options = {}) {
    return this.#decide(Operation.CHARGE, rule, key, options);
  }

  /** @type {api.Rules["refund"]} */
  async refund(rule, key, options = {}) {
    const [operation, timeNs] = refundOf(options.taken);
    return this.#decide(operation, rule, key, options, timeNs);
  }

  /** @type {api.Rules["ban"]} */
  async ban(rule, key, milliseconds, options = {}) {
    const banNs = checked.nanoseconds(milliseconds, "a ban");
    return this.#decide(Operation.BAN, rule, key, options, banNs);
  }

  /** @type {api.Rules["unban"]} */
  unban(rule, key, options = {}) {
    return this.#decide(Operation.UNBAN, rule, key, options);
  }

  /** @type {api.Rules["reset"]} */
  reset(rule, key, options = {}) {
    return this.#decide(Operation.RESET, rule, key, options);
  }
}

/** @param {unknown} value */
function isOptions(value) {
  if (typeof value !== "object" || value === null) return false;
  return Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) === null;
}

/**
 * Reads the arguments that every framework's entry takes.
 * @param {any[]} words a path or a Rules, the options, both or neither
 * @returns {[rules: Rules, options: any]}
 */
function rulesAndOptions(words) {
  const options = (isOptions(words[0]) ? words[0] : words[1]) ?? {};
  for (const name of ["variables", "onRefusal", "address"]) {
    if (options[name] !== undefined && typeof options[name] !== "function") {
      throw new TypeError(`${name} is a function`);
    }
  }
  if (words[0] instanceof Rules) {
    if (options.enabled !== undefined) throw new TypeError("give enabled to new Rules()");
    return [words[0], options];
  }
  if (isOptions(words[0]) && "rules" in options) {
    throw new TypeError("give the rules as the first argument");
  }
  return [new Rules(...words), options];
}

module.exports = { Rules, engineOf, rulesAndOptions, whenOpen };
