"use strict";
// The addon is loaded at its first use, so that an app whose limits are off runs on any system.

/** @type {typeof import("./addon")} */
let loaded;

/** It has the addon's functions once loadAddon() has returned. */
const addon = /** @type {import("./addon-types").Addon} */ ({});

function loadAddon() {
  if (loaded) return;
  loaded = require("./addon");
  Object.setPrototypeOf(addon, loaded.addon);
}

/** @type {typeof loaded.complete} */
function complete(token, step, succeed, fail) {
  return loaded.complete(token, step, succeed, fail);
}

function newToken() {
  return loaded.newToken();
}

module.exports = { addon, complete, loadAddon, newToken };
