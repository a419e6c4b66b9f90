"use strict";
// How rules are enforced on a handler that takes a Request and gives a Response.

const { Flag, REMAINING, earlierOf, recordAnswer, refusalOf, remainingIn } = require("./answers");
const { gather } = require("./inputs");
const { addon, complete, newToken } = require("./native");
const { UNKNOWN, findPeer } = require("./peer");
const { RequestDecision } = require("./request-decision");
const { engineOf } = require("./rules");
const { Spool } = require("./spool");
const { currentVariables, shareVariables } = require("./variables");
const { readInto, replay, reportingUpload, watchBody } = require("./web-streams");

/** @import { Answer, Description, RequestHandle } from "./addon-types" */
/** @import { Passed } from "./answers" */
/** @import { Inputs, Step } from "./inputs" */
/** @import * as api from "./index" */

/**
 * One request in one framework.
 * @typedef {object} Exchange
 * @property {Request} request
 * @property {unknown} subject what the app's functions get
 * @property {unknown} context what the server has passed with the request
 * @property {(() => unknown) | undefined} address the app's own way to find the peer
 * @property {() => Promise<ArrayBuffer>} [readAgain] gives a body that the framework has read
 * @property {(decision: api.RequestDecision) => void} [show]
 * @property {(request: Request) => Response | undefined | Promise<Response | undefined>} proceed
 * @property {(refusal: api.Refusal) => Response | Promise<Response>} refuse
 */

/** As nginx logs a request whose client has left. Nobody receives it. */
const CLIENT_LEFT = 499;

/** @type {WeakMap<Request, { passed: Passed[], peer?: string }>} */
const states = new WeakMap();

/** @param {Request} request */
function stateOf(request) {
  const state = states.get(request) ?? { passed: [] };
  states.set(request, state);
  return state;
}

/**
 * @param {Exchange} exchange
 * @param {Inputs} inputs
 */
async function peerFor({ request, context, address }, { key }) {
  const state = stateOf(request);
  const given = address && (await address());
  if (given && typeof given !== "string") throw new TypeError("address must give a string");
  const peer = /** @type {string} */ (given) || (state.peer ??= findPeer(request, context));
  if (peer !== undefined) return peer;
  if (key?.some(Boolean)) return UNKNOWN;
  throw new Error(
    "Penstock cannot tell the client's address here. Pass on the server's second argument, or give the option address",
  );
}

/**
 * The copy has the same class, such as NextRequest, and what Bun's router has added.
 * @param {any} request
 * @param {ReadableStream} body
 * @param {Headers} headers
 * @returns {Request}
 */
function withBody(request, body, headers) {
  const { url, method, signal, params } = request;
  const Class = "nextUrl" in request ? Object.getPrototypeOf(request).constructor : Request;
  const copy = new Class(url, { method, headers, signal, body, duplex: "half" });
  if (params) Object.assign(copy, { params, cookies: request.cookies });
  states.set(copy, stateOf(request));
  shareVariables(request, copy);
  return copy;
}

/**
 * @param {Response} response
 * @param {string[]} added names and values in turn
 * @param {ReadableStream | undefined} body in place of its own
 */
function withHeaders(response, added, body) {
  /** @param {Response} target */
  function addTo(target) {
    const own = remainingIn(added);
    const isTighter = own < Infinity && own < Number(target.headers.get(REMAINING));
    for (let i = 0; i < added.length; i += 2) {
      const later = target.headers.get(added[i]);
      if (later === null || (isTighter && added[i].startsWith("X-RateLimit-"))) {
        target.headers.set(added[i], added[i + 1]);
      } else if (added[i].startsWith("RateLimit")) {
        target.headers.set(added[i], `${added[i + 1]}, ${later}`);
      }
    }
    return target;
  }
  const { status, statusText, headers } = response;
  // An upgrade cannot be copied.
  if (status < 200 || !(body || added.length)) return response;
  // The app may give one Response without a body to many requests.
  if (!body && response.body) {
    try {
      return addTo(response);
    } catch {
      // The headers of a response from fetch() are immutable.
    }
  }
  const copied = new Headers(headers);
  // Bun gives a string its type only as it sends it, and a browser might take untyped text for HTML.
  if (body && process.versions.bun && !copied.has("content-type")) {
    copied.set("content-type", "text/plain;charset=utf-8");
  }
  return addTo(new Response(body ?? response.body, { status, statusText, headers: copied }));
}

/**
 * Next.js throws for redirect(), notFound() and unauthorized(), and others throw a Response.
 * @param {any} error
 */
function statusOfThrown(error) {
  if (error instanceof Response) return error.status;
  return Number(/^NEXT_.*;(\d{3});?$/.exec(String(error?.digest))?.[1] ?? 500);
}

/** A request under one step's rules, from its start until it is finished. */
class FetchTransaction {
  #request;
  #variables;
  #token = newToken();
  #spool = new Spool();
  #giveUp = () => {};
  #status = 0;
  /** @type {string[]} */
  #headers = [];
  #isFinished = false;
  /** @type {Description} */
  #description;

  /**
   * @param {import("./engine").Engine} engine
   * @param {Request} request
   * @param {string} peer
   * @param {Inputs} inputs
   */
  constructor({ handle, origin }, request, peer, inputs) {
    const { variables, route, key } = inputs;
    const url = new URL(request.url);
    this.#request = request;
    this.#variables = variables;
    this.#description = [
      request.method,
      request.headers.get("host") ?? url.host,
      url.pathname + url.search,
      peer,
      [...request.headers].flat(),
      currentVariables(request, variables),
      earlierOf(stateOf(request).passed, origin, inputs),
      route,
      key,
    ];
    /** @type {RequestHandle} */
    this.handle = addon.startRequest(handle, this.#token, ...this.#description);
    request.signal.addEventListener("abort", this.finish);
  }

