"use strict";
// What the app's own functions say about a request. Any of them may be async.

const { keyTexts } = require("./route");
const { variableTexts } = require("./variables");

/** @import { Route } from "./route" */
/** @import { Rules } from "./rules" */

/**
 * A file's rules, or one route's.
 * @typedef {object} Step
 * @property {Rules} rules
 * @property {(request: any) => unknown} [variables]
 * @property {Route} [route]
 */

/**
 * @typedef {object} Inputs
 * @property {string[]} variables names and values in turn
 * @property {number} route its number, or 0
 * @property {string[]} [key]
 * @property {string[]} [own] those of the variables that the limit's own functions gave
 */

/** @param {any} value */
function isPending(value) {
  return typeof value?.then === "function";
}

/**
 * To Express, a falsy error lets the request through, and "route" skips to the next route.
 * @param {unknown} error
 */
function asError(error) {
  return Object(error) === error
    ? error
    : new Error(`a function was rejected with ${String(error)}`);
}

/**
 * A failure becomes a rejection. It then reaches the framework as the request's error, and leaves
 * no other function's promise unhandled.
 * @param {((argument: any) => any) | undefined} read
 * @param {unknown} argument
 */
function call(read, argument) {
  try {
    return read?.(argument);
  } catch (error) {
    return Promise.reject(error);
  }
}

/**
 * @param {Step} step
 * @param {unknown} request as the framework gives it to the app
 * @returns {Inputs | Promise<Inputs>}
 */
function gather({ variables, route }, request) {
  if (!route) {
    const given = variables?.(request);
    if (isPending(given)) return Promise.resolve(given).then(fileInputs);
    return fileInputs(given);
  }
  const { key, sources } = route.limit;
  const values = [
    call(() => route.number(), undefined),
    call(variables, request),
    call(key, request),
    ...sources.map(([, read]) => call(read, request)),
  ];
  /** @param {any[]} values */
  function routeInputs([number, given, parts, ...others]) {
    const own = sources.flatMap(([name, , text], i) => [name, text(others[i])]);
    return {
      variables: [...own, ...variableTexts(given)],
      own,
      route: number,
      key: keyTexts(parts),
    };
  }
  return values.some(isPending) ? Promise.all(values).then(routeInputs) : call(routeInputs, values);
}

/**
 * @param {any} variables
 * @returns {Inputs}
 */
function fileInputs(variables) {
  return { variables: variableTexts(variables), route: 0, key: undefined };
}

module.exports = { asError, gather };
