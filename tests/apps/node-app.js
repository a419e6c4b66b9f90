"use strict";
// node-app.js express|fastify PORT WORKERS

const cluster = require("node:cluster");
const { setTimeout: sleep } = require("node:timers/promises");
const { Readable } = require("node:stream");
const { fastifyPlugin, middleware, setVariable } = require("penstock");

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

function fail() {
  throw new Error("the handler failed");
}

/** Makes one handler for each rules file. */
function byRules(make) {
  const made = new Map([[process.env.RULES, make(process.env.RULES)]]);
  return async (request, ...rest) => {
    const path = request.headers["x-rules"] ?? process.env.RULES;
    if (!made.has(path)) made.set(path, make(path));
    (await made.get(path))(request, ...rest);
  };
}

function express(rules) {
  const app = require("express")();
  app.use(middleware(rules, { variables }));
  app.get("/fail", fail);
  app.get("/stream", (request, response) => Readable.from(parts(request)).pipe(response));
  app.use((request, response) =>
    request.pipe(response.status(statusFor(request)).set(headersFor(request))),
  );
  return app;
}

async function fastify(rules) {
  const app = require("fastify")();
  app.register(fastifyPlugin, { rules, variables });
  app.addContentTypeParser("*", { parseAs: "buffer" }, async (_, body) => body);
  app.get("/fail", fail);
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
