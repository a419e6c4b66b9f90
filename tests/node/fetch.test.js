"use strict";
// Limits on handlers that take a Request and give a Response.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { Hono } = require("hono");
const { cors } = require("hono/cors");
const { fetchMiddleware, honoMiddleware, setVariable } = require("penstock");
const { listen, noFile, ruleNames, rulesFile, statuses } = require("./support");

const from = (hostname) => ({ remoteAddr: { transport: "tcp", hostname } });
const ANN = from("192.0.2.1");
const ok = () => new Response("ok");
const request = (init, path = "/") => new Request(`http://shop.test${path}`, init);

async function statusOf(handler, init, context = ANN) {
  const response = await handler(request(init), context);
  await response.arrayBuffer();
  return response.status;
}

test("the client is the server's peer, and never a header of its own choice", async () => {
  const handler = fetchMiddleware(noFile())(ok, { route: "GET /", limit: "1/h" });
  const forged = { headers: { "X-Forwarded-For": "192.0.2.9", "X-Real-IP": "192.0.2.9" } };
  assert.equal(await statusOf(handler), 200);
  assert.equal(await statusOf(handler, forged), 429);
  assert.equal(await statusOf(handler, {}, from("192.0.2.2")), 200);
  assert.equal(await statusOf(handler, forged, from("127.0.0.1")), 200);
  assert.equal(await statusOf(handler, {}, from("192.0.2.9")), 429);
  await assert.rejects(statusOf(handler, forged, {}), /cannot tell the client's address/);

  const withLimits = fetchMiddleware({ ...noFile(), address: (_, { ip }) => ip });
  const own = withLimits(ok, { name: "a", limit: "1/h" });
  for (const status of [200, 429]) assert.equal(await statusOf(own, {}, { ip: "::2" }), status);
  await assert.rejects(statusOf(own, {}, {}), /cannot tell/);
  const keyed = withLimits(ok, { name: "b", limit: "1/h", key: () => "ann" });
  for (const status of [200, 429]) assert.equal(await statusOf(keyed, {}, {}), status);
});

test("under node:http, a handler needs no second argument", async (t) => {
  const withLimits = fetchMiddleware(rulesFile("{name: site, limit: 1/h}"));
  const handler = withLimits(ok);
  const server = await listen(t, async ({ headers }, response) => {
    await new Promise(setImmediate);
    response.writeHead((await handler(request({ headers }))).status).end();
  });
  assert.deepEqual(await statuses(server, ["/", "/"]), [200, 429]);
  const { allowed } = await withLimits.rules.peek("site", "127.0.0.1");
  assert.equal(allowed, false);
});

test("a limit needs a name, and a wrong one throws where it is written", () => {
  const withLimits = fetchMiddleware(noFile());
  assert.throws(() => withLimits(ok, { limit: "1/h" }), /needs a route/);
  assert.throws(() => withLimits(ok, { route: "GET /", limit: "1/hh" }), /hh/);
  assert.throws(() => honoMiddleware(noFile()).limit("1/hh"), /hh/);
});

test("a cap is released however the response ends", async () => {
  let respond;
  const limit = { route: "/", limit: "1 concurrent" };
  const handler = fetchMiddleware(noFile())((given) => respond(given), limit);
  const aborter = new AbortController();
  const endings = {
    closed: (response, source) => (source.close(), response.text()),
    cancelled: (response) => response.body.cancel(),
    failed: (response, source) => (source.error(new Error("x")), assert.rejects(response.text())),
    left: () => aborter.abort(),
  };
  for (const [name, end] of Object.entries(endings)) {
    let source;
    respond = () => new Response(new ReadableStream({ start: (given) => (source = given) }));
    const sent = request({ signal: aborter.signal });
    const response = await handler(sent, ANN);
    respond = ok;
    assert.equal(await statusOf(handler), 429, name);
    await end(response, source);
    assert.equal(await statusOf(handler), 200, `${name} ${sent.url}`);
  }
  await handler(request({ method: "HEAD" }), ANN);
  for (respond of [() => undefined, () => Response.redirect("http://shop.test/a")]) {
    assert.notEqual((await handler(request(), ANN))?.status, 429);
  }
  respond = () => Promise.reject(new Error("failed"));
  await assert.rejects(statusOf(handler), /failed/);
  respond = ok;
  assert.equal(await statusOf(handler), 200);
});

test("a response is left as it is unless its end matters", async () => {
  const [plain, shared] = [ok(), new Response(null)];
  const withLimits = fetchMiddleware(noFile());
  const limit = { route: "/", limit: "9/h", cost: () => 1 };
  assert.equal(await withLimits(() => plain, limit)(request(), ANN), plain);
  assert.match(plain.headers.get("RateLimit"), /r=8/);
  await withLimits(() => shared, limit)(request(), ANN);
  assert.equal(shared.headers.get("RateLimit"), null);
});

test("a variable that is set while the body streams is the final cost", async () => {
  const withLimits = fetchMiddleware(noFile());
  const pull = (given) => (controller) => (setVariable(given, "used", 7), controller.close());
  const stream = (given) =>
    new Response(new ReadableStream({ pull: pull(given) }, { highWaterMark: 0 }));
  await statusOf(withLimits(stream, { name: "a", limit: "10/h", finalCost: "var:used" }));
  assert.equal((await withLimits.rules.peek("a", "192.0.2.1", { cost: 0 })).remaining, 3);
});

test("the status that Next.js throws counts as the response's", async () => {
  const error = Object.assign(new Error(), { digest: "NEXT_HTTP_ERROR_FALLBACK;401" });
  const limit = { name: "a", limit: "1/h", countOn: [401] };
  const handler = fetchMiddleware(noFile())(() => Promise.reject(error), limit);
  await assert.rejects(statusOf(handler));
  assert.equal(await statusOf(handler), 429);
});

test("the app gets a body that the rules have read, whatever its size", async () => {
  const withLimits = fetchMiddleware(rulesFile("{name: login, key: 'json:user', limit: 2/h}"));
  const handler = withLimits((given) => new Response(given.body), { route: "/", limit: "9/h" });
  const init = (image) => ({
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ image, user: "ann" }),
  });
  for (const sent of [init(""), init("A".repeat(3_000_000))]) {
    assert.ok((await (await handler(request(sent), ANN)).text()) === sent.body);
  }
  assert.equal(await statusOf(handler, init("")), 429);
  const read = request(init(""));
  await read.text();
  await assert.rejects(handler(read, ANN), /before its reader/);
});

