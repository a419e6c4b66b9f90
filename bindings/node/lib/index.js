"use strict";

const { Group, Limiter } = require("./limiter");
const { fastifyPlugin, middleware } = require("./middleware");
const { Rules } = require("./rules");
const { setVariable } = require("./variables");

module.exports = { Group, Limiter, Rules, fastifyPlugin, middleware, setVariable };
