// Uses every bundled library. The arguments are a rules file and the stores to try.
import assert from "node:assert";
import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";
import { createSecureContext } from "node:tls";
import { Limiter, middleware } from "penstock";

createSecureContext(); // The runtime's own TLS library is in use too.
const [rules, ...stores] = process.argv.slice(2);

for (const store of stores) {
  const limiter = new Limiter("2/h", { store, name: "trial", onError: "fail" });
  for (const allowed of [true, true, false]) {
    assert.equal((await limiter.take("k")).allowed, allowed);
  }
  limiter.close();
}

const limit = middleware(rules);
const server = createServer((request, response) => limit(request, response, () => response.end()));
await once(server.listen(0, "127.0.0.1"), "listening");
const statuses = [];
for (const key of ["alice's key", "alice's key", "a stranger's key"]) {
  const headers = { authorization: `Bearer ${key}` };
  statuses.push((await fetch(`http://127.0.0.1:${server.address().port}/`, { headers })).status);
}
console.log(statuses.join(" "));
process.exit();
