"use strict";

const { fastifyPlugin } = require("./fastify");
const { fetchMiddleware, honoMiddleware } = require("./fetch");
const { Group, Limiter } = require("./limiter");
const { middleware } = require("./middleware");
const { Rules } = require("./rules");
const { setVariable } = require("./variables");

module.exports = {
  Group,
  Limiter,
  Rules,
  fastifyPlugin,
  fetchMiddleware,
  honoMiddleware,
  middleware,
  setVariable,
};
