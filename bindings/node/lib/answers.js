"use strict";
// What every framework does with an answer. A request may get several: from each rules file that it
// meets, and from each limit of its route.

const { addon } = require("./native");
const { RequestDecision } = require("./request-decision");

/** @import { Answer, RequestHandle } from "./addon-types" */
/** @import * as api from "./index" */

// As in penstock-rules.h.
const Flag = Object.freeze({ SHED: 8, AUTO: 16, MEASURED: 32 });

/** @typedef {{ origin: string, transaction: RequestHandle, route: number }} Passed */

/**
 * @param {Passed[] | undefined} passed
 * @param {string} origin
 */
function earlierOf(passed, origin) {
  return passed?.filter((each) => each.origin === origin).map((each) => each.transaction);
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
    if (flags & Flag.SHED || current.route || each.route) addon.undoRequest(each.transaction);
  }
  return new RequestDecision([current, ...passed]);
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

module.exports = { Flag, earlierOf, recordAnswer, refusalOf };
