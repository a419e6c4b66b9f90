"use strict";
// A limit that is written beside a route, and the rule that it becomes.

const checked = require("./arguments");
const { addon } = require("./native");
const { engineOf, whenOpen } = require("./rules");

/** @import { Rules } from "./rules" */
/** @import * as api from "./index" */

// The options that are a rule's fields as they stand.
const FIELDS = new Set(
  `wait refundOn countOn finalCost ifMissing ignoreCase showKey shadow hidden refusal onError
   overrides basePlan plan billingDay limitFrom`.split(/\s+/),
);
const NEEDS_FILE = /customer:|keys_file/;
const KEY_PARTS_MAX = 16;
const COST_VARIABLE = "penstock-cost";

/**
 * @param {unknown} value
 * @returns {unknown} with its names as a rules file spells them
 */
function inSnakeCase(value) {
  if (Array.isArray(value)) return value.map(inSnakeCase);
  if (typeof value === "function") throw new TypeError("only key and cost can be functions");
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, each]) => [
      name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
      name === "headers" || name === "body" ? each : inSnakeCase(each),
    ]),
  );
}

/**
 * Most objects have one and the same text, so their clients would share a count.
 * @param {unknown} part
 */
function keyText(part) {
  if (Object(part) === part) {
    throw new TypeError("a key is a string or a number, or a list of those, and not an object");
  }
  return String(part ?? "");
}

/** @param {unknown} key */
function keyTexts(key) {
  if (!Array.isArray(key)) return [keyText(key)];
  if (key.length > KEY_PARTS_MAX) throw new RangeError(`a key has up to ${KEY_PARTS_MAX} parts`);
  return key.map(keyText);
}

/** @param {unknown} cost */
function costText(cost) {
  checked.cost({ cost: /** @type {number} */ (cost ?? null) });
  return String(cost);
}

class RouteLimit {
  /** @type {[variable: string, read: (request: any) => unknown, text: (value: unknown) => string][]} */
  sources = [];

  /**
   * @param {Rules} rules
   * @param {api.RouteLimit<any> & { onRefusal?: unknown }} options
   */
  constructor(rules, { limit, name, key, cost, onRefusal, ...others }) {
    for (const option in others) {
      if (FIELDS.has(option)) continue;
      const known = ["name", "key", "cost", "onRefusal", ...FIELDS].join(", ");
      throw new TypeError(`a route's limit has no option ${option}; it has ${known}`);
    }
    if (onRefusal !== undefined && typeof onRefusal !== "function") {
      throw new TypeError("onRefusal is a function");
    }
    this.rules = rules;
    this.onRefusal = onRefusal;
    this.name = name === undefined ? "" : checked.text(name, "a name");
    this.key = typeof key === "function" ? key : undefined;
    const limits = [limit].flat().map((each) => checked.text(each, 'a limit, such as "5/min",'));
    const parts = this.key || key === undefined ? undefined : [key].flat();
    this.fields = JSON.stringify({
      limit: limits.length === 1 ? limits[0] : limits,
      key: parts?.map((part, i) => this.#source(`penstock-key-${i + 1}`, part, keyText)),
      cost: this.#source(COST_VARIABLE, cost, costText),
      .../** @type {object} */ (inSnakeCase(others)),
    });
    const needsFile = rules.hasFile && NEEDS_FILE.test(this.fields);
    const checkable = needsFile ? JSON.stringify({ limit: limits }) : this.fields;
    /** The rule of a limit that has a name, wherever it is used. */
    this.named = this.name ? new Route(this, "", "").add() : undefined;
    if (this.name) return;
    whenOpen(rules, () => addon.checkRoute("", "", "route", checkable, !!this.key, 1));
  }

  /**
   * A function's result reaches the rule as a variable.
   * @param {string} variable
   * @param {unknown} source
   * @param {(value: unknown) => string} text
   */
  #source(variable, source, text) {
    if (typeof source !== "function") return source;
    this.sources.push([variable, /** @type {(request: any) => unknown} */ (source), text]);
    return `var:${variable}`;
  }

  get hasFunctions() {
    return this.key !== undefined || this.sources.length > 0;
  }

  /**
   * @param {string} method empty for any
   * @param {string} pattern
   * @param {RouteLimit[]} [before] the limits that were written earlier for the same two
   */
  at(method, pattern, before) {
    return this.named ?? new Route(this, method, pattern, before);
  }
}

/** A limit at one method and pattern. */
class Route {
  /** @type {number | Promise<number> | undefined} */
  #number;
  #where;
  #ordinal;

  /**
   * @param {RouteLimit} limit
   * @param {string} method
   * @param {string} pattern
   * @param {RouteLimit[]} before
   */
  constructor(limit, method, pattern, before = []) {
    this.limit = limit;
    this.#where = /** @type {const} */ ([method, pattern]);
    this.#ordinal = 1 + before.filter(({ name }) => !name).length;
  }

  /** Adds the rule without waiting for a request. */
  add() {
    whenOpen(this.limit.rules, () => this.number());
    return this;
  }

  number() {
    if (this.#number !== undefined) return this.#number;
    const { rules, name, fields, key } = this.limit;
    const number = engineOf(rules).addRoute(...this.#where, name, fields, !!key, this.#ordinal);
    this.#number = number;
    // After a failure, the next request tries again, and gets the error.
    if (number instanceof Promise) {
      number.then(
        (added) => (this.#number = added),
        () => (this.#number = undefined),
      );
    }
    return number;
  }
}

/**
 * @param {unknown} limit a text, a list of texts, or options that have `limit`
 * @param {unknown} [options]
 * @returns {any}
 */
function limitOptions(limit, options = {}) {
  if (typeof options !== "object") throw new TypeError("give a limit's options as an object");
  const isObject = typeof limit === "object" && !Array.isArray(limit);
  return isObject ? { ...limit, ...options } : { ...options, limit };
}

module.exports = { Route, RouteLimit, keyTexts, limitOptions };
