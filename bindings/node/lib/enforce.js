"use strict";
// How rules are enforced on a request and a response of node:http. Serverless adapters and tests
// make up their own, which have no connection behind them.

const { Socket } = require("node:net");
const { addon, complete, newToken } = require("./addon");
const { measure, readBody } = require("./body");
const { RequestDecision } = require("./request-decision");
const { handleOf, originOf } = require("./rules");
const { reportSlot } = require("./slot");
const { currentVariables, variableTexts } = require("./variables");

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Answer, Description, RequestHandle } from "./addon-types" */
/** @import { Rules } from "./rules" */
/** @import * as api from "./index" */

// As in penstock-rules.h.
const Flag = Object.freeze({ SHED: 8, AUTO: 16, MEASURED: 32 });

/** Where a response keeps the transactions that have let its request through. */
const PASSED = Symbol("penstock");

/** @typedef {IncomingMessage & { originalUrl?: string }} Request */
/** @typedef {{ origin: string, transaction: RequestHandle }} Passed */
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
 * @param {Rules} rules
 * @param {Request} request
 * @param {Response} response
 * @param {object} holder
 * @param {string[]} variables names and values in turn
 * @param {(answer: Answer) => void} answered
 * @param {(error: unknown) => void} failed
 */
function decide(rules, request, response, holder, variables, answered, failed) {
  // Such a request may have no address any more, and its end would never be reported.
  if (response.destroyed || response.writableEnded || request.socket?.destroyed) return;
  const origin = originOf(rules);
  const token = newToken();
  /** @type {Description} */
  const description = [
    String(request.method),
    String(request.headers.host ?? request.headers[":authority"] ?? ""),
    String(request.originalUrl ?? request.url),
    peerOf(request.socket),
    request.rawHeaders?.length ? request.rawHeaders : headerTexts(request.headers),
    currentVariables(request, variables),
    response[PASSED]?.filter((each) => each.origin === origin).map((each) => each.transaction),
  ];
  const transaction = addon.startRequest(handleOf(rules), token, ...description);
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
    if (isAllowed) {
      const passed = (response[PASSED] ??= []);
      passed.push({ origin, transaction });
      /** @type {Request} */ (holder).penstock = request.penstock = new RequestDecision(passed);
      if (!headers.length && !upgrades) watchWriteHead(response, (all) => (writtenHeaders = all));
    }
    if (flags & Flag.SHED) response[PASSED]?.forEach((each) => addon.undoRequest(each.transaction));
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
 * @param {Rules} rules
 * @param {Request} request
 * @param {Response} response
 * @param {object} holder whose `body` is the parsed body, if the framework has read that
 * @param {api.Variables | PromiseLike<api.Variables> | undefined} variables
 * @param {(answer: Answer) => void} answered
 * @param {(error: unknown) => void} failed
 */
function enforce(rules, request, response, holder, variables, answered, failed) {
  // Node stops listening for the errors of a socket that it hands over, so a client that left
  // before the answer would end the process.
  if (isUpgrade(request, response)) request.socket.on("error", () => {});
  if (typeof variables?.then !== "function") {
    const texts = variableTexts(/** @type {api.Variables | undefined} */ (variables));
    return decide(rules, request, response, holder, texts, answered, failed);
  }
  Promise.resolve(variables)
    .then(variableTexts)
    .then(
      (texts) => decide(rules, request, response, holder, texts, answered, failed),
      // Without an error, the framework would take the request for allowed.
      (error) => failed(error || new Error("the variables were rejected")),
    );
}

module.exports = { enforce, isUpgrade };
