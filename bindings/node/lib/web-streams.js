"use strict";
// The bodies of a Request and a Response, on their way through the rules.

const { addon } = require("./native");

/** @import { Edit, RequestHandle } from "./addon-types" */
/** @import { Spool } from "./spool" */

const NOTHING = new Uint8Array();
const ON_DEMAND = { highWaterMark: 0 };

/**
 * Reads a body until the rules have seen enough of it.
 * @param {ReadableStream<Uint8Array>} body
 * @param {RequestHandle} transaction
 * @param {Spool} spool
 */
async function readInto(body, transaction, spool) {
  const reader = body.getReader();
  for (let part; !(part = await reader.read()).done;) {
    if (!addon.addBody(transaction, part.value)) {
      // Cancelling would close the connection before the refusal is sent.
      reader.releaseLock();
      return void body.pipeTo(new WritableStream()).catch(() => {});
    }
    spool.add(part.value);
  }
}

/**
 * @param {Spool} spool
 * @param {Edit | undefined} edit
 */
function replay(spool, edit) {
  const pieces = spool.edited(edit);
  return new ReadableStream(
    {
      pull(controller) {
        const { value } = pieces.next();
        if (value) return controller.enqueue(value);
        spool.close();
        controller.close();
      },
      cancel: () => spool.close(),
    },
    ON_DEMAND,
  );
}

/**
 * Under `limit: auto`, the time in which the app waits for the body is not the backend's.
 * @param {ReadableStream<Uint8Array>} body
 * @param {RequestHandle} transaction
 */
function reportingUpload(body, transaction) {
  const reader = body.getReader();
  return new ReadableStream(
    {
      async pull(controller) {
        addon.reportUpload(transaction, 1);
        const part = await reader.read().finally(() => addon.reportUpload(transaction, 0));
        if (part.done) controller.close();
        else controller.enqueue(part.value);
      },
      cancel: (reason) => reader.cancel(reason),
    },
    ON_DEMAND,
  );
}

/**
 * Calls `ended` when the body has been read, has failed or is cancelled.
 * @param {ReadableStream<Uint8Array | string>} body
 * @param {RequestHandle | undefined} measurer the transaction that charges by the body
 * @param {() => void} ended
 */
function watchBody(body, measurer, ended) {
  const reader = body.getReader();
  /** @param {ReadableStreamDefaultController} controller */
  async function pull(controller) {
    for (;;) {
      const { done, value = NOTHING } = await reader.read();
      const bytes = typeof value === "string" ? Buffer.from(value) : value;
      const sent = (measurer && addon.passResponse(measurer, bytes, done ? 1 : 0)) ?? bytes;
      if (done) ended();
      if (sent.byteLength) controller.enqueue(sent);
      if (done) controller.close();
      if (done || sent.byteLength) return;
    }
  }
  return new ReadableStream(
    {
      pull: (controller) =>
        pull(controller).catch((error) => {
          ended();
          throw error;
        }),
      cancel(reason) {
        ended();
        return reader.cancel(reason);
      },
    },
    ON_DEMAND,
  );
}

module.exports = { readInto, replay, reportingUpload, watchBody };
