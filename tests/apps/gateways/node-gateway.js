"use strict";
// node-gateway.js express|late|parsed|fastify PORT

const http = require("node:http");
const { fastifyPlugin, middleware } = require("penstock");

const [kind, port] = process.argv.slice(2);
const rules = process.env.RULES;

function relay(request, response, parsed) {
  const { method, url: path } = request;
  const headers = { ...request.headers };
  const body = parsed === undefined ? undefined : JSON.stringify(parsed);
  if (body) headers["content-length"] = Buffer.byteLength(body);
  const options = { host: "127.0.0.1", port: process.env.MODEL, method, path, headers };
  const call = http.request(options, (reply) => {
    response.writeHead(reply.statusCode, reply.headers).flushHeaders();
    const endsLate = "x-end-late" in headers;
    reply.pipe(response, { end: !endsLate });
    if (endsLate) reply.on("end", () => setTimeout(() => response.end(), 200));
  });
  call.on("error", () => response.destroy());
  response.on("close", () => call.destroy());
  if (body) call.end(body);
  else request.pipe(call);
}

if (kind === "fastify") {
  const app = require("fastify")({ bodyLimit: 64 << 20 });
  app.register(fastifyPlugin, { rules });
  app.all("/*", (request, reply) => relay(request.raw, reply.hijack().raw, request.body));
  app.listen({ host: "127.0.0.1", port: Number(port) });
} else {
  const express = require("express");
  const app = express();
  // By then some of the body, or all of it, is in the stream's buffer.
  if (kind === "late") app.use((request, response, next) => setTimeout(next, 5));
  if (kind === "parsed") app.use(express.json({ limit: "64mb" }));
  app.use(middleware(rules));
  app.use((request, response) => relay(request, response, request.body));
  app.listen(Number(port), "127.0.0.1");
}
