"use strict";
// Limits beside the routes of Express and Fastify, and deciding by a rule. TEST_IN_REDIS is the URL
// of a Redis.

const assert = require("node:assert/strict");
const { writeFileSync } = require("node:fs");
const { describe, test } = require("node:test");
const fastify = require("fastify");
const { Limiter, Rules, fastifyPlugin, fetchMiddleware, middleware } = require("penstock");
const { folder, listen, noFile, ruleNames, rulesFile, statuses } = require("./support");

const JSON_TYPE = { "Content-Type": "application/json" };
const ok = (request, response) => response.send("ok");
const post = async (server, path, body) =>
  (await statuses(server, [`POST ${path}`], JSON_TYPE, JSON.stringify(body)))[0];

for (const version of ["express", "express4"]) {
  const express = require(version);
  const newApp = () => express().set("env", "test").use(express.json());

  describe(version, () => {
    test("no spelling of a path gets a fresh count or a new rule", async (t) => {
      const limits = middleware(noFile());
      const users = express.Router().get("/:id", limits.limit("3/h"), ok);
      const server = await listen(t, newApp().use("/shops/:shop", users).use("/old", users));
      const paths = ["/shops/a/1", "HEAD /SHOPS/b/2/", "/old/3", "/Shops/%63/4", "/OLD/5"];
      assert.deepEqual(await statuses(server, paths), [200, 200, 200, 429, 429]);
      assert.deepEqual(ruleNames(limits.rules), ["GET:/shops/:shop/:id"]);
    });

    test("workers name the rules alike, whichever request comes first", async (t) => {
      const options = noFile();
      async function worker() {
        const limits = middleware(options);
        const [one, two] = ["1/h", "2/h"].map((text) => limits.limit(text));
        const wrapped = limits.limit("1/h");
        const app = newApp();
        app.use("/a", express.Router().get("/", one, ok));
        app.use("/b", express().get("/", one, ok));
        app.use(express.Router().use("/c", express().all("/", one, ok)));
        const only = (name) => (request, _, next) =>
          next(request.query.x === name ? null : "route");
        app.get("/d", only("1"), one, ok).get("/d", only("2"), two, ok);
        app.route("/e").get(one, ok).put(one, ok).post(ok);
        app.use("/f", two, ok);
        app.get("/g", limits.limit("1/h", { name: "shared" }), ok);
        app.get("/h", limits.limit("1/h", { name: "shared" }), ok);
        app.get("/i", (...words) => wrapped(...words), ok);
        return Object.assign(await listen(t, app), { limits });
      }
      const [first, second] = [await worker(), await worker()];
      const paths = ["/a", "/b", "/c", "/d?x=1", "/d?x=2", "/d?x=2", "/e", "/f/1", "/f/2", "/g"];
      assert.deepEqual(await statuses(first, paths), Array(10).fill(200));
      const again = [...paths.reverse(), "/h", "PUT /e"];
      assert.deepEqual(await statuses(second, again), Array(12).fill(429));
      const names = "/c /f/* GET,PUT:/e GET:/a GET:/b GET:/d GET:/d#2 shared".split(" ");
      assert.deepEqual(ruleNames(second.limits.rules), names);
      assert.deepEqual(await statuses(first, ["POST /e", "/i", "/I"]), [200, 200, 429]);
    });

    test("functions give the key and the cost, and a wrong one lets nothing through", async (t) => {
      const limits = middleware(noFile());
      const user = async (request) => request.body.user;
      const app = newApp();
      app.post("/a", limits.limit("10/h", { key: user, cost: async ({ body }) => body.n }), ok);
      app.post("/b", limits.limit("1/h", { key: ["ip", user] }), ok);
      const byTeam = limits.limit("1/h", { key: ({ body }) => body.team });
      app.post("/c", limits.limit("1/h", { key: user }), byTeam, ok);
      app.post("/d", limits.limit("1/h", { key: () => Promise.reject() }), ok);
      const named = (key) => limits.limit("1/h", { name: "both", key });
      app.post(
        "/e",
        named(user),
        named(user),
        named(({ body }) => body.team),
        ok,
      );
      const server = await listen(t, app);
      for (const [path, body, status] of [
        ["/a", { user: "ann", n: 8.5 }, 200],
        ["/a", { user: "ann", n: 2 }, 429],
        ["/a", { user: "bob", n: 10 }, 200],
        ["/a", { n: 10 }, 200],
        ["/a", { user: "", n: 1 }, 429],
        ["/a", { user: {}, n: 1 }, 500],
        ["/a", { user: "cat", n: -1 }, 500],
        ["/a", { user: "cat" }, 500],
        ["/b", { user: "ann" }, 200],
        ["/b", { user: "ann" }, 429],
        ["/b", { user: "bob" }, 200],
        ["/c", { user: "ann", team: "red" }, 200],
        ["/c", { user: "bob", team: "red" }, 429],
        ["/c", { user: "bob", team: "blue" }, 200],
        ["/c", { user: "red", team: "ann" }, 200],
        ["/d", {}, 500],
        ["/e", { user: "ann", team: "red" }, 200],
        ["/e", { user: "bob", team: "red" }, 429],
      ]) {
        assert.equal(await post(server, path, body), status, JSON.stringify([path, body]));
      }
      const elsewhere = { ...JSON_TYPE, "X-Forwarded-For": "192.0.2.1" };
      assert.deepEqual(await statuses(server, ["POST /b"], elsewhere, '{"user":"ann"}'), [200]);
    });

    test("a route's refusal undoes the file's take, and the app can write it", async (t) => {
      const onRefusal = async (refusal, request, response) =>
        response.json([refusal.rule, refusal.retryAfterMs > 0, request.penstock.remaining]);
      const limits = middleware(rulesFile("{name: site, limit: 3/h}"), { onRefusal });
      const app = newApp().use(limits);
      app.get("/a", limits.limit("1/h"), (request, response) => response.json(request.penstock));
      app.get("/b", limits.limit("0/h", { onRefusal: () => Promise.reject() }), ok);
      const server = await listen(t, app.get("/", ok));
      const { rules } = await (await fetch(`${server.url}/a`)).json();
      assert.deepEqual([rules.site.remaining, rules["GET:/a"].remaining], [2, 0]);
      const refused = await fetch(`${server.url}/a`);
      assert.deepEqual([refused.status, await refused.json()], [429, ["GET:/a", true, 0]]);
      assert.ok(refused.headers.has("Retry-After"));
      assert.match(refused.headers.get("RateLimit"), /^"GET:\/a";r=0[^,]*$/);
      assert.doesNotMatch(refused.headers.get("RateLimit-Policy"), /site/);
      const paths = ["/a", "/b", "/", "/", "/"];
      assert.deepEqual(await statuses(server, paths), [429, 429, 200, 200, 429]);
    });
  });
}

