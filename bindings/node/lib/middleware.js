"use strict";

const { STATUS_CODES } = require("node:http");
const { enforce, isUpgrade } = require("./enforce");
const { Rules } = require("./rules");

/** @import { ServerResponse } from "node:http" */
/** @import { Socket } from "node:net" */
/** @import { Answer } from "./addon-types" */
/** @import * as api from "./index" */

/**
 * @param {ServerResponse} response
 * @param {string[]} headers names and values in turn
 */
function addHeaders(response, headers) {
  for (let i = 0; i < headers.length; i += 2) {
    const earlier = headers[i].startsWith("RateLimit") && response.getHeader(headers[i]);
    response.setHeader(headers[i], earlier ? `${earlier}, ${headers[i + 1]}` : headers[i + 1]);
  }
}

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
 * @param {string | api.Rules} rules
 * @param {api.RulesOptions} options
 */
function rulesFrom(rules, options) {
  return rules instanceof Rules ? rules : new Rules(/** @type {string} */ (rules), options);
}

/** @type {typeof api.middleware} */
function middleware(rulesOrPath, options = {}) {
  const rules = rulesFrom(rulesOrPath, options);
  return function penstock(request, responseOrSocket, next) {
    const response = /** @type {ServerResponse} */ (responseOrSocket);
    enforce(
      rules,
      request,
      response,
      request,
      options.variables?.(request),
      (answer) => {
        const [status, headers, type, body] = answer;
        if (response.headersSent) return; // by a timeout, while the request was held
        if (status !== 200 && isUpgrade(request, response)) {
          return refuseUpgrade(request.socket, answer);
        }
        if ("setHeader" in response) addHeaders(response, headers);
        if (status === 200) return next();
        response.writeHead(status, { "Content-Type": type, "Content-Length": body.length });
        response.end(body, "latin1");
      },
      next,
    );
  };
}

/** @type {typeof api.fastifyPlugin} */
async function fastifyPlugin(fastify, options) {
  const rules = rulesFrom(options.rules, options);
  fastify.addHook(
    options.hook ?? "onRequest",
    (/** @type {any} */ request, /** @type {any} */ reply, /** @type {any} */ done) => {
      enforce(
        rules,
        request.raw,
        reply.raw,
        request,
        options.variables?.(request),
        ([status, headers, type, body]) => {
          if (reply.sent) return;
          addHeaders(reply.raw, headers);
          if (status === 200) return done();
          reply.code(status).type(type).send(Buffer.from(body, "latin1"));
        },
        done,
      );
    },
  );
}

// So that the hook applies to the routes of the scope that registers the plugin.
Object.assign(fastifyPlugin, { [Symbol.for("skip-override")]: true });

module.exports = { fastifyPlugin, middleware };
