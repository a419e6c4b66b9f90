// The page's address says which rule is shown, as in #rule=login, so that it can be shared.

import { element } from "./dom.js";

/** The query for v1/top that the address stands for, or null if it names no rule. */
export function chosenRule() {
  const address = new URLSearchParams(location.hash.slice(1));
  const rule = address.get("rule");
  return rule ? new URLSearchParams({ rule, shadow: `${address.has("shadow")}` }) : null;
}

/** @param {string} rule @param {boolean} [isShadow] */
export function ruleLink(rule, isShadow = false) {
  const href = `#${new URLSearchParams({ rule })}${isShadow ? "&shadow" : ""}`;
  return Object.assign(element("a", "rule", rule), { href });
}
