"use strict";

const { addHeaders, refusalOf } = require("./answers");
const { enforce } = require("./enforce");
const { asError } = require("./inputs");
const { RouteLimit, limitOptions } = require("./route");
const { rulesAndOptions } = require("./rules");

/** @import { Answer } from "./addon-types" */
/** @import { Step } from "./inputs" */
/** @import * as api from "./index" */

const HOOKS = ["onRequest", "preValidation", "preHandler"];

/** Marks the config of a route whose limits have their hooks. */
const HOOKED = Symbol("penstock");

/** @param {string} hook */
function checkedHook(hook) {
  if (!HOOKS.includes(hook)) throw new TypeError(`hook is one of ${HOOKS.join(", ")}`);
  return hook;
}

/**
 * @param {Step} step
 * @param {Function | undefined} onRefusal
 * @returns {(request: any, reply: any, done: (error?: unknown) => void) => void}
 */
function hookFor(step, onRefusal) {
  return function penstock(request, reply, done) {
    /** @param {Answer} answer */
    function answered(answer) {
      const [status, headers, type, body] = answer;
      if (reply.sent) return;
      addHeaders(reply.raw, headers);
      if (status === 200) return done();
      reply.code(status);
      if (!onRefusal) return void reply.type(type).send(Buffer.from(body, "latin1"));
      (async () => {
        const payload = await onRefusal(refusalOf(answer), request, reply);
        if (payload !== undefined && !reply.sent) reply.send(payload);
      })().catch((error) => done(asError(error)));
    }
    enforce(step, request.raw, reply.raw, request, answered, done);
  };
}

/**
 * Fastify adds a HEAD route for each GET, and that must not have a count of its own.
 * @param {string | string[]} method
 */
function methodOf(method) {
  return [...new Set([method].flat().map((each) => (each === "HEAD" ? "GET" : each)))].join();
}

/** @type {typeof api.fastifyPlugin} */
async function fastifyPlugin(fastify, options = {}) {
  const [rules, { variables, onRefusal }] = rulesAndOptions(
    "rules" in options ? [options.rules, options] : [options],
  );
  const fileHook = checkedHook(options.hook ?? "onRequest");
  if (!fastify.hasDecorator("penstock")) fastify.decorate("penstock", rules);
  /** @type {WeakMap<object, string>} a GET's methods, by its handler, for the HEAD that follows */
  const methodsByHandler = new WeakMap();

  fastify.addHook("onRoute", (/** @type {any} */ route) => {
    const given = route.config?.penstock;
    if (given === undefined || route.config[HOOKED]) return;
    route.config = { ...route.config, [HOOKED]: true };
    const method =
      (route.method === "HEAD" && methodsByHandler.get(route.handler)) || methodOf(route.method);
    if (method.split(",").includes("GET")) methodsByHandler.set(route.handler, method);
    const isSeveral = Array.isArray(given) && given.some((each) => typeof each !== "string");
    /** @type {RouteLimit[]} */
    const before = [];
    for (const each of isSeveral ? given : [given]) {
      const { hook, ...own } = limitOptions(each);
      const limit = new RouteLimit(rules, own);
      const added = limit.at(method, route.url.replace(/\/$/, ""), [...before]).add();
      before.push(limit);
      // A function can then use the body, and what the route's authentication has found.
      const name = checkedHook(hook ?? (limit.hasFunctions ? "preHandler" : fileHook));
      const enforcer = hookFor({ rules, variables, route: added }, limit.onRefusal ?? onRefusal);
      route[name] = [route[name] ?? [], enforcer].flat();
    }
  });

  const enforceFile = hookFor({ rules, variables }, onRefusal);
  /** @type {typeof enforceFile} */
  function penstock(request, reply, done) {
    const config = request.routeOptions?.config;
    if (config?.penstock === undefined || config[HOOKED]) return enforceFile(request, reply, done);
    const cure = "await app.register(fastifyPlugin) before you add it";
    done(new Error(`the route ${config.url} was added before Penstock was ready; ${cure}`));
  }
  fastify.addHook(fileHook, penstock);
}

// So that the hooks apply to the routes of the scope that registers the plugin.
Object.assign(fastifyPlugin, { [Symbol.for("skip-override")]: true });

module.exports = { fastifyPlugin };
