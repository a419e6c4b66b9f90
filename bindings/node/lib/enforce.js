"use strict";
// How rules are enforced on a request and a response of node:http. Serverless adapters and tests
// make up their own, which have no connection behind them.

const { Socket } = require("node:net");
const { asError, gather } = require("./inputs");
const { addon, complete, newToken } = require("./native");
const { measure, readBody } = require("./body");
const { Flag, addHeaders, earlierOf, recordAnswer } = require("./answers");
const { RequestDecision } = require("./request-decision");
const { engineOf } = require("./rules");
const { reportSlot } = require("./slot");
const { currentVariables } = require("./variables");

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Answer, Description } from "./addon-types" */
/** @import { Passed } from "./answers" */
/** @import { Inputs, Step } from "./inputs" */
/** @import { Rules } from "./rules" */

/** Where a response keeps the transactions that have let its request through. */
const PASSED = Symbol("penstock");

/** @typedef {IncomingMessage & { originalUrl?: string }} Request */
/** @typedef {ServerResponse & { [PASSED]?: Passed[] }} Response */

/**
 * @param {object | unknown[] | undefined} headers in any form that writeHead takes
 * @returns {string[]} names and values in turn
 */
function headerTexts(headers) {
  if (Array.isArray(headers)) {
    return (Array.isArray(headers[0]) ? headers.flat() : headers).map(String);
  }
  const texts = [];
  for (const [name, value] of Object.entries(headers ?? {})) {
    if (Array.isArray(value)) for (const each of value) texts.push(name, String(each));
    else if (value !== undefined && value !== null) texts.push(name, String(value));
  }
  return texts;
}

/**
 * No address stands for a Unix socket, which is trusted. A connection that its client has reset has
 * no remote address either, but it still has a local one.
 * @param {Socket | undefined} socket
 */
function peerOf(socket) {
  return socket?.remoteAddress ?? (socket?.localAddress ? "unknown" : "");
}

/**
 * An upgrade has no response. In its place is the socket, or what Socket.IO makes of that.
 * @param {Request} request
 * @param {object} response
 */
function isUpgrade(request, response) {
  return !("getHeaders" in response) && request.headers.upgrade !== undefined;
}

/**
 * A response that has no headers yet sends those of writeHead, and does not keep them.
 * @param {Response} response
 * @param {(headers: object | undefined) => void} keep
 */
function watchWriteHead(response, keep) {
  const { writeHead } = response;
  response.writeHead = /** @param {any[]} words */ function (...words) {
    keep(words.find((word) => typeof word === "object"));
    return Reflect.apply(writeHead, this, words);
  };
}

/**
 * Calls `ended` when the response has been sent or its connection has closed.
 * @param {Request} request
 * @param {Response} response
 * @param {() => void} ended which must allow a second call
 */
function watchEnd({ socket }, response, ended) {
  response.once("close", ended);
  if (!(socket instanceof Socket)) {
    // A response with no connection may never close. The app's own listeners go first.
    response.once("finish", () => process.nextTick(ended));
  } else if (!response.socket) {
    // A pipelined response that has no socket yet is not told when the connection closes.
    socket.once("close", ended);
    response.once("close", () => socket.off("close", ended));
  }
}

/**
 * @param {Response} response
 * @param {string[]} shown the headers that it has been given, as names and values in turn
 * @param {Passed[]} passed
 */
function dropUndone(response, shown, passed) {
  for (let i = 0; i < shown.length; i += 2) response.removeHeader(shown[i]);
  for (const each of passed) addHeaders(response, each.headers);
}

/**
 * @param {Rules} rules
 * @param {Request} request
 * @param {Response} response
 * @param {object} holder
 * @param {Inputs} inputs
 * @param {(answer: Answer) => void} answered
 * @param {(error: unknown) => void} failed
 */