test("routers that keep no path still give each route one count", async (t) => {
  const express = require("express");
  const limits = middleware(noFile());
  const app = express();
  for (const path of ["/a", "/b"])
    app.use(path, express.Router().get("/x", limits.limit("1/h"), ok));
  for (const layer of app.router.stack) delete layer.rawPath;
  const paths = ["/b/x", "/a/x", "/A/x", "/B/x"];
  assert.deepEqual(await statuses(await listen(t, app), paths), [200, 200, 429, 429]);
  assert.deepEqual(ruleNames(limits.rules), ["GET:/*/x", "GET:/*/x#2"]);
});

const HEADERS_OF = {
  async express(t, rules) {
    const limits = middleware(rules);
    const app = require("express")().use(limits);
    app.get("/tight", limits.limit("1/h"), ok).get("/loose", limits.limit("9/h"), ok);
    const { url } = await listen(t, app);
    return async (path) => (await fetch(url + path)).headers;
  },
  async fastify(_, rules) {
    const app = fastify();
    await app.register(fastifyPlugin, { rules });
    app.get("/tight", { config: { penstock: "1/h" } }, async () => "ok");
    app.get("/loose", { config: { penstock: "9/h" } }, async () => "ok");
    return async (path) => new Headers((await app.inject(path)).headers);
  },
  fetch(_, rules) {
    const withLimits = fetchMiddleware(rules, { address: () => "192.0.2.1" });
    return async (route) => {
      const limit = route === "/tight" ? "1/h" : "9/h";
      const handler = withLimits(() => new Response("ok"), { route, limit });
      return (await handler(new Request(`http://localhost${route}`))).headers;
    };
  },
};

