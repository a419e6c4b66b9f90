"use strict";
// Middleware for Express, Connect, Socket.IO and node:http.

const { STATUS_CODES } = require("node:http");
const { addHeaders, refusalOf } = require("./answers");
const { enforce, isUpgrade } = require("./enforce");
const { routeFinder } = require("./express-routes");
const { asError } = require("./inputs");
const { RouteLimit, limitOptions } = require("./route");
const { rulesAndOptions } = require("./rules");

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Socket } from "node:net" */
/** @import { Answer } from "./addon-types" */
/** @import { Step } from "./inputs" */

/**
 * @param {Socket} socket
 * @param {Answer} answer
 */
function refuseUpgrade(socket, [status, headers, type, body]) {
  const lines = [`HTTP/1.1 ${status} ${STATUS_CODES[status] ?? "Refused"}`, "Connection: close"];
  for (let i = 0; i < headers.length; i += 2) lines.push(`${headers[i]}: ${headers[i + 1]}`);
  lines.push(`Content-Type: ${type}`, `Content-Length: ${body.length}`, "", body);
  socket.end(lines.join("\r\n"), "latin1", () => socket.destroy());
}

/**
 * @param {Step} step
 * @param {Function | undefined} onRefusal
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 * @param {(error?: unknown) => void} next
 */
function handle(step, onRefusal, request, response, next) {
  /** @param {Answer} answer */
  function answered(answer) {
    const [status, headers, type, body] = answer;
    // A timeout may have answered while the request was held.
    if (response.headersSent) return;
    if (status !== 200 && isUpgrade(request, response)) {
      return refuseUpgrade(request.socket, answer);
    }
    if ("setHeader" in response) addHeaders(response, headers);
    if (status === 200) return next();
    if (onRefusal) {
      response.statusCode = status;
      const write = async () => onRefusal(refusalOf(answer), request, response, next);
      return void write().catch((error) => next(asError(error)));
    }
    response.writeHead(status, { "Content-Type": type, "Content-Length": body.length });
    response.end(body, "latin1");
  }
  enforce(step, request, response, request, answered, next);
}

/** @param {any[]} words */
function middleware(...words) {
  const [rules, { variables, onRefusal }] = rulesAndOptions(words);
  const fileStep = { rules, variables };

  /** @type {(request: any, response: any, next: (error?: unknown) => void) => void} */
  function penstock(request, response, next) {
    handle(fileStep, onRefusal, request, response, next);
  }

  /** @type {(text: unknown, options: unknown) => typeof penstock} */
  function limit(text, options) {
    const own = new RouteLimit(rules, limitOptions(text, options));
    const routeFor = routeFinder(own, penstockLimit);
    /** @type {typeof penstock} */
    function penstockLimit(request, response, next) {
      const step = { rules, variables, route: routeFor(request) };
      handle(step, own.onRefusal ?? onRefusal, request, response, next);
    }
    return penstockLimit;
  }

  return Object.assign(penstock, { rules, limit });
}

module.exports = { middleware };
