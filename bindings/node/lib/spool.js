"use strict";

const fs = require("node:fs");
const { randomUUID } = require("node:crypto");
const { tmpdir } = require("node:os");
const { join } = require("node:path");

/** @import { Edit } from "./addon-types" */

const PIECE_BYTES = 64 << 10;
const MEMORY_MAX_BYTES = 1 << 20;

/** Bytes in memory, or in a file without a name once there are many. Its writes only reach the
 * page cache, and so do not wait. */
class Spool {
  /** @type {Uint8Array[]} */
  #pieces = [];
  #descriptor = -1;
  size = 0;

  get isInFile() {
    return this.#descriptor >= 0;
  }

  /** @param {Uint8Array} piece */
  add(piece) {
    this.#pieces.push(piece);
    this.size += piece.length;
    if (this.size <= MEMORY_MAX_BYTES) return;
    if (this.#descriptor < 0) {
      const path = join(tmpdir(), `penstock-${randomUUID()}`);
      this.#descriptor = fs.openSync(path, "ax+", 0o600);
      fs.unlinkSync(path);
    }
    for (const each of this.#pieces.splice(0)) fs.appendFileSync(this.#descriptor, each);
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  *read(start, end) {
    const whole = Buffer.concat(this.#pieces);
    for (let at = start; at < end; at += PIECE_BYTES) {
      const size = Math.min(PIECE_BYTES, end - at);
      const piece = whole.length ? whole.subarray(at, at + size) : Buffer.alloc(size);
      if (!whole.length) fs.readSync(this.#descriptor, piece, 0, size, at);
      yield piece;
    }
  }

  /** @param {Edit} edit */
  *edited([offset, size, text] = [0, 0, ""]) {
    yield* this.read(0, offset);
    if (text) yield Buffer.from(text);
    yield* this.read(offset + size, this.size);
  }

  close() {
    if (this.#descriptor >= 0) fs.closeSync(this.#descriptor);
    this.#descriptor = -1;
  }
}

module.exports = { PIECE_BYTES, Spool };
