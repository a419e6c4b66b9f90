"use strict";

const { Group, Limiter } = require("./limiter");
const { fastifyPlugin, middleware } = require("./middleware");
const { Rules, setVariable } = require("./rules");

module.exports = { Group, Limiter, Rules, fastifyPlugin, middleware, setVariable };
