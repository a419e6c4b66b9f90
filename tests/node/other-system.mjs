// The package as macOS has it: without an addon.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const [express, fastify, { Hono }] = ["express", "fastify", "hono"].map(require);
const { fetch, Response, Request } = globalThis;

Object.defineProperty(process, "platform", { value: "darwin" });
const { Limiter, Rules, fastifyPlugin, fetchMiddleware, honoMiddleware, middleware } =
  await import("penstock");

const rules = new Rules("rules.yaml", { enabled: false });
const twice = async (name, send) => console.log("%s %s %s", name, await send(), await send());

const limits = middleware(rules);
const show = (request, response) => response.json(request.penstock.customer);
const app = express().use(limits).get("/", limits.limit("1/h"), show);
const server = app.listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}/`;
await twice("express", async () => (await fetch(url)).status);
server.close().closeAllConnections();

process.env.PENSTOCK_ENABLED = "0";
const other = await fastify().register(fastifyPlugin, {});
delete process.env.PENSTOCK_ENABLED;
other.get("/", { config: { penstock: "1/h" } }, async (request) => request.penstock);
await twice("fastify", async () => (await other.inject("/")).statusCode);

const hono = new Hono().get("/", honoMiddleware(rules).limit("1/h"), (c) => c.json(c.var.penstock));
await twice("hono", async () => (await hono.request("/")).status);

const handler = fetchMiddleware(rules)(() => new Response(), { name: "a", limit: "1/h" });
await twice("fetch", async () => (await handler(new Request(url))).status);

const taken = await rules.take("a", "ann");
taken.release();
assert.match(JSON.stringify(taken), /"allowed":true/);
await rules.clear();
await rules.reload();

for (const use of [() => new Limiter("1/h"), () => middleware(), () => (rules.enabled = true)]) {
  assert.throws(use, /Linux/);
}
assert.equal(rules.enabled, false);
