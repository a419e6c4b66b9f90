"use strict";

const { configs } = require("@eslint/js");
const { browser, node } = require("globals");

module.exports = [
  configs.recommended,
  { languageOptions: { sourceType: "commonjs", globals: node } },
  { files: ["**/*.mjs"], languageOptions: { sourceType: "module" } },
  { files: ["src/**"], languageOptions: { sourceType: "module", globals: browser } },
];
