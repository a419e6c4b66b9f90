"use strict";
// node-app.js express|fastify PORT WORKERS

const cluster = require("node:cluster");
const { appendFileSync, existsSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Readable } = require("node:stream");
const { text } = require("node:stream/consumers");
const { Rules, fastifyPlugin, middleware, setVariable } = require("penstock");

const [framework, port, workers] = process.argv.slice(2);
const variables = ({ headers }) => ({ user: headers["var-user"], plan: headers["var-plan"] });
const statusFor = (request) => Number(request.headers["x-status"] ?? 200);
const headersFor = (request) => ({
  "X-Used": request.headers["x-used"] ?? "",
  "X-Worker": process.pid,
});

async function* parts(request) {
  for (let i = 0; i < Number(request.headers["x-parts"]); i++) {
    yield ".";
    await sleep(20);
  }
  setVariable(request, "used", request.headers["x-used"]);
}

async function wait({ headers }) {
  appendFileSync(headers["x-mark"], `${process.pid}\n`);
  while (existsSync(headers["x-mark"])) await sleep(10);
  return "";
}

const kept = [];
const DECISIONS = ["/decision", "/free/decision", "/kept-decision"];

function decisionAsJson(request) {
  const decision = request.url === "/kept-decision" ? kept.pop() : request.penstock;
  if (request.headers["x-keep"]) kept.push(decision);
  return JSON.stringify(request.headers["x-keep"] ? null : decision);
}

function fail() {
  throw new Error("the handler failed");
}

function cached(make) {
  const made = new Map();
  return (key) => made.get(key) ?? made.set(key, make(key)).get(key);
}

/** Makes one handler for each list of rules files. */
function byRules(make) {
  const load = cached((path) => new Rules(path));
  const handlerFor = cached((paths) => make(paths.split(",").map(load)));
  handlerFor(process.env.RULES);
  return async (request, response) => {
    const paths = request.headers["x-rules"] ?? process.env.RULES;
    if (request.url === "/metrics") response.end(load(paths).metrics());
    else (await handlerFor(paths))(request, response);
  };
}

function express(files) {
  const app = require("express")();
  for (const rules of files) app.use(middleware(rules, { variables }));
  app.all("/wait", async (request, response) => response.end(await wait(request)));
  app.get(DECISIONS, (request, response) => response.end(decisionAsJson(request)));
  app.get("/fail", fail);
  app.get("/stream", (request, response) => Readable.from(parts(request)).pipe(response));
  app.post("/upload", require("express").raw({ type: () => true }), (request, response) =>
    response.end(request.body),
  );
  app.post("/iterate", async (request, response) => response.end(await text(request)));
  app.use((request, response) =>
    request.pipe(response.status(statusFor(request)).set(headersFor(request))),
  );
  return app;
}

async function fastify(files) {
  const app = require("fastify")();
  for (const rules of files) app.register(fastifyPlugin, { rules, variables });
  app.all("/wait", wait);
  app.addContentTypeParser("*", { parseAs: "buffer" }, async (_, body) => body);
  app.get("/fail", fail);
  for (const path of DECISIONS) app.get(path, decisionAsJson);
  app.get("/stream", (request) => Readable.from(parts(request)));
  app.all("/*", (request, reply) =>
    reply.code(statusFor(request)).headers(headersFor(request)).send(request.body),
  );
  await app.ready();
  return app.routing;
}

if (cluster.isPrimary && Number(workers) > 1) {
  for (let i = 0; i < Number(workers); i++) cluster.fork();
} else {
  require("node:http")
    .createServer(byRules({ express, fastify }[framework]))
    .listen(Number(port), "127.0.0.1");
}
