// The automatic caps: how each stands now, and what the page has seen of it since it was opened.

/** @import {Auto, Rule} from "./api.js" */
import { ruleLink } from "./address.js";
import { bar, byId, element, keyed, show } from "./dom.js";
import { count } from "./words.js";

const SECONDS = 90;
const CAPS_MAX = 12;

/** By rule, and then by Unix time. @type {Map<string, Map<number, Auto>>} */
let seen = new Map();

/** @param {Rule} rule */
const keyOf = (rule) => `${rule.shadow} ${rule.rule}`;

/** @param {Rule} rule @param {Auto} auto */
function state({ shadow }, { machines, limiting }) {
  const mode = shadow ? "in shadow, " : "";
  if (!limiting) return element("span", "", mode + (machines ? "not limiting" : "idle"));
  const where = machines > 1 ? ` on ${limiting} of ${machines} machines` : "";
  return element("span", "refusing", mode + (shadow ? "would limit" : "limiting") + where);
}

/** @param {number} seconds */
const milliseconds = (seconds) => `${count(Number((seconds * 1000).toPrecision(3)))} ms`;

/** @param {Rule} rule @param {Auto} auto */
function figures(rule, auto) {
  const pairs = [
    [auto.cap === null ? "none" : count(auto.cap), "cap"],
    [count(auto.in_flight), "in flight"],
    [count(auto.queued), "queued"],
    [auto.latency === null ? "-" : milliseconds(auto.latency), "latency"],
    [count(rule.refused), rule.shadow ? "would refuse" : "refused"],
  ];
  const items = pairs.map(([value, name]) => element("div", "", element("b", "", value), name));
  return element("div", "cap-figures", ...items);
}

/** @param {Map<number, Auto>} history @param {number} time */
function chart(history, time) {
  const peak = Math.max(...[...history.values()].map((auto) => auto.in_flight + auto.queued));
  const seconds = Array.from({ length: SECONDS }, (_, i) => {
    const second = time - (SECONDS - 1 - i);
    // A refresh takes a little over a second, so some seconds have none.
    const auto = history.get(second) ?? history.get(second - 1);
    if (!auto) return element("div", "");
    return element(
      "div",
      "",
      auto.queued > 0 && bar("bad", "height", auto.queued / peak),
      auto.in_flight > 0 && bar("good", "height", auto.in_flight / peak),
    );
  });
  const timeline = element("div", "timeline", ...seconds);
  timeline.setAttribute("role", "img");
  timeline.setAttribute("aria-label", "Requests in flight and queued, second by second");
  const axis = [`${SECONDS}s ago`, peak ? `peak ${count(peak)}` : "", "now"];
  return [timeline, element("div", "axis", ...axis.map((text) => element("span", "", text)))];
}

/** @param {Rule[]} rules @param {number} time @param {string | null} only the rule to show */
export function showCaps(rules, time, only) {
  const caps = rules.flatMap((rule) => (rule.auto ? [{ rule, auto: rule.auto }] : []));
  seen = new Map(
    caps.map(({ rule, auto }) => {
      const earlier = [...(seen.get(keyOf(rule)) ?? [])].filter(([at]) => at > time - SECONDS);
      return [keyOf(rule), new Map(earlier).set(time, auto)];
    }),
  );
  const wanted = caps.filter(({ rule }) => only === null || rule.rule === only);
  wanted.sort((a, b) => b.auto.limiting - a.auto.limiting);
  byId("automatic").hidden = !wanted.length;
  show(
    "caps",
    ...wanted.slice(0, CAPS_MAX).map(({ rule, auto }) => {
      const title = element("h3", "", ruleLink(rule.rule, rule.shadow), state(rule, auto));
      const history = seen.get(keyOf(rule)) ?? new Map();
      const box = element("div", "chart", title, figures(rule, auto), ...chart(history, time));
      return keyed(keyOf(rule), box);
    }),
    wanted.length > CAPS_MAX && element("p", "other-rules", "Click a rule below to see its cap."),
  );
}
