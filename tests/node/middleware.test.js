"use strict";
// The middleware in the hosts that apps put it in. TEST_IN_REDIS is the URL of a Redis.

const assert = require("node:assert/strict");
const { AsyncLocalStorage } = require("node:async_hooks");
const { EventEmitter, once } = require("node:events");
const { symlinkSync } = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const net = require("node:net");
const { text } = require("node:stream/consumers");
const { describe, test } = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const fastify = require("fastify");
const { createMocks } = require("node-mocks-http");
const serverless = require("serverless-http");
const { Server } = require("socket.io");
const { io } = require("socket.io-client");
const { Limiter, Rules, fastifyPlugin, middleware, setVariable } = require("penstock");
const { folder, listen, rulesFile, statuses } = require("./support");

async function listenWithFastify(t, app) {
  await app.ready();
  return listen(t, app.routing);
}

async function passing(server, path = "/") {
  return (await statuses(server, Array(6).fill(path))).filter((status) => status === 200).length;
}

const hello = (request, response) => response.end("Hello.");
const SITE = "{name: site, limit: 4/h}";
const USER = "{name: user, key: 'var:user', limit: 1/h}";

describe("a request that meets rules twice", () => {
  test("is counted once by one middleware, in an app and its router", async (t) => {
    const rules = new Rules(rulesFile(SITE));
    const limit = middleware(rules);
    const server = await listen(t, express().use(limit, express.Router().use(limit, hello)));
    assert.match((await fetch(server.url)).headers.get("RateLimit"), /^"site";r=3;t=\d+$/);
    assert.equal(await passing(server), 3);
    assert.match(rules.metrics(), /^penstock_checks_total{result="allowed"} 4$/m);
  });

  test("is counted once by two that load one file, in an app and a mounted one", async (t) => {
    const path = rulesFile("{name: site, match: {path: /v1/items}, limit: 4/h}");
    symlinkSync(path, `${folder}/link.yaml`);
    const mounted = express().use(middleware(`${folder}/link.yaml`), hello);
    const server = await listen(t, express().use(middleware(path)).use("/v1", mounted));
    assert.equal(await passing(server, "/v1/items"), 4);
  });

  test("takes one slot of a cap in Fastify", async (t) => {
    const rules = rulesFile("{name: cap, limit: 1 concurrent}");
    const app = fastify().register(fastifyPlugin, { rules });
    app.register(async (scope) => scope.register(fastifyPlugin, { rules }).get("/", () => "Hi."));
    assert.equal(await passing(await listenWithFastify(t, app)), 6);
  });

  test("is limited by both, if they are different files or stores", async (t) => {
    const inner = middleware(rulesFile("{name: site, limit: 3/h}"));
    assert.equal(
      await passing(await listen(t, express().use(middleware(rulesFile(SITE)), inner, hello))),
      3,
    );
    const path = rulesFile(SITE);
    const apart = middleware(path, { store: "memory:" });
    await passing(await listen(t, express().use(apart, hello)));
    assert.equal(await passing(await listen(t, express().use(middleware(path), apart, hello))), 0);
  });

  test("is still limited by a rule whose variable is known only later", async (t) => {
    const path = rulesFile(`${SITE}, ${USER.replace("1/h", "3/h")}`);
    const signedIn = middleware(path, { variables: () => ({ user: "ann" }) });
    const app = express().use(middleware(path), signedIn, signedIn, hello);
    assert.equal(await passing(await listen(t, app)), 3);
  });
});

describe("variables", () => {
  const users = ["/ann", "/bob", "/ann"];

  test("are awaited", async (t) => {
    const variables = async (request) => ({ user: await sleep(1, request.url) });
    const inExpress = express().use(middleware(rulesFile(USER), { variables }), hello);
    assert.deepEqual(await statuses(await listen(t, inExpress), users), [200, 200, 429]);
    const inFastify = fastify().register(fastifyPlugin, { rules: rulesFile(USER), variables });
    inFastify.get("/*", () => "Hello.");
    assert.deepEqual(await statuses(await listenWithFastify(t, inFastify), users), [200, 200, 429]);
  });

  test("that fail, or have an object as a value, reach the app's error handler", async (t) => {
    for (const [variables, message] of [
      [() => ({ user: { id: 1 } }), /variable user is an object/],
      [() => ({ user: Promise.resolve("ann") }), /variable user is an object/],
      [async () => ({ user: ["ann"] }), /variable user is an object/],
      [() => Promise.reject(new Error("no session")), /no session/],
      [() => Promise.reject(), /rejected/],
    ]) {
      const app = express().use(middleware(rulesFile(USER), { variables }), hello);
      // eslint-disable-next-line no-unused-vars -- Express knows an error handler by its length.
      app.use((error, request, response, next) => response.status(500).send(error.message));
      assert.match(await (await fetch((await listen(t, app)).url)).text(), message);
    }
    assert.throws(() => setVariable({}, "used", {}), /variable used is an object/);
  });
});

