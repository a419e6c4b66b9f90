// Programs that must compile against the package's types. It is never run.

import express, { type Request as ExpressRequest, type Response as ExpressResponse } from "express";
import fastify from "fastify";
import { Hono, type Context } from "hono";
import { Rules, fastifyPlugin, fetchMiddleware, honoMiddleware, middleware } from "penstock";

const limits = middleware("rules.yaml", {
  variables: (request: ExpressRequest) => ({ user: request.ip }),
  onRefusal: ({ status }, _, response: ExpressResponse) => response.sendStatus(status),
});
const byUser = limits.limit("5/min", { key: ["ip", async (request) => request.body.user] });
express()
  .use(limits, middleware())
  .post("/users/:id", byUser, (request, response) => {
    response.json([request.params.id.length, request.penstock?.remaining]);
  });
// @ts-expect-error: a key is no object.
limits.limit("5/min", { key: (request: ExpressRequest) => request.query });

const app = fastify();
await app.register(fastifyPlugin);
await app.register(fastifyPlugin, { rules: "rules.yaml", hook: "preHandler" });
app.get("/", { config: { penstock: ["5/min", { limit: "9/h", cost: 2 }] } }, async (request) => {
  await app.penstock.clear();
  return request.penstock?.plan;
});
// @ts-expect-error: it has no limit.
app.get("/a", { config: { penstock: { cost: 2 } } }, async () => "");

const hono = honoMiddleware<Context>({ name: "shop" });
const byHeader = hono.limit("5/min", { key: (c) => c.req.header("X-User") });
new Hono()
  .use(hono)
  .get("/:id", byHeader, (c) => c.json([c.req.param("id").length, c.get("penstock").remaining]));

class NextRequest extends Request {
  nextUrl = new URL(this.url);
}
type Params = { params: Promise<{ id: string }> };
const withLimits = fetchMiddleware(new Rules());
export const GET: (request: NextRequest, context: Params) => Promise<Response> = withLimits(
  async (request: NextRequest, { params }: Params) => Response.json([request.penstock, params]),
  { route: "GET /:id", limit: "5/min", key: (request) => request.nextUrl.pathname },
);
// @ts-expect-error: it has neither a route nor a name.
withLimits(() => new Response(), { limit: "5/min" });

using job = await withLimits.rules.take("jobs", ["ann", 7], { waitMs: 100 });
console.log(job.bannedForMs.toFixed());
