"use strict";
// Under `limit: auto`, a request has its slot until the response's header, except while the app
// waits for its body.

const { addon } = require("./native");

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { RequestHandle } from "./addon-types" */

/**
 * @param {any} object
 * @param {string} method
 * @param {(first: unknown) => void} then gets each call's first argument, after that call
 */
function after(object, method, then) {
  const original = object[method];
  if (typeof original !== "function") return;
  object[method] = /** @param {unknown[]} words */ function (...words) {
    const result = Reflect.apply(original, this, words);
    then(words[0]);
    return result;
  };
}

/**
 * The app waits while it is reading and has had all that came. A listener of our own would start
 * the stream, or take its data.
 * @param {IncomingMessage} request
 * @param {RequestHandle} transaction
 */
function reportUpload(request, transaction) {
  let isWaiting = false;
  let hasEnded = request.complete || request.readableEnded;
  function update() {
    const isReading = request.readableFlowing || request.listenerCount("readable") > 0;
    if (isWaiting === (isReading && !hasEnded && !request.readableLength)) return;
    isWaiting = !isWaiting;
    addon.reportUpload(transaction, isWaiting ? 1 : 0);
  }
  const hasBody = request.headers["content-length"] || request.headers["transfer-encoding"];
  if (hasEnded || !request.readable || (!hasBody && request.httpVersionMajor === 1)) return;
  after(request, "read", update);
  after(request, "push", (part) => {
    hasEnded ||= part === null;
    update();
  });
  update();
}

/**
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 * @param {RequestHandle} transaction
 */
function reportSlot(request, response, transaction) {
  reportUpload(request, transaction);
  after(response, "writeHead", () => addon.reportStatus(transaction, response.statusCode));
}

module.exports = { reportSlot };
