"use strict";
// What the rules have found out about a request. Nothing is made of it until the app reads it.

const { addon } = require("./native");

/** @import { RequestHandle, RuleFields } from "./addon-types" */
/** @import * as api from "./index" */

/**
 * @param {RuleFields} fields
 * @returns {api.RuleDecision}
 */
function ruleOf([, plan, remaining, currency]) {
  return { plan, remaining: remaining === null ? null : Number(remaining), currency };
}

/** @param {RequestHandle} transaction */
function partOf(transaction) {
  const [cells, summary, rules] = addon.decisionOf(transaction);
  return { customer: cells && Object.fromEntries(cells), ...ruleOf(summary), rules };
}

/** @implements {api.RequestDecision} */
class RequestDecision {
  #passed;
  /** @type {ReturnType<typeof partOf>[] | undefined} */
  #read;

  /** @param {{ transaction: RequestHandle }[]} passed which a later middleware may add to */
  constructor(passed) {
    this.#passed = passed;
  }

  /** From the first middleware on, but with those that know the customer first. */
  get #parts() {
    if (this.#read?.length !== this.#passed.length) {
      this.#read = this.#passed.map((each) => partOf(each.transaction));
      this.#read.sort((a, b) => Number(!a.customer) - Number(!b.customer));
    }
    return this.#read;
  }

  get customer() {
    return this.#parts[0]?.customer ?? null;
  }

  get plan() {
    return this.#parts.find((part) => part.plan !== null)?.plan ?? null;
  }

  get remaining() {
    return this.#parts.find((part) => part.remaining !== null)?.remaining ?? null;
  }

  get currency() {
    return this.#parts.find((part) => part.remaining !== null)?.currency ?? null;
  }

  get rules() {
    const rules = [...this.#parts].reverse().flatMap((part) => part.rules);
    return Object.fromEntries(rules.map((fields) => [fields[0], ruleOf(fields)]));
  }

  toJSON() {
    const { customer, plan, remaining, currency, rules } = this;
    return { customer, plan, remaining, currency, rules };
  }

  [Symbol.for("nodejs.util.inspect.custom")]() {
    return this.toJSON();
  }
}

module.exports = { RequestDecision };