  /** @returns {Promise<Answer | undefined>} nothing if the client leaves first */
  answer() {
    return new Promise((resolve, reject) => {
      if (this.#isFinished) return resolve(undefined);
      const stop = complete(this.#token, () => addon.stepRequest(this.handle), resolve, reject);
      this.#giveUp = () => {
        stop();
        resolve(undefined);
      };
    });
  }

  /** @param {Exchange["readAgain"]} readAgain */
  async passBody(readAgain) {
    const { body, bodyUsed } = this.#request;
    if (bodyUsed && !readAgain) {
      throw new Error(
        "a rule needs the request's body, which is gone; put Penstock before its reader",
      );
    }
    const stream = bodyUsed ? new Response(await readAgain?.()).body : body;
    if (stream) await readInto(stream, this.handle, this.#spool);
    if (this.#isFinished) this.#spool.close();
    else addon.endBody(this.handle, ...this.#description);
  }

  /**
   * @param {number} flags of the answer
   * @param {boolean} hasPassedBody
   */
  requestForApp(flags, hasPassedBody) {
    const request = this.#request;
    if (!(hasPassedBody || flags & Flag.AUTO) || !request.body) return request;
    const headers = new Headers(request.headers);
    if (!hasPassedBody) {
      if (request.bodyUsed || request.body.locked) return request;
      return withBody(request, reportingUpload(request.body, this.handle), headers);
    }
    const edit = addon.editOf(this.handle);
    if (edit && headers.has("content-length")) {
      headers.set("content-length", String(this.#spool.size - edit[1] + edit[2].length));
    }
    if (flags & Flag.MEASURED) headers.set("accept-encoding", "identity");
    return withBody(request, replay(this.#spool, edit), headers);
  }

  /**
   * @param {number} status
   * @param {Headers} [headers]
   */
  respond(status, headers) {
    this.#status = status;
    if (headers) this.#headers = [...headers].flat();
    addon.reportStatus(this.handle, status);
  }

  /** The app may read a body that is kept in a file for as long as it responds. */
  get awaitsEnd() {
    return this.#spool.isInFile || addon.awaitsEnd(this.handle);
  }

  finish = () => {
    if (this.#isFinished) return;
    this.#isFinished = true;
    this.#request.signal.removeEventListener("abort", this.finish);
    this.#giveUp();
    this.#spool.close();
    const variables = currentVariables(this.#request, this.#variables);
    addon.finishRequest(this.handle, this.#status, this.#headers, variables);
  };
}

/**
 * @param {Exchange} exchange
 * @param {Request} request
 * @param {api.RequestDecision} decision
 */
function show(exchange, request, decision) {
  exchange.request.penstock = request.penstock = decision;
  exchange.show?.(decision);
}

/**
 * Leaves a body alone unless its end matters, so that the server can still send a file or a string
 * in its own way.
 * @param {FetchTransaction} transaction
 * @param {Request} request
 * @param {Response} response
 * @param {string[]} added headers, as names and values in turn
 * @param {number} flags of the answer
 */
function deliver(transaction, request, response, added, flags) {
  const { handle, finish } = transaction;
  transaction.respond(response.status, response.headers);
  const isMeasured = (flags & Flag.MEASURED) !== 0;
  const watches = request.method !== "HEAD" && (isMeasured || transaction.awaitsEnd);
  if (!watches || !response.body) {
    if (isMeasured) addon.passResponse(handle, new Uint8Array(), 1);
    finish();
    return withHeaders(response, added, undefined);
  }
  const mayShorten = addon.editOf(handle) !== undefined;
  const body = watchBody(response.body, isMeasured ? handle : undefined, finish);
  const watched = withHeaders(response, added, body);
  if (mayShorten) watched.headers.delete("content-length");
  return watched;
}

/**
 * @param {Step} step
 * @param {Exchange} exchange
 * @returns {Promise<Response | undefined>} which Bun's handlers leave out after an upgrade
 */
async function enforceFetch(step, exchange) {
  const { rules } = step;
  const { request } = exchange;
  if (!rules.enabled || !(step.route || rules.hasFile)) {
    show(exchange, request, request.penstock ?? new RequestDecision([]));
    return exchange.proceed(request);
  }
  const inputs = await gather(step, exchange.subject);
  const peer = await peerFor(exchange, inputs);
  if (request.signal.aborted) return new Response(null, { status: CLIENT_LEFT });
  const engine = engineOf(rules);
  const transaction = new FetchTransaction(engine, request, peer, inputs);
  let isAllowed = false;
  try {
    let answer = await transaction.answer();
    const needsBody = answer?.[0] === 100;
    if (needsBody) {
      await transaction.passBody(exchange.readAgain);
      answer = await transaction.answer();
    }
    if (!answer || request.signal.aborted) return new Response(null, { status: CLIENT_LEFT });
    const [status, headers, , , flags = 0] = answer;
    const current = { origin: engine.origin, transaction: transaction.handle, inputs, headers };
    const decision = recordAnswer(stateOf(request).passed, current, answer);
    isAllowed = status === 200;
    if (!isAllowed) {
      show(exchange, request, decision);
      transaction.respond(status);
      transaction.finish();
      return withHeaders(await exchange.refuse(refusalOf(answer)), headers, undefined);
    }
    const forApp = transaction.requestForApp(flags, needsBody);
    show(exchange, forApp, decision);
    const response = await exchange.proceed(forApp);
    if (response) return deliver(transaction, request, response, current.headers, flags);
    transaction.respond(101);
    transaction.finish();
    return response;
  } catch (error) {
    if (isAllowed) transaction.respond(statusOfThrown(error));
    transaction.finish();
    throw error;
  }
}

module.exports = { enforceFetch };
