"use strict";
// Times one contender in Node, and prints its figures: node-calls.js allow|take|flexible CALLS

const { Limiter } = require("penstock");
const { RateLimiterMemory } = require("rate-limiter-flexible");

const [work, calls] = process.argv.slice(2);
const ours = new Limiter("100000/h fixed-window");
const theirs = new RateLimiterMemory({ points: 100_000, duration: 3600 });
const everyKey = Array.from({ length: 10_000 }, (_, i) =>
  Buffer.from(`10.0.${Math.floor(i / 250)}.${i % 250}`).toString(),
);

/** @type {Record<string, (keys: string[]) => Promise<number>>} each gives how many were allowed */
const works = {
  async allow(keys, allowed = 0) {
    for (const key of keys) if (ours.allow(key)) allowed++;
    return allowed;
  },
  async take(keys, allowed = 0) {
    for (const key of keys) if ((await ours.take(key)).allowed) allowed++;
    return allowed;
  },
  async flexible(keys, allowed = 0) {
    for (const key of keys) if (await theirs.consume(key)) allowed++;
    return allowed;
  },
};

async function main() {
  const keys = Array.from(
    { length: Number(calls) },
    (_, i) => everyKey[(i * 7919) % everyKey.length],
  );
  await works[work](everyKey);
  const start = process.hrtime.bigint();
  const allowed = await works[work](keys);
  console.log(
    JSON.stringify({ ns: Number(process.hrtime.bigint() - start) / keys.length, allowed }),
  );
}

main();