test("a handler runs in its own request's async context", async (t) => {
  const storage = new AsyncLocalStorage();
  for (const path of [
    rulesFile("{name: context, limit: 99/s}", `store: '${process.env.TEST_IN_REDIS}'`),
    rulesFile("{name: held, limit: 1 concurrent, wait: 10s}"),
  ]) {
    const app = express().use((request, response, next) => storage.run(request.url, next));
    app.use(middleware(path), async (request, response) => {
      await sleep(10);
      response.send(String(storage.getStore()));
    });
    const { url } = await listen(t, app);
    const paths = ["/a", "/b", "/c", "/d", "/e"];
    const seen = await Promise.all(paths.map(async (path) => (await fetch(url + path)).text()));
    assert.deepEqual(seen, paths);
  }
});

test("a final cost is read from the headers of writeHead", async (t) => {
  const rule = "{name: used, limit: 4/h, final_cost: 'header:X-Used'}";
  const withoutHeaders = () => rulesFile(rule, "store: 'memory:'\nratelimit_headers: none");
  const app = fastify().register(fastifyPlugin, { rules: withoutHeaders() });
  app.get("/", (request, reply) => reply.header("X-Used", 2).send("Hello."));
  assert.equal(await passing(await listenWithFastify(t, app)), 2);
  for (const words of [[{ "X-Used": 2 }], ["Fine", ["X-Used", "2"]], [[["X-Used", "2"]]]]) {
    const limit = middleware(withoutHeaders());
    const server = await listen(t, (request, response) =>
      limit(request, response, () => response.writeHead(200, ...words).end()),
    );
    assert.equal(await passing(server), 2);
  }
});

describe("a request with no connection", () => {
  const BY_KEY = "{name: key, key: 'header:X-Api-Key', limit: 1/h}";

  async function invoke(app, keys) {
    const handler = serverless(app);
    const all = [];
    for (const key of keys) {
      const headers = { "X-Api-Key": key, "Content-Type": "application/json" };
      const requestContext = { identity: { sourceIp: "192.0.2.1" } };
      const event = { httpMethod: "POST", path: "/", headers, body: "{}", requestContext };
      all.push((await handler(event, {})).statusCode);
    }
    return all;
  }

  test("shows its headers under serverless-http", async () => {
    const app = express().use(express.json(), middleware(rulesFile(BY_KEY)), hello);
    assert.deepEqual(await invoke(app, ["a", "b", "a"]), [200, 200, 429]);
  });

  test("frees its slot and pays its final cost under serverless-http", async () => {
    const rules = "{name: cap, limit: 1 concurrent}, {name: used, limit: 4/h, final_cost: 'var:n'}";
    const app = express().use(middleware(rulesFile(rules)), (request, response) => {
      response.on("finish", () => setVariable(request, "n", 2)).end();
    });
    assert.deepEqual(await invoke(app, ["a", "a", "a"]), [200, 200, 429]);
  });

  test("frees its slot as a test's mock, which never closes", async () => {
    const limit = middleware(rulesFile("{name: cap, limit: 1 concurrent}"));
    for (let i = 0; i < 2; i++) {
      const { req, res } = createMocks({}, { eventEmitter: EventEmitter });
      limit(req, res, () => res.status(204).end());
      assert.equal(res.statusCode, 204);
      await sleep(0);
    }
  });

  test("shows its headers as a test's mock", () => {
    const limit = middleware(rulesFile(BY_KEY));
    const statusFor = (key) => {
      const { req, res } = createMocks({ headers: { "X-Api-Key": key } });
      limit(req, res, () => res.status(204).end());
      return res.statusCode;
    };
    assert.deepEqual(["a", "b", "a"].map(statusFor), [204, 204, 429]);
  });
});

