// Each rule's last hour, as a chart.

/** @import {Rule, Top} from "./api.js" */
import { ruleLink } from "./address.js";
import { bar, element, keyed, show } from "./dom.js";
import { count, countOf, dateAndTime } from "./words.js";

const CHARTS_MAX = 24;

/** @param {Rule} rule */
function lastHour({ history }) {
  const allowed = history.reduce((sum, minute) => sum + minute[0], 0);
  const refused = history.reduce((sum, minute) => sum + minute[1], 0);
  return { allowed, refused };
}

/** @param {Rule} rule */
function summary(rule) {
  const { allowed, refused } = lastHour(rule);
  const share = refused / (allowed + refused);
  const percent =
    share > 0 && share < 0.01
      ? "under 1"
      : share > 0.99 && share < 1
        ? "over 99"
        : Math.round(share * 100);
  const part = `${percent}% of ${count(allowed + refused)}`;
  const text = rule.shadow ? `would refuse ${part}` : `${part} refused`;
  return element("span", refused ? "refusing" : "", allowed + refused ? text : "idle");
}

/** @param {Rule} rule @param {number} time */
function chart(rule, time) {
  const peak = Math.max(...rule.history.map(([allowed, refused]) => allowed + refused));
  const minutes = rule.history.map(([allowed, refused], i) => {
    const start = time - (time % 60) - (rule.history.length - 1 - i) * 60;
    const counts = rule.shadow
      ? `would allow ${count(allowed)}, would refuse ${count(refused)}`
      : `${count(allowed)} allowed, ${count(refused)} refused`;
    const minute = element(
      "div",
      "",
      refused > 0 && bar("bad", "height", refused / peak),
      allowed > 0 && bar("good", "height", allowed / peak),
    );
    minute.title = `${dateAndTime(start)}: ${counts}`;
    return minute;
  });
  const timeline = element("div", "timeline", ...minutes);
  const link = ruleLink(rule.rule, rule.shadow);
  timeline.onclick = () => location.assign(link.href);
  timeline.setAttribute("role", "img");
  timeline.setAttribute("aria-label", `${rule.rule}, minute by minute`);
  const axis = ["1h ago", peak ? `peak ${count(peak)} a minute` : "", "now"];
  return element(
    "div",
    "chart",
    element("h3", "", link, summary(rule)),
    element("code", "", rule.limits.join(", ") || "limits not known here"),
    timeline,
    element("div", "axis", ...axis.map((text) => element("span", "", text))),
  );
}

/** @param {string} id @param {Top} top */
export function showCharts(id, { rules, time }) {
  const busiest = rules
    .map((rule) => ({ rule, ...lastHour(rule) }))
    .sort((a, b) => b.refused - a.refused || b.allowed - a.allowed)
    .slice(0, CHARTS_MAX)
    .map(({ rule }) => rule);
  const charted = rules.filter((rule) => busiest.includes(rule));
  const others = rules.filter((rule) => !busiest.includes(rule));
  show(
    id,
    ...charted.map((rule) => keyed(rule.rule, chart(rule, time))),
    others.length > 0 &&
      element(
        "p",
        "other-rules",
        `No chart is shown for ${countOf(others.length, "quieter rule")}:`,
        ...others.map((rule) => keyed(rule.rule, ruleLink(rule.rule, rule.shadow))),
      ),
  );
}
