"use strict";
// Passing a request's body to the rules that read it, and then to the app; and passing a model's
// response to the rules that charge by it.

const { addon } = require("./native");
const { PIECE_BYTES, Spool } = require("./spool");

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Edit, RequestHandle } from "./addon-types" */

/**
 * @typedef {object} Body
 * @property {(edit: Edit | undefined) => void} handOver gives it to the app
 * @property {() => void} close
 * @property {string[]} [headers] to describe the request with, in place of its own
 */

const NOTHING = Buffer.alloc(0);

/**
 * Changes a header, if the request has it.
 * @param {IncomingMessage} request
 * @param {string} name in lower case
 * @param {string} value
 */
function replaceHeader({ headers, rawHeaders = [] }, name, value) {
  if (name in headers) headers[name] = value;
  for (let i = 0; i < rawHeaders.length; i += 2) {
    if (rawHeaders[i].toLowerCase() === name) rawHeaders[i + 1] = value;
  }
}

/**
 * @param {any} request
 * @param {Spool} spool
 * @param {Edit | undefined} edit
 */
function replay(request, spool, edit) {
  if (edit) {
    replaceHeader(request, "content-length", String(spool.size - edit[1] + edit[2].length));
  }
  const pieces = spool.edited(edit);
  if (request._readableState.ended) {
    if (spool.size) request.unshift(Buffer.concat([...pieces]));
    return;
  }
  request._read = () => {
    try {
      request.push(pieces.next().value ?? null);
    } catch (error) {
      request.destroy(error);
    }
  };
  request._read();
}

/**
 * The app has to find the stream unread, so its bytes are taken as they are pushed into it.
 * @param {any} request
 * @param {RequestHandle} transaction
 * @param {() => void} done
 * @param {(error: unknown) => void} failed
 * @returns {Body}
 */
function readStream(request, transaction, done, failed) {
  const spool = new Spool();
  const { push } = request;
  let isReading = true;
  let hasEnded = false;
  /** @param {Buffer | string | null} piece */
  function take(piece) {
    if (piece === null) hasEnded = true;
    else setImmediate(() => hasEnded || request._read(PIECE_BYTES));
    if (!isReading) return true; // The rest of a body that is refused is discarded.
    try {
      const bytes = typeof piece === "string" ? Buffer.from(piece) : piece;
      if (bytes) spool.add(bytes);
      isReading = bytes !== null && addon.addBody(transaction, bytes);
      if (!isReading) process.nextTick(done);
    } catch (error) {
      isReading = false;
      process.nextTick(failed, error);
    }
    return true;
  }
  const wasReading = request._readableState.reading;
  request._readableState.reading = true; // so that read() asks for no more
  if (request.readableLength) take(request.read(request.readableLength));
  request._readableState.reading = wasReading;
  request.push = take;
  if (request._readableState.ended) take(null);
  else if (!wasReading) request._read(PIECE_BYTES);
  return {
    handOver(edit) {
      request.push = push;
      replay(request, spool, edit);
    },
    close() {
      isReading = false;
      spool.close();
    },
  };
}

/**
 * @param {{ body?: unknown }} holder
 * @param {RequestHandle} transaction
 * @param {string[]} headers
 * @returns {Body}
 */
function readParsed(holder, transaction, headers) {
  const { body } = holder;
  const isRaw = typeof body === "string" || body instanceof Uint8Array;
  const bytes = Buffer.from(isRaw ? /** @type {string} */ (body) : JSON.stringify(body));
  const stale = isRaw ? /^content-(length|encoding)$/i : /^content-(length|encoding|type)$/i;
  addon.addBody(transaction, bytes);
  return {
    headers: headers.filter((_, i) => !stale.test(headers[i - (i % 2)])),
    handOver(edit) {
      if (!edit) return;
      const [offset, size, text] = edit;
      const edited = `${bytes.subarray(0, offset)}${text}${bytes.subarray(offset + size)}`;
      if (!isRaw) holder.body = JSON.parse(edited);
      else holder.body = typeof body === "string" ? edited : Buffer.from(edited);
    },
    close() {},
  };
}

/**
 * Calls `done` in a later tick, once the rules have seen enough of the body.
 * @param {IncomingMessage} request
 * @param {{ body?: unknown }} holder where the framework keeps a body that it has parsed
 * @param {RequestHandle} transaction
 * @param {string[]} headers the request's names and values in turn
 * @param {() => void} done
 * @param {(error: unknown) => void} failed
 * @returns {Body}
 */
function readBody(request, holder, transaction, headers, done, failed) {
  const isUnread = request.readable && !request.readableDidRead && !request.readableEncoding;
  if (isUnread && !request.headers.upgrade) return readStream(request, transaction, done, failed);
  const { "content-length": length, "transfer-encoding": framing } = request.headers;
  const hasBody = Number(length) > 0 || framing !== undefined || request.readableDidRead;
  if (isUnread && hasBody) return readStream(request, transaction, done, failed);
  if (hasBody && holder.body === undefined) {
    throw new Error(
      "a rule needs the request's body, which is gone; put Penstock before its reader",
    );
  }
  process.nextTick(done);
  const isParsed = holder.body !== undefined && (hasBody || !("_readableState" in request));
  return isParsed ? readParsed(holder, transaction, headers) : { handOver() {}, close() {} };
}

/** @param {any} headers in any form that writeHead takes */
function withoutLength(headers) {
  const isKept = (/** @type {unknown} */ name) => String(name).toLowerCase() !== "content-length";
  if (!Array.isArray(headers)) {
    return Object.fromEntries(Object.entries(headers).filter(([name]) => isKept(name)));
  }
  return headers.filter((each, i) => isKept(Array.isArray(each) ? each[0] : headers[i - (i % 2)]));
}

/**
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 * @param {RequestHandle} transaction
 * @param {boolean} mayShorten
 */
function measure(request, response, transaction, mayShorten) {
  replaceHeader(request, "accept-encoding", "identity");
  const methods = /** @type {Record<string, (...words: any[]) => any>} */ (
    /** @type {unknown} */ (response)
  );
  let isInside = false; // A made-up response's end() may call its write().
  for (const name of ["write", "end"]) {
    const original = methods[name];
    methods[name] = function (...words) {
      if (isInside) return Reflect.apply(original, this, words);
      const [part, encoding] = words;
      const isText = typeof part === "string";
      const given = isText ? Buffer.from(part, /** @type {any} */ (encoding?.trim?.())) : part;
      const bytes = given instanceof Uint8Array ? given : NOTHING;
      const sent = addon.passResponse(transaction, bytes, name === "end" ? 1 : 0);
      const callbacks = words.filter((word) => typeof word === "function");
      isInside = true;
      try {
        return Reflect.apply(original, this, sent ? [sent, ...callbacks] : words);
      } finally {
        isInside = false;
      }
    };
  }
  if (!mayShorten) return;
  const { writeHead } = methods;
  methods.writeHead = function (...words) {
    response.removeHeader("content-length");
    const kept = words.map((word) =>
      word && typeof word === "object" ? withoutLength(word) : word,
    );
    return Reflect.apply(writeHead, this, kept);
  };
}

module.exports = { measure, readBody };