for (const [name, begin] of Object.entries(HEADERS_OF)) {
  test(`${name}'s headers show the tightest limit, and no take that was undone`, async (t) => {
    const settings = "store: 'memory:'\nx_ratelimit_headers: true";
    const headersOf = await begin(t, rulesFile("{name: site, limit: 4/h}", settings));
    async function shown(path) {
      const headers = await headersOf(path);
      const own = ["Limit", "Remaining"].map((each) => headers.get(`X-RateLimit-${each}`));
      return [headers.get("RateLimit").replace(/;t=\d+|GET:/g, ""), ...own];
    }
    assert.deepEqual(await shown("/tight"), ['"site";r=3, "/tight";r=0', "1", "0"]);
    assert.deepEqual(await shown("/tight"), ['"/tight";r=0', "1", "0"]);
    assert.deepEqual(await shown("/loose"), ['"site";r=2, "/loose";r=8', "4", "2"]);
  });
}

test("a mistake throws where it is written", () => {
  const limits = middleware(noFile());
  assert.throws(() => limits.limit("5/fortnight"), /fortnight/);
  assert.throws(() => limits.limit("5/fortnight", { name: "a" }), /fortnight/);
  assert.throws(() => limits.limit(5), /a limit, such as/);
  assert.throws(() => limits.limit("5/h", { keyGenerator() {} }), /no option keyGenerator/);
  assert.throws(() => limits.limit("5/h", { key: "heder:X" }), /heder/);
  assert.throws(() => limits.limit("5/h", { key: "customer:id" }), /customers/);
  assert.throws(() => limits.limit("auto"), /only in a rules file/);
  assert.throws(() => middleware(undefined), /a path is a string/);
  assert.throws(() => middleware({ rules: "rules.yaml" }), /first argument/);
  const withFile = middleware(rulesFile("{name: site, limit: 1/h}"));
  assert.throws(() => withFile.limit("5/fortnight", { key: "customer:id" }), /fortnight/);
  assert.throws(() => withFile.limit("5/h", { name: "site" }), /another rule is named site/);
});

test("a route can use the file's customers, and a response can refund it", async (t) => {
  writeFileSync(`${folder}/customers.csv`, "key,id,plan\nk,ann,pro\n");
  const limits = middleware(
    rulesFile(
      "{name: site, key: 'customer:plan', limit: 9/h}",
      "customers: {file: customers.csv, by: bearer}\nstore: 'memory:'",
    ),
  );
  const overrides = [{ name: "pro", limit: "2/h" }];
  const options = { key: "customer:id", plan: "customer:plan", overrides, refundOn: [404] };
  const app = require("express")().use(limits.limit("1/h", options)).get("/", ok);
  const paths = ["/none", "/none", "/", "/", "/"];
  const got = await statuses(await listen(t, app), paths, { Authorization: "Bearer k" });
  assert.deepEqual(got, [404, 404, 200, 200, 429]);
});

