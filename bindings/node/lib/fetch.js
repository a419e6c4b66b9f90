"use strict";
// Limits for handlers that take a Request and give a Response: in Next.js, Bun and Deno, and in Hono.

const { enforceFetch } = require("./enforce-fetch");
const { watchNodeServers } = require("./peer");
const { RouteLimit, limitOptions } = require("./route");
const { rulesAndOptions } = require("./rules");

/** @import { Step } from "./inputs" */
/** @import { Route } from "./route" */
/** @import * as api from "./index" */

/** @typedef {(request: Request, ...rest: any[]) => any} Handler */

/** @param {api.Refusal} refusal */
function refusalResponse({ status, contentType, body }) {
  return new Response(body, { status, headers: { "Content-Type": contentType } });
}

/**
 * A handler does not know its own pattern, and the path that a client sends must not name a rule.
 * @param {unknown} route
 * @returns {[method: string, pattern: string]}
 */
function methodAndPattern(route) {
  const found = typeof route === "string" && /^(?:([A-Z,]+) +)?(\/.*)$/.exec(route);
  if (found) return [found[1] ?? "", found[2]];
  throw new TypeError(`a handler's limit needs a route, such as "POST /login", or a name`);
}

/** @param {any[]} words */
function fetchMiddleware(...words) {
  const [rules, { variables, onRefusal, address }] = rulesAndOptions(words);
  if (!address) watchNodeServers();

  /**
   * @param {Step} step
   * @param {Handler} handler
   * @returns {Handler}
   */
  function wrap(step, handler) {
    const refuse = step.route?.limit.onRefusal ?? onRefusal ?? refusalResponse;
    return (request, ...rest) =>
      enforceFetch(step, {
        request,
        subject: request,
        context: rest[0],
        address: address && (() => address(request, ...rest)),
        proceed: (given) => handler(given, ...rest),
        refuse: (refusal) => refuse(refusal, request),
      });
  }

  /**
   * @param {Handler} handler
   * @param {any[]} limits
   */
  function withLimits(handler, ...limits) {
    if (typeof handler !== "function") throw new TypeError("a handler is a function");
    /** @type {Step[]} */
    const steps = [{ rules, variables }];
    /** @type {RouteLimit[]} */
    const before = [];
    for (const each of limits) {
      const { route, ...own } = limitOptions(each);
      const [method, pattern] = own.name ? ["", ""] : methodAndPattern(route);
      const limit = new RouteLimit(rules, own);
      steps.push({ rules, variables, route: limit.at(method, pattern, [...before]).add() });
      before.push(limit);
    }
    return steps.reduceRight((inner, step) => wrap(step, inner), handler);
  }

  return Object.assign(withLimits, { rules });
}

/** @param {any[]} words */
function honoMiddleware(...words) {
  const [rules, { variables, onRefusal, address }] = rulesAndOptions(words);

  /**
   * @param {Step} step
   * @param {any} c Hono's context
   * @param {() => Promise<void>} next
   */
  async function handle(step, c, next) {
    const refuse = step.route?.limit.onRefusal ?? onRefusal;
    /** @type {Response | undefined} */
    let inner;
    const response = await enforceFetch(step, {
      request: c.req.raw,
      subject: c,
      context: c.env,
      address: address && (() => address(c)),
      readAgain: () => c.req.arrayBuffer(),
      show: (decision) => c.set("penstock", decision),
      async proceed(request) {
        if (request !== c.req.raw) Object.assign(c.req, { raw: request, bodyCache: {} });
        await next();
        // Without a response, Hono reports the handler's mistake itself.
        return (inner = c.finalized ? c.res : undefined);
      },
      refuse(refusal) {
        c.status(refusal.status);
        if (refuse) return refuse(refusal, c);
        return c.body(refusal.body, refusal.status, { "Content-Type": refusal.contentType });
      },
    });
    if (response === inner) return;
    // Otherwise Hono would put the old response's headers over the new one's.
    if (inner) c.res = undefined;
    c.res = response;
  }

  /** @type {(c: any, next: () => Promise<void>) => Promise<void>} */
  const penstock = (c, next) => handle({ rules, variables }, c, next);

  /** @type {Map<string, RouteLimit[]>} those of each method and pattern, in the order they run */
  const limitsAt = new Map();

  /** @type {(text: unknown, options: unknown) => typeof penstock} */
  function limit(text, options) {
    const own = new RouteLimit(rules, limitOptions(text, options));
    /** @type {Map<string, Route>} */
    const routes = new Map();
    return function penstockLimit(c, next) {
      const { method, path } = c.req.matchedRoutes[c.req.routeIndex];
      const place = `${method} ${path}`;
      let route = routes.get(place);
      if (!route) {
        const before = limitsAt.get(place) ?? [];
        routes.set(place, (route = own.at(method === "ALL" ? "" : method, path, before)));
        limitsAt.set(place, [...before, own]);
      }
      return handle({ rules, variables, route }, c, next);
    };
  }

  return Object.assign(penstock, { rules, limit });
}

module.exports = { fetchMiddleware, honoMiddleware };
