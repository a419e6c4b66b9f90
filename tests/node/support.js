"use strict";

const { once } = require("node:events");
const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
const http = require("node:http");
const { tmpdir } = require("node:os");
const { after } = require("node:test");

const folder = mkdtempSync(`${tmpdir()}/penstock-`);
after(() => rmSync(folder, { recursive: true }));
let files = 0;

/** Each file has a store of its own, which all that load the file share. */
function rulesFile(rules, head = `store: file:state-${files}?size=1MiB`) {
  const path = `${folder}/rules-${files++}.yaml`;
  writeFileSync(path, `${head}\nrules: [${rules}]`);
  return path;
}

/** The options of an app without a file, and with a store of its own. */
function noFile() {
  return { name: "shop", store: `file:${folder}/state-${files++}?size=1MiB` };
}

async function listen(t, handler) {
  const server = http.createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return Object.assign(server, { url: `http://127.0.0.1:${server.address().port}` });
}

/** Sends a request for each path in turn. A path may have a method before it. */
async function statuses(server, paths, headers = {}, body = undefined) {
  const all = [];
  for (const each of paths) {
    const [path, method] = each.split(" ").reverse();
    const response = await fetch(server.url + path, { method, headers, body });
    await response.text();
    all.push(response.status);
  }
  return all;
}

function ruleNames(rules) {
  const found = rules.metrics().matchAll(/^penstock_decisions_total\{rule="([^"]*)"/gm);
  return [...new Set([...found].map((each) => each[1]))].sort();
}

module.exports = { folder, listen, noFile, ruleNames, rulesFile, statuses };
