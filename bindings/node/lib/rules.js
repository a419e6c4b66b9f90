"use strict";
// A rules file, and how it is enforced on a request and a response of node:http.

const { resolve } = require("node:path");
const { addon, complete, newToken } = require("./addon");
const checked = require("./arguments");

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Answer, RulesHandle } from "./addon-types" */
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

/** @implements {api.Rules} */
class Rules {
  #handle;
  #log;

  static {
    handleOf = (rules) => rules.#handle;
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

/**
 * @param {Record<string, unknown>} fields
 * @returns {string[]} names and values in turn
 */
function flattened(fields) {
  const texts = [];
  for (const name in fields) {
    const value = fields[name];
    if (value !== undefined && value !== null) texts.push(name, String(value));
  }
  return texts;
}

/** @type {WeakMap<object, Record<string, string>>} */
const variablesByRequest = new WeakMap();

/** @type {typeof api.setVariable} */
function setVariable(request, name, value) {
  const raw = "raw" in request ? request.raw : request;
  variablesByRequest.set(raw, { ...variablesByRequest.get(raw), [name]: String(value ?? "") });
}

/**
 * No address stands for a Unix socket, which is trusted. A connection that its client has reset has
 * no remote address either, but it still has a local one.
 * @param {import("node:net").Socket} socket
 */
function peerOf(socket) {
  return socket.remoteAddress ?? (socket.localAddress ? "unknown" : "");
}

/**
 * Calls `answered` unless the client leaves first, and reports the request's end.
 * @param {Rules} rules
 * @param {IncomingMessage & { originalUrl?: string }} request
 * @param {ServerResponse} response
 * @param {api.Variables | undefined} variables
 * @param {(answer: Answer) => void} answered
 * @param {(error: unknown) => void} failed
 */
function enforce(rules, request, response, variables, answered, failed) {
  // Such a request has no address any more, and its response will never close again.
  if (response.destroyed || request.socket.destroyed) return;
  if (variables instanceof Promise) throw new TypeError("variables must not be an async function");
  const given = flattened(variables ?? {});
  const allVariables = () => [...flattened(variablesByRequest.get(request) ?? {}), ...given];
  const token = newToken();
  const transaction = addon.startRequest(
    handleOf(rules),
    String(request.method),
    String(request.headers.host ?? request.headers[":authority"] ?? ""),
    String(request.originalUrl ?? request.url),
    peerOf(request.socket),
    request.rawHeaders,
    allVariables(),
    token,
  );
  let stop = () => {};
  function finish() {
    stop();
    request.socket.off("close", finish);
    const status = response.headersSent ? response.statusCode : 0;
    addon.finishRequest(transaction, status, flattened(response.getHeaders()), allVariables());
  }
  response.once("close", finish);
  // A pipelined response that has no socket yet is not told when the connection closes.
  if (!response.socket) request.socket.once("close", finish);
  stop = complete(token, () => addon.stepRequest(transaction), answered, failed);
}

module.exports = { Rules, enforce, setVariable };