test("a route's refusal undoes the file's take, and the app can write it", async () => {
  const onRefusal = ({ rule, status }, { penstock }) =>
    Response.json([rule, penstock.remaining], { status });
  const withLimits = fetchMiddleware(rulesFile("{name: site, limit: 2/h}"), { onRefusal });
  const login = withLimits(withLimits(ok), { route: "POST /login", limit: "1/h" });
  assert.equal(await statusOf(login), 200);
  const refused = await login(request(), ANN);
  assert.deepEqual([refused.status, await refused.json()], [429, ["POST:/login", 0]]);
  assert.ok(refused.headers.has("Retry-After"));
  for (const status of [200, 429]) assert.equal(await statusOf(withLimits(ok)), status);
});

test("in Hono, a limit is named after its route, and a refusal has the CORS headers", async () => {
  const limits = honoMiddleware(rulesFile("{name: site, limit: 4/h}"));
  const users = new Hono().onError(ok);
  users.get("/:id", limits.limit("2/h"), (c) => c.json(c.get("penstock").rules));
  const key = async (c) => (await c.req.json()).user;
  const onRefusal = (refusal, c) => c.text(`no: ${refusal.rule}`);
  const app = new Hono().use(cors(), limits).route("/shops/:shop", users);
  app.post("/login", limits.limit("9/h"), limits.limit("1/h", { key, onRefusal }), async (c) =>
    c.text(await key(c)),
  );
  const send = (path, init) => app.request(path, init, ANN);
  const first = await send("/shops/a/1");
  assert.equal((await first.json())["GET:/shops/:shop/:id"].remaining, 1);
  assert.match(first.headers.get("RateLimit"), /^"site";r=3;.*, "GET:[^"]*";r=1;/);
  assert.equal((await send("/shops/b/2", { method: "HEAD" })).status, 200);
  const refused = await send("/shops/c/3");
  assert.deepEqual(
    [refused.status, refused.headers.get("Access-Control-Allow-Origin")],
    [429, "*"],
  );
  assert.ok(refused.headers.has("Retry-After"));
  for (const [user, status, text] of [
    ["ann", 200, "ann"],
    ["ann", 429, "no: POST:/login#2"],
    ["bob", 200, "bob"],
  ]) {
    const response = await send("/login", { method: "POST", body: JSON.stringify({ user }) });
    assert.deepEqual([response.status, await response.text()], [status, text]);
  }
  const names = ["GET:/shops/:shop/:id", "POST:/login", "POST:/login#2", "site"];
  assert.deepEqual(ruleNames(limits.rules), names);
});