test("a route's first request waits for a reload, and the event loop does not", async (t) => {
  const path = rulesFile("", "store: 'memory:'\ncustomers: {file: slow.csv, by: bearer}");
  writeFileSync(`${folder}/slow.csv`, "key,id\nk,ann\n");
  const limits = middleware(path);
  const app = require("express")().get("/a", limits.limit("1/h"), ok).get("/free", ok);
  const server = await listen(t, app);
  const rows = Array.from({ length: 50_000 }, (_, i) => `k${i},c${i}\n`);
  writeFileSync(`${folder}/slow.csv`, `key,id\n${rows.join("")}`);
  const reload = limits.rules.reload();
  limits.limit("1/h", { name: "late" });
  assert.deepEqual(ruleNames(limits.rules), []);
  const [taken, got] = [limits.rules.take("late", "192.0.2.1"), statuses(server, ["/a", "/a"])];
  assert.deepEqual([(await taken).allowed, await got], [true, [200, 429]]);
  await reload;
});

test("a test suite can clear the counts, and turn limits off", async (t) => {
  const options = noFile();
  async function run(enabled) {
    const limits = middleware({ ...options, enabled });
    const show = (request, response) => response.json(request.penstock.remaining);
    const app = require("express")().get("/", limits.limit("1/h"), show);
    return [limits.rules, await listen(t, app)];
  }
  const [rules, server] = await run(true);
  assert.deepEqual(await statuses(server, ["/", "/"]), [200, 429]);
  rules.enabled = false;
  assert.deepEqual(await statuses(server, ["/", "/"]), [200, 200]);
  rules.enabled = true;
  await rules.clear();
  assert.deepEqual(await statuses(server, ["/", "/"]), [200, 429]);

  const [later, laterServer] = await run(false);
  assert.deepEqual(await statuses(laterServer, ["/"]), [200]);
  await later.clear();
  later.enabled = true;
  assert.deepEqual(await statuses(laterServer, ["/", "/"]), [200, 429]);
});

describe("fastify", () => {
  const config = (penstock) => ({ config: { penstock } });
  const hello = async () => "ok";
  async function codes(app, paths, payload) {
    const all = [];
    for (const each of paths) {
      const [url, method] = each.split(" ").reverse();
      all.push((await app.inject({ method, url, payload })).statusCode);
    }
    return all;
  }

  test("a route has one count, named after its pattern", async () => {
    const app = fastify();
    await app.register(fastifyPlugin, noFile());
    app.register(async (scope) => scope.get("/", config("3/h"), hello), { prefix: "/shops/:id" });
    app.route({ method: ["GET", "PUT"], url: "/b", ...config("2/h"), handler: hello });
    const paths = ["/shops/1", "HEAD /shops/2/", "/shops/3/", "HEAD /shops/4", "/shops/5"];
    assert.deepEqual(await codes(app, paths), [200, 200, 200, 429, 429]);
    assert.deepEqual(await codes(app, ["HEAD /b", "PUT /b", "/b"]), [200, 200, 429]);
    assert.deepEqual(ruleNames(app.penstock), ["GET,PUT:/b", "GET:/shops/:id"]);
  });

  test("a function sees the body and the route's authentication", async () => {
    const app = fastify();
    const onRefusal = (refusal, request) => ({
      by: refusal.rule,
      left: request.penstock.remaining,
    });
    await app.register(fastifyPlugin, { rules: rulesFile("{name: site, limit: 3/h}"), onRefusal });
    const preHandler = async (request) => void (request.user = request.body.user);
    const byUser = { limit: "5/h", key: async ({ user }) => user, cost: ({ body }) => body.n };
    app.post("/", { preHandler, ...config(["9/h", byUser]) }, hello);
    assert.deepEqual(await codes(app, ["POST /", "POST /"], { user: "ann", n: 3 }), [200, 429]);
    const refused = await app.inject({ method: "POST", url: "/", payload: { user: "ann", n: 3 } });
    assert.deepEqual(refused.json(), { by: "POST:/#2", left: 2 });
    assert.deepEqual(await codes(app, ["POST /"], { user: {}, n: 1 }), [500]);
    assert.deepEqual(await codes(app, ["POST /", "POST /"], { user: "bob", n: 1 }), [200, 429]);
  });

  test("a mistake is not silent", async () => {
    await assert.rejects(async () => fastify().register(fastifyPlugin, { rules: undefined }));
    const app = fastify();
    app.register(fastifyPlugin, noFile());
    app.get("/early", config("1/h"), hello);
    await app.after();
    assert.throws(() => app.get("/", config("5/fortnight"), hello), /fortnight/);
    assert.match((await app.inject("/early")).json().message, /await app.register/);
  });
});

