"use strict";
// Where in an Express app a limit was written. A request says only what its client sent, as in
// `baseUrl`, so the patterns come from the app's routers.

/** @import { RouteLimit, Route } from "./route" */

/**
 * @typedef {object} Place
 * @property {RouteLimit} limit
 * @property {object | undefined} route Express's, unless the limit was given to use()
 * @property {string} method
 * @property {string} pattern
 */

const ANY_METHOD_COUNT = 20; // app.all() lists every method that Node knows.
const MOUNT_END = "\\/?(?=\\/|$)";

/** @type {WeakMap<Function, RouteLimit>} */
const limitsByHandler = new WeakMap();
let limitCount = 0;

/** @param {unknown} path a string, a RegExp or a list of those */
function patternOf(path) {
  return [path]
    .flat(Infinity)
    .map((each) => (each instanceof RegExp ? each.source : String(each)))
    .join("|");
}

/**
 * Express 4 keeps only a regular expression, and the first releases of 5 keep nothing.
 * @param {any} layer
 */
function mountOf({ rawPath, slash, regexp, keys }) {
  if (rawPath !== undefined) return patternOf(rawPath);
  if (slash || regexp?.fast_slash) return "";
  if (!regexp) return "/*";
  let index = 0;
  return regexp.source
    .replaceAll(MOUNT_END, "")
    .replace(/\(\?:\\\/\(\[\^\\?\/\]\+\?\)\)/g, () => `/:${keys[index++]?.name}`)
    .replace(/(^|\|)\^/g, "$1")
    .replace(/\\([/.-])/g, "$1");
}

/** @param {string[]} parts */
function joinPatterns(...parts) {
  return parts.join("/").replace(/\/+/g, "/").replace(/\/$/, "");
}

/** @param {any[]} layers of one route */
function methodOf(layers) {
  const methods = new Set(layers.map((layer) => layer.method?.toUpperCase()));
  return methods.has(undefined) || methods.size > ANY_METHOD_COUNT ? "" : [...methods].join();
}

/** @param {any} handler an app, a router or neither */
function layersOf(handler) {
  const isApp = typeof handler?.set === "function" && typeof handler.handle === "function";
  const router = !isApp ? handler : handler.lazyrouter ? handler._router : handler.router;
  return Array.isArray(router?.stack) ? router.stack : [];
}

/**
 * The limits, in the order in which they were written. A router that is mounted twice has the
 * place of its first mount.
 * @param {any} router
 * @param {string} prefix
 * @param {Set<unknown>} seen
 * @returns {Generator<Place>}
 */
function* placesIn(router, prefix, seen = new Set()) {
  if (seen.has(router)) return;
  seen.add(router);
  for (const layer of layersOf(router)) {
    const { route, handle } = layer;
    if (!route) {
      const pattern = joinPatterns(prefix, mountOf(layer));
      const limit = limitsByHandler.get(handle);
      if (limit) yield { limit, route, method: "", pattern: `${pattern}/*` };
      else yield* placesIn(handle, pattern, seen);
      continue;
    }
    for (const handler of new Set(route.stack.map((/** @type {any} */ each) => each.handle))) {
      const limit = limitsByHandler.get(handler);
      if (!limit) continue;
      const layers = route.stack.filter((/** @type {any} */ each) => each.handle === handler);
      const pattern = joinPatterns(prefix, patternOf(route.path));
      yield { limit, route, method: methodOf(layers), pattern };
    }
  }
}

/**
 * @param {any} app
 * @returns {string}
 */
function prefixOf(app) {
  return app?.parent ? joinPatterns(prefixOf(app.parent), patternOf(app.mountpath)) : "";
}

/**
 * An app that was given to a router's use() knows no parent, but the server's own app leads to it.
 * @param {any} request
 * @returns {Place[][]} for each app that may have the limit
 */
function placesFor({ app, socket }) {
  const outermost = socket?.server?.listeners?.("request") ?? [];
  return [...outermost, app].map((each) => [...placesIn(each, prefixOf(each))]);
}

/**
 * @param {RouteLimit} limit
 * @param {Function} handler the middleware that enforces it
 * @returns {(request: any) => Route}
 */
function routeFinder(limit, handler) {
  limitsByHandler.set(handler, limit);
  const number = ++limitCount;
  /** @type {WeakMap<object, Route>} by Express's route, or else by the handler */
  const routes = new WeakMap();

  /** @param {any} request */
  function find(request) {
    for (const places of placesFor(request)) {
      const own = places.filter((each) => each.limit === limit);
      // After next(), a request keeps the last route that it matched.
      const place = own.find((each) => each.route === request.route) ?? own.find((e) => !e.route);
      if (!place) continue;
      const { method, pattern } = place;
      const before = places
        .slice(0, places.indexOf(place))
        .filter((each) => each.method === method && each.pattern === pattern);
      return limit.at(
        method,
        pattern,
        before.map((each) => each.limit),
      );
    }
    // Another function calls it, so it is known only by its place among the process's limits.
    return limit.at("", `/*(${number})`);
  }

  return function routeFor(request) {
    const site = typeof request.route === "object" ? (request.route ?? handler) : handler;
    let route = limit.named ?? routes.get(site);
    if (!route) routes.set(site, (route = find(request)));
    return route;
  };
}

module.exports = { routeFinder };
