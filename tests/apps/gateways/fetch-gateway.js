"use strict";
// fetch-gateway.js handler|hono|parsed PORT, in Node, Bun or Deno

const { fetchMiddleware, honoMiddleware } = require("penstock");
const { serve } = require("../fetch-server.js");

const [kind, port] = process.argv.slice(2);
const rules = process.env.RULES;

async function relay(request) {
  const { method, signal } = request;
  const { pathname, search } = new URL(request.url);
  const headers = new Headers(request.headers);
  headers.delete("transfer-encoding");
  const body = request.body && (await request.arrayBuffer());
  const url = `http://127.0.0.1:${process.env.MODEL}${pathname}${search}`;
  const reply = await fetch(url, { method, headers, body, signal }).catch(
    () => new Response(null, { status: 502 }),
  );
  if (!headers.has("x-end-late")) return reply;
  const flush = () => new Promise((resolve) => setTimeout(resolve, 200));
  return new Response(reply.body.pipeThrough(new TransformStream({ flush })), reply);
}

if (kind === "handler") {
  serve(Number(port), fetchMiddleware(rules)(relay));
} else {
  const app = new (require("hono").Hono)();
  if (kind === "parsed") app.post("*", (c, next) => c.req.json().then(next));
  app.use(honoMiddleware(rules));
  serve(Number(port), app.all("*", (c) => relay(c.req.raw)).fetch);
}