for (const store of ["memory:", process.env.TEST_IN_REDIS]) {
  test(`deciding by a rule and a key, in ${store.split(":")[0]}`, async () => {
    const plans = "overrides: [{name: pro, limit: 9/h}, {name: free, limit: unlimited}]";
    const file = rulesFile(
      `{name: mail, key: 'var:user', limit: 5/h, cost: 2, ${plans}},
       {name: jobs, key: 'var:user', limit: 1 concurrent}`,
    );
    const rules = new Rules(file, { store });
    const left = async (options) => (await rules.peek("mail", "ann", options)).remaining;
    const taken = await rules.take("mail", "ann");
    assert.deepEqual([taken.allowed, taken.remaining, taken.bannedForMs], [true, 3, 0]);
    assert.equal(
      (await rules.take("mail", undefined, { variables: { user: "ann" } })).remaining,
      1,
    );
    assert.equal((await rules.take("mail", "ann")).allowed, false);
    assert.equal((await rules.refund("mail", "ann", { taken })).remaining, 3);
    assert.equal((await rules.charge("mail", "ann", { cost: 3 })).remaining, 0);
    assert.equal((await rules.take("mail", "bob", { plan: "pro" })).remaining, 7);
    assert.equal(await left({ plan: "free" }), Infinity);
    await rules.ban("mail", "ann", 7_200_000);
    assert.ok((await rules.peek("mail", "ann")).bannedForMs > 7_000_000);
    assert.equal((await rules.unban("mail", "ann")).found, true);
    await rules.reset("mail", "ann");
    assert.equal(await left({ cost: 0 }), 5);
    await assert.rejects(rules.take("male", "ann"), { code: "PENSTOCK_INVALID" });

    const job = await rules.take("jobs", "ann");
    assert.equal((await rules.take("jobs", "ann")).allowed, false);
    const signal = AbortSignal.timeout(5);
    await assert.rejects(rules.take("jobs", "ann", { waitMs: 60_000, signal }), /timeout/);
    const next = rules.take("jobs", "ann", { waitMs: 60_000 });
    job.release();
    assert.equal((await next).allowed, true);
    (await next).release();

    await rules.take("mail", "cat");
    await rules.clear();
    assert.equal((await rules.take("mail", "cat")).remaining, 3);
  });
}

test("a route's rule can be reset by its name and key", async (t) => {
  const limits = middleware(noFile());
  const app = require("express")();
  app.get("/a", limits.limit("1/h", { name: "a", key: () => "ann" }), ok);
  app.get("/b", limits.limit("1/h", { name: "b", key: ["ip", () => "ann"] }), ok);
  const server = await listen(t, app);
  for (const [name, key] of [
    ["a", "ann"],
    ["b", ["127.0.0.1", "ann"]],
  ]) {
    assert.deepEqual(await statuses(server, [`/${name}`, `/${name}`]), [200, 429]);
    await limits.rules.reset(name, key);
    assert.deepEqual(await statuses(server, [`/${name}`]), [200], name);
  }
});

test("a limiter's decision says how long its ban has left", async () => {
  const limiter = new Limiter("1/h ban 2h");
  assert.equal((await limiter.take()).bannedForMs, 0);
  assert.equal((await limiter.take()).bannedForMs, 7_200_000);
});
