"use strict";

const { Rules, enforce } = require("./rules");

/** @import { ServerResponse } from "node:http" */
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
 * @param {string | api.Rules} rules
 * @param {api.RulesOptions} options
 */
function rulesFrom(rules, options) {
  return rules instanceof Rules ? rules : new Rules(/** @type {string} */ (rules), options);
}

/** @type {typeof api.middleware} */
function middleware(rulesOrPath, options = {}) {
  const rules = rulesFrom(rulesOrPath, options);
  return function penstock(request, response, next) {
    enforce(
      rules,
      request,
      response,
      options.variables?.(request),
      ([status, headers, type, body]) => {
        if (response.headersSent) return; // by a timeout, while the request was held
        addHeaders(response, headers);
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
