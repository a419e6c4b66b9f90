"use strict";
// fetch-app.js hono|handler PORT WORKERS, in Node, Bun or Deno

const cluster = require("node:cluster");
const { appendFileSync, existsSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Rules, fetchMiddleware, honoMiddleware, setVariable } = require("penstock");
const { serve } = require("./fetch-server.js");

const [framework, port, workers] = process.argv.slice(2);
const variables = ({ headers }) => ({
  user: headers.get("var-user"),
  plan: headers.get("var-plan"),
});
const kept = [];

function parts(request) {
  let left = Number(request.headers.get("x-parts"));
  return new ReadableStream({
    async pull(controller) {
      if (left-- > 0) return sleep(20, controller.enqueue(Buffer.from(".")));
      setVariable(request, "used", request.headers.get("x-used"));
      controller.close();
    },
  });
}

async function respond(request) {
  const { pathname } = new URL(request.url);
  const header = (name) => request.headers.get(name);
  if (pathname === "/fail") throw new Error("the handler failed");
  if (pathname === "/stream") return new Response(parts(request));
  if (pathname === "/kept-decision") return Response.json(kept.pop());
  if (pathname.endsWith("/decision")) {
    if (header("x-keep")) kept.push(request.penstock);
    return Response.json(header("x-keep") ? null : request.penstock);
  }
  if (pathname === "/wait") {
    appendFileSync(header("x-mark"), `${process.pid}\n`);
    while (existsSync(header("x-mark"))) await sleep(10);
    return new Response("");
  }
  const status = Number(header("x-status") ?? 200);
  const headers = { "X-Used": header("x-used") ?? "", "X-Worker": process.pid };
  return new Response(request.body && (await request.arrayBuffer()), { status, headers });
}

function hono(files) {
  const app = new (require("hono").Hono)();
  for (const rules of files) {
    app.use(honoMiddleware(rules, { variables: (c) => variables(c.req.raw) }));
  }
  return app.all("*", (c) => respond(c.req.raw)).fetch;
}

function handler(files) {
  const wrap = (inner, rules) => fetchMiddleware(rules, { variables })(inner);
  return files.reduceRight(wrap, respond);
}

function cached(make) {
  const made = new Map();
  return (key) => made.get(key) ?? made.set(key, make(key)).get(key);
}

if (Number(workers) > 1 && cluster.isPrimary) {
  for (let i = 0; i < Number(workers); i++) cluster.fork();
} else {
  const load = cached((path) => new Rules(path));
  const handlerFor = cached((paths) => ({ hono, handler })[framework](paths.split(",").map(load)));
  handlerFor(process.env.RULES);
  serve(Number(port), (request, context) => {
    const paths = request.headers.get("x-rules") ?? process.env.RULES;
    if (request.url.endsWith("/metrics")) return new Response(load(paths).metrics());
    return handlerFor(paths)(request, context);
  });
}