function decide(rules, request, response, holder, inputs, answered, failed) {
  // Such a request may have no address any more, and its end would never be reported.
  if (response.destroyed || response.writableEnded || request.socket?.destroyed) return;
  const { handle, origin } = engineOf(rules);
  const { variables, route, key } = inputs;
  const token = newToken();
  /** @type {Description} */
  const description = [
    String(request.method),
    String(request.headers.host ?? request.headers[":authority"] ?? ""),
    String(request.originalUrl ?? request.url),
    peerOf(request.socket),
    request.rawHeaders?.length ? request.rawHeaders : headerTexts(request.headers),
    currentVariables(request, variables),
    earlierOf(response[PASSED], origin, inputs),
    route,
    key,
  ];
  const transaction = addon.startRequest(handle, token, ...description);
  const upgrades = isUpgrade(request, response);
  let stop = () => {};
  let isAllowed = false;
  /** @type {object | undefined} */
  let writtenHeaders;
  /** @type {import("./body").Body | undefined} */
  let body;
  let hasEnded = false;

  const step = () => addon.stepRequest(transaction);
  function endBody() {
    if (hasEnded) return;
    description[4] = body?.headers ?? description[4];
    try {
      addon.endBody(transaction, ...description);
    } catch (error) {
      return failed(error);
    }
    stop = complete(token, step, succeed, failed);
  }
  function awaitBody() {
    try {
      body = readBody(request, holder, transaction, description[4], endBody, failed);
    } catch (error) {
      failed(error);
    }
  }
  /** @param {Answer} answer */
  function succeed(answer) {
    const [status, headers, , , flags = 0] = answer;
    if (status === 100) return awaitBody();
    isAllowed = status === 200;
    if (isAllowed && body) {
      const edit = addon.editOf(transaction);
      body.handOver(edit);
      if (flags & Flag.MEASURED && !upgrades) measure(request, response, transaction, !!edit);
    }
    const passed = (response[PASSED] ??= []);
    const shown = isAllowed ? undefined : passed.flatMap((each) => each.headers);
    const decision = recordAnswer(passed, { origin, transaction, inputs, headers }, answer);
    if (shown && "removeHeader" in response && !response.headersSent) {
      dropUndone(response, shown, passed);
    }
    /** @type {Request} */ (holder).penstock = request.penstock = decision;
    if (isAllowed && !headers.length && !upgrades) {
      watchWriteHead(response, (all) => (writtenHeaders = all));
    }
    // The app answers an upgrade on the socket, where its header cannot be seen.
    if (flags & Flag.AUTO && (upgrades || response.headersSent)) addon.reportStatus(transaction, 0);
    else if (flags & Flag.AUTO) reportSlot(request, response, transaction);
    answered(answer);
  }
  function status() {
    if (upgrades) return isAllowed ? 101 : 0;
    return response.headersSent ? response.statusCode : 0;
  }
  watchEnd(request, response, () => {
    hasEnded = true;
    stop();
    body?.close();
    const headers = headerTexts(response.getHeaders?.());
    if (writtenHeaders) headers.unshift(...headerTexts(writtenHeaders));
    addon.finishRequest(transaction, status(), headers, currentVariables(request, variables));
  });
  stop = complete(token, step, succeed, failed);
}

/**
 * Calls `answered` unless the client leaves first, and reports the request's end.
 * @param {Step} step
 * @param {Request} request
 * @param {Response} response
 * @param {object} holder the framework's request. Its `body` is the parsed body, if that is read.
 * @param {(answer: Answer) => void} answered
 * @param {(error: unknown) => void} failed
 */
function enforce(step, request, response, holder, answered, failed) {
  const { rules } = step;
  if (!rules.enabled || !(step.route || rules.hasFile)) {
    /** @type {Request} */ (holder).penstock ??= request.penstock ??= new RequestDecision([]);
    return answered([200, [], "", ""]);
  }
  // Node stops listening for the errors of a socket that it hands over, so a client that left
  // before the answer would end the process.
  if (isUpgrade(request, response)) request.socket.on("error", () => {});
  const proceed = (/** @type {Inputs} */ inputs) =>
    decide(rules, request, response, holder, inputs, answered, failed);
  const inputs = gather(step, holder);
  if (inputs instanceof Promise) inputs.then(proceed, (error) => failed(asError(error)));
  else proceed(inputs);
}

module.exports = { enforce, isUpgrade, peerOf };