describe("auto", () => {
  const inFlight = (rules) => Number(/^penstock_auto_in_flight\S* (\d+)/m.exec(rules.metrics())[1]);

  test("is an error in a Limiter", () => {
    assert.throws(() => new Limiter("auto"), {
      code: "PENSTOCK_INVALID",
      message: /in middleware/,
    });
  });

  test("times an HTTP/2 handler up to its header, but for its wait for the body", async (t) => {
    const rules = new Rules(rulesFile("{name: backend, limit: auto}"));
    const limit = middleware(rules);
    const seen = [];
    async function handle(request, response) {
      await sleep(1);
      seen.push(inFlight(rules));
      const body = text(request);
      await sleep(1);
      seen.push(inFlight(rules));
      upload.end("body");
      assert.equal(await body, "body");
      seen.push(inFlight(rules));
      response.write(".");
      seen.push(inFlight(rules));
      response.end();
    }
    const server = http2.createServer((request, response) =>
      limit(request, response, () => handle(request, response)),
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    const client = http2.connect(`http://127.0.0.1:${server.address().port}`);
    t.after(() => client.close(() => server.close()));
    const upload = client.request({ ":method": "POST" });
    await text(upload);
    assert.deepEqual(seen, [1, 0, 1, 0]);
  });

  test("works without a connection", async () => {
    const rules = new Rules(rulesFile("{name: backend, limit: auto max 1}"));
    const echo = (request, response) => response.send(`${request.body} ${inFlight(rules)}`);
    const handler = serverless(express().use(middleware(rules), express.text(), echo));
    const event = {
      httpMethod: "POST",
      path: "/",
      body: "body",
      headers: { "content-type": "text/plain" },
    };
    for (let i = 0; i < 2; i++) assert.equal((await handler(event, {})).body, "body 1");
  });
});

describe("an upgrade", () => {
  function upgrade(server) {
    const socket = net.connect(server.address().port, "127.0.0.1").setEncoding("latin1");
    socket.write("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n");
    return socket;
  }

  async function listenForUpgrades(t, rule) {
    const limit = middleware(rulesFile(rule));
    return (await listen(t)).on("upgrade", (request, socket) =>
      limit(request, socket, () => {
        socket.write("HTTP/1.1 101 Switching Protocols\r\n\r\n");
        socket.pipe(socket);
      }),
    );
  }

  test("holds no slot under auto", async (t) => {
    const server = await listenForUpgrades(t, "{name: backend, limit: auto max 1}");
    for (let i = 0; i < 2; i++) {
      const socket = upgrade(server);
      t.after(() => socket.destroy());
      assert.match((await once(socket, "data"))[0], /^HTTP.1.1 101/);
    }
  });

  test("to Socket.IO holds a slot until it disconnects", async (t) => {
    const server = await listen(t);
    const sockets = new Server(server);
    sockets.engine.use(middleware(rulesFile("{name: sockets, limit: 1 concurrent}")));
    function connect() {
      const client = io(server.url, {
        transports: ["websocket"],
        reconnection: false,
        forceNew: true,
      });
      t.after(() => client.close());
      return new Promise((resolve) => {
        client.on("connect", () => resolve("connected"));
        client.on("connect_error", (error) => resolve(error.description.message));
      });
    }
    const accepted = once(server, "connection");
    assert.equal(await connect(), "connected");
    assert.match(await connect(), /429/);
    const [first] = await accepted;
    sockets.disconnectSockets(true);
    await once(first, "close");
    assert.equal(await connect(), "connected");
  });

  test("in node:http is refused on its socket", async (t) => {
    const server = await listenForUpgrades(t, "{name: upgrades, limit: 1/h}");
    const [allowed, refused] = [upgrade(server).end(), upgrade(server)];
    assert.match((await allowed.toArray()).join(""), /^HTTP\/1.1 101 /);
    const [head, body] = (await refused.toArray()).join("").split("\r\n\r\n");
    assert.match(head, /^HTTP\/1.1 429 Too Many Requests\r\n.*Retry-After: \d+\r\n/s);
    assert.match(head, new RegExp(`Content-Length: ${body.length}$`));
  });

  test("that is reset while it is held does not end the process", async (t) => {
    const server = await listenForUpgrades(t, "{name: held, limit: 1 concurrent, wait: 10s}");
    const first = upgrade(server);
    await once(first, "data");
    const held = upgrade(server);
    const [, socket] = await once(server, "upgrade");
    held.resetAndDestroy();
    await new Promise((closed) => socket.on("close", closed));
    first.end();
    assert.match((await upgrade(server).end().toArray()).join(""), /^HTTP\/1.1 101 /);
  });
});

describe("in an app that is mounted, or trusts every proxy", () => {
  test("rules match the whole path, however the request line gives it", async (t) => {
    const limit = middleware(rulesFile("{name: login, match: {path: /v1/login}, limit: 0/h}"));
    const server = await listen(t, express().use("/v1", express().use(limit, hello)));
    for (const path of ["/v1/login", "http://example.com/v1/login"]) {
      const [response] = await once(http.get(server.url, { path }), "response");
      assert.equal(response.resume().statusCode, 429, path);
    }
  });

  test("a client cannot choose its address", async (t) => {
    const app = express().set("trust proxy", true);
    const server = await listen(t, app.use(middleware(rulesFile("{name: a, limit: 1/h}")), hello));
    const claiming = (address) =>
      statuses(server, ["/"], { "X-Forwarded-For": `${address}, 192.0.2.1` });
    assert.deepEqual([await claiming("192.0.2.8"), await claiming("192.0.2.9")], [[200], [429]]);
  });
});
