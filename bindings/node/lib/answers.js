"use strict";
// What every framework does with an answer. A request may get several: from each rules file that it
// meets, and from each limit of its route.

const { addon } = require("./native");
const { RequestDecision } = require("./request-decision");

/** @import { Answer, RequestHandle } from "./addon-types" */
/** @import { Inputs } from "./inputs" */
/** @import * as api from "./index" */

// As in penstock-rules.h.
const Flag = Object.freeze({ SHED: 8, AUTO: 16, MEASURED: 32 });

const REMAINING = "X-RateLimit-Remaining";

/**
 * @typedef {object} Passed
 * @property {string} origin
 * @property {RequestHandle} transaction
 * @property {Inputs} inputs
 * @property {string[]} headers for the response, as names and values in turn; none once it is undone
 */

/**
 * Two limits with one name have one rule, but each may have a function for its own key.
 * @param {Inputs} one
 * @param {Inputs} other
 */
function countApart(one, other) {
  const text = (/** @type {Inputs} */ { key, own }) => JSON.stringify([key, own]);
  return one.route && other.route && text(one) !== text(other);
}

/**
 * @param {Passed[] | undefined} passed
 * @param {string} origin
 * @param {Inputs} inputs
 */
function earlierOf(passed, origin, inputs) {
  return passed
    ?.filter((each) => each.origin === origin && !countApart(each.inputs, inputs))
    .map((each) => each.transaction);
}

/**
 * A request that is shed spends nothing. A route's rule counts as one more rule of the file, so a
 * refusal by either undoes the other.
 * @param {Passed[]} passed the transactions that have let the request through
 * @param {Passed} current
 * @param {Answer} answer
 */
function recordAnswer(passed, current, [status, , , , flags = 0]) {
  if (status === 200) {
    passed.push(current);
    return new RequestDecision(passed);
  }
  for (const each of passed) {
    if (!(flags & Flag.SHED || current.inputs.route || each.inputs.route)) continue;
    addon.undoRequest(each.transaction);
    each.headers = [];
  }
  return new RequestDecision([current, ...passed]);
}

/**
 * The X-RateLimit fields describe only one limit, which is the one with the least left. This gives
 * what these headers say is left, or Infinity.
 * @param {string[]} headers names and values in turn
 */
function remainingIn(headers) {
  const index = headers.indexOf(REMAINING);
  return index < 0 ? Infinity : Number(headers[index + 1]);
}

/**
 * @param {import("node:http").ServerResponse} response
 * @param {string[]} headers names and values in turn
 */
function addHeaders(response, headers) {
  const own = remainingIn(headers);
  const isLooser = own < Infinity && own > Number(response.getHeader(REMAINING));
  for (let i = 0; i < headers.length; i += 2) {
    if (isLooser && headers[i].startsWith("X-RateLimit-")) continue;
    const earlier = headers[i].startsWith("RateLimit") && response.getHeader(headers[i]);
    response.setHeader(headers[i], earlier ? `${earlier}, ${headers[i + 1]}` : headers[i + 1]);
  }
}

/**
 * @param {Answer} answer
 * @returns {api.Refusal}
 */
function refusalOf([status, texts, contentType, body, , rule]) {
  /** @type {Record<string, string>} */
  const headers = {};
  for (let i = 0; i < texts.length; i += 2) headers[texts[i]] = texts[i + 1];
  return {
    status,
    rule: rule ?? null,
    retryAfterMs: "Retry-After" in headers ? Number(headers["Retry-After"]) * 1000 : null,
    headers,
    contentType,
    body: Buffer.from(body, "latin1").toString(),
  };
}

module.exports = { Flag, REMAINING, addHeaders, earlierOf, recordAnswer, refusalOf, remainingIn };
