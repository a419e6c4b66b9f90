"use strict";
// The values of the rules' var:NAME sources, as the texts that the addon takes.

/** @import * as api from "./index" */

/** @type {WeakMap<object, Record<string, string>>} */
const variablesByRequest = new WeakMap();

/**
 * Most objects have one and the same text, so their clients would share a count.
 * @param {string} name
 * @param {unknown} value
 */
function textOf(name, value) {
  if (Object(value) === value) {
    throw new TypeError(`the variable ${name} is an object; give a string or a number`);
  }
  return String(value ?? "");
}

/**
 * @param {api.Variables | undefined} variables
 * @returns {string[]} names and values in turn
 */
function variableTexts(variables) {
  const texts = [];
  for (const name in variables) texts.push(name, textOf(name, variables[name]));
  return texts;
}

/** @param {object} request */
function variablesOf(request) {
  const variables = variablesByRequest.get(request) ?? Object.create(null);
  variablesByRequest.set(request, variables);
  return variables;
}

/** @type {typeof api.setVariable} */
function setVariable(request, name, value) {
  const raw = "raw" in request ? request.raw : request;
  variablesOf(raw)[name] = textOf(name, value);
}

/**
 * For a request that the app gets in place of another.
 * @param {object} request
 * @param {object} replacement
 */
function shareVariables(request, replacement) {
  variablesByRequest.set(replacement, variablesOf(request));
}

/**
 * What setVariable has set comes first, and so takes the place of a given value.
 * @param {object} request
 * @param {string[]} given names and values in turn
 */
function currentVariables(request, given) {
  const set = variablesByRequest.get(request);
  return set ? [...variableTexts(set), ...given] : given;
}

module.exports = { currentVariables, setVariable, shareVariables, variableTexts };
