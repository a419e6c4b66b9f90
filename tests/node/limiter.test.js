"use strict";
// Needs --expose-gc. TEST_IN_REDIS is the URL of a Redis to test on as well.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { once } = require("node:events");
const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { after, describe, test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { Worker } = require("node:worker_threads");
const { Group, Limiter, Rules, middleware, setVariable } = require("penstock");

process.env.PENSTOCK_STORE = "memory:";
const folder = mkdtempSync(`${tmpdir()}/penstock-`);
after(() => rmSync(folder, { recursive: true }));
const shared = [`file:${folder}/state?size=1MiB`, process.env.TEST_IN_REDIS].filter(Boolean);

for (const store of ["memory:", ...shared]) {
  describe(store.split(":")[0], { concurrency: true }, () => {
    const open = (t, limit) => new Limiter(limit, { store, name: t.name + limit });

    test("every operation", async (t) => {
      const limiter = open(t, "10/h sliding-log");
      const taken = await limiter.take("k", { cost: 6 });
      assert.deepEqual([taken.allowed, taken.remaining, taken.retryAfterMs], [true, 4, 0]);
      await limiter.take(Buffer.from("k"));
      assert.equal(Math.round((await limiter.peek("k", { cost: 4 })).retryAfterMs / 60_000), 60);
      assert.equal((await limiter.take("k", { cost: 11 })).retryAfterMs, Infinity);
      assert.equal((await limiter.refund("k", { cost: 6, taken })).remaining, 9);
      assert.equal((await limiter.charge("k", { cost: 12 })).allowed, false);
      assert.equal((await limiter.refund("k", { cost: 5 })).remaining, 2);
      assert.equal((await limiter.ban("k", Infinity)).banned, true);
      assert.equal((await limiter.unban("k")).remaining, 2);
      assert.equal((await limiter.reset("k")).found, true);
      limiter.setLimit("20 per hour sliding-log");
      assert.equal(limiter.limit, "20/h sliding-log");
      await limiter.take(42);
      assert.equal((await limiter.take("42")).remaining, 18);
      assert.deepEqual(limiter.problems(), []);
    });

    test("a fraction of a cost is rounded up", async (t) => {
      const limiter = open(t, "10/h");
      assert.equal((await limiter.take("k", { cost: 2.1 })).remaining, 7);
      assert.equal((await new Group([{ limiter, key: "k", cost: 0.001 }]).charge()).remaining, 6);
      await assert.rejects(limiter.take("k", { cost: -0.5 }), RangeError);
    });

    test("a decision can be written as JSON, and cloned", async (t) => {
      const limiter = open(t, "2 concurrent");
      const decision = await new Group([{ limiter }, { limiter: open(t, "5/h") }]).take();
      const { allowed, lease, timeNs, each } = JSON.parse(JSON.stringify(decision));
      assert.deepEqual(
        [allowed, lease, timeNs, each[1].remaining],
        [true, `${decision.lease}`, `${decision.timeNs}`, 4],
      );
      assert.match(JSON.stringify(await limiter.peek()), /"remaining":1,/);
      assert.equal(structuredClone(decision).lease, decision.lease);
    });

    test("a key is its bytes, at any length", async (t) => {
      const limiter = open(t, "1/h");
      for (let length = 245; length < 265; length++) {
        const key = `${"a".repeat(length)}😀`;
        assert.equal((await limiter.take(key)).allowed, true);
        assert.equal((await limiter.take(Buffer.from(key))).allowed, false);
      }
    });

    test("a group is all or nothing", async (t) => {
      const site = open(t, "5/h");
      const group = new Group([
        { limiter: site, cost: 2 },
        { limiter: open(t, "1/h"), key: "ann" },
      ]);
      assert.equal((await group.take()).allowed, true);
      const refused = await group.take();
      assert.deepEqual(
        [refused.allowed, ...refused.each.map((each) => each.allowed)],
        [false, true, false],
      );
      assert.equal((await site.peek()).remaining, 3);
    });

    test("a wait that fails spends nothing", async (t) => {
      const limiter = open(t, "2/h");
      await limiter.wait("k");
      await assert.rejects(limiter.wait("k", { cost: 2, timeoutMs: 60_000 }), {
        code: "PENSTOCK_TIMED_OUT",
      });
      await assert.rejects(limiter.wait("k", { cost: 3 }), { code: "PENSTOCK_TOO_COSTLY" });
      await assert.rejects(limiter.wait("k", { cost: 2, signal: AbortSignal.timeout(50) }), {
        name: "TimeoutError",
      });
      await assert.rejects(limiter.wait("k", { signal: AbortSignal.abort() }), {
        name: "AbortError",
      });
      const waiting = limiter.wait("k", { cost: 2 });
      await sleep(50);
      await limiter.refund("k");
      assert.equal((await waiting).allowed, true);
    });

    test("a hold outlasts its lease", async (t) => {
      const limiter = open(t, "1 concurrent lease 900ms");
      const held = await limiter.hold("k");
      await assert.rejects(limiter.hold("k", { timeoutMs: 1500 }), { code: "PENSTOCK_TIMED_OUT" });
      held[Symbol.dispose]();
      held.release();
      const { lease } = await limiter.take("k");
      const results = [
        limiter.renew("k", lease),
        limiter.release("k", lease),
        limiter.renew("k", lease),
      ];
      assert.deepEqual(await Promise.all(results), [true, true, false]);
    });

    test("Retry-After makes everyone back off, for an hour at most", async (t) => {
      const limiter = open(t, "9/s");
      const date = new Date(Date.now() + 600_000).toUTCString();
      for (const [text, minutes] of [
        [null, 0],
        ["soon", 0],
        ["-5", 0],
        ["120", 2],
        [date, 10],
        ["9".repeat(400), 60],
      ]) {
        limiter.backOff(String(text), text);
        assert.equal(Math.round((await limiter.peek(String(text))).retryAfterMs / 60_000), minutes);
      }
    });
  });
}

test("allow() is for stores that answer at once, and for rates", () => {
  const limiter = new Limiter("2/h");
  assert.deepEqual(
    [1, 2, 3].map(() => limiter.allow("k")),
    [true, true, false],
  );
  assert.throws(() => new Limiter("1 concurrent").allow(), /hold\(\)/);
  assert.throws(() => new Limiter("1/s", { store: shared[1] }).allow(), /await take\(\)/);
});

test("worker threads share one limit, and can be ended in a wait", async () => {
  const program = `
    const { parentPort, workerData } = require("node:worker_threads");
    const limiter = new (require("penstock").Limiter)("300/366d", workerData);
    Promise.all(Array.from({ length: 200 }, () => limiter.take())).then((all) => {
      for (let i = 0; i < 50; i++) limiter.wait("other", { cost: 300 });
      parentPort.postMessage(all.filter((each) => each.allowed).length);
    });`;
  for (const store of shared) {
    const workers = [1, 2, 3].map(() => new Worker(program, { eval: true, workerData: { store } }));
    const counts = await Promise.all(workers.map((worker) => once(worker, "message")));
    await Promise.all(workers.map((worker) => worker.terminate()));
    assert.equal(
      counts.flat().reduce((a, b) => a + b),
      300,
    );
  }
});

test("close() ends thousands of waits, and a wait keeps its limiter alive", async () => {
  const limiter = new Limiter("1/h");
  limiter.allow();
  const waits = Array.from({ length: 20_000 }, () => limiter.wait().catch((error) => error.code));
  const unowned = ((own) => own.allow() && own.wait())(new Limiter("1/200ms"));
  await sleep(1);
  globalThis.gc();
  limiter.close();
  limiter.close();
  assert.deepEqual(new Set(await Promise.all(waits)), new Set(["PENSTOCK_CLOSED"]));
  assert.equal((await unowned).allowed, true);
  assert.throws(() => limiter.allow(), { code: "PENSTOCK_CLOSED" });
});

test("a process ends by itself, or when told to with waits pending", () => {
  writeFileSync(`${folder}/good.yaml`, "rules: [{name: a, limit: 1/h}]");
  const start = `import { Limiter, Rules } from ${JSON.stringify(require.resolve("penstock"))};
    new Rules("${folder}/good.yaml");
    const limiter = new Limiter("1 concurrent", { store: "${shared.at(-1)}" });
    await limiter.hold(process.pid);`;
  for (const end of ["", "limiter.wait(process.pid); setTimeout(process.exit, 50);"]) {
    const words = ["--input-type=module", "-e", `${start} ${end} console.log("ran")`];
    assert.equal(
      execFileSync(process.execPath, words, { timeout: 20_000, encoding: "utf8" }),
      "ran\n",
    );
  }
});

test("mistakes are ordinary errors", async () => {
  writeFileSync(`${folder}/wrong.yaml`, "rules: [{name: a}]");
  const limiter = new Limiter("1/s");
  assert.throws(() => new Limiter("1/fortnight"), {
    code: "PENSTOCK_INVALID",
    message: /fortnight/,
  });
  assert.throws(() => new Limiter("1/s", { store: "file:/nowhere/state" }), /folder/);
  assert.throws(() => new Rules(`${folder}/wrong.yaml`), /wrong.yaml:1:/);
  await assert.rejects(new Group([{ limiter }, { limiter: new Limiter("1/s") }]).take(), /store/);
  const isMisuse = (error) => error instanceof TypeError || error instanceof RangeError;
  for (const wrong of [
    null,
    -1.5,
    NaN,
    {},
    [],
    () => {},
    Symbol(),
    Object.create(Limiter.prototype),
  ]) {
    const calls = [
      () => new Limiter(wrong),
      () => new Limiter("1/s", { store: wrong }),
      () => new Group([{ limiter: wrong }]),
      () => new Rules(wrong, {}),
      () => limiter.allow(wrong),
      () => limiter.allow.call(wrong),
      () => limiter.take("k", { cost: wrong }),
      () => limiter.ban("k", wrong),
      () => limiter.wait("k", { timeoutMs: wrong }),
      () => limiter.release("k", wrong),
    ];
    for (const call of calls) await assert.rejects(async () => call(), isMisuse, String(call));
  }
});

test("a mistake with variables or a cost throws where it is made", () => {
  writeFileSync(`${folder}/plain.yaml`, "rules: []");
  const limit = middleware(`${folder}/plain.yaml`, { variables: () => ({ user: {} }) });
  assert.throws(() => limit({ headers: {} }, {}), /object/);
  assert.throws(() => setVariable({}, "model", { toString: 1 }), TypeError);
  assert.throws(() => new Limiter("1/s").allow("k", { cost: 5 }), /take\(\)/);
});

test("a million calls leak nothing", async () => {
  const limiter = new Limiter("1000000000/s");
  const long = "k".repeat(300);
  async function residentAfter(calls) {
    for (let i = 0; i < calls; i++) {
      limiter.allow(long);
      await (i % 10 ? limiter.take(long) : limiter.wait(long));
      if (i % 20_000 === 0) await sleep(0, globalThis.gc());
    }
    return process.memoryUsage.rss();
  }
  const before = await residentAfter(100_000);
  assert.ok((await residentAfter(500_000)) - before < 8e6);
});
