// The totals and the most refused clients, for all rules or for one.

/** @import {Top} from "./api.js" */
import { ruleLink } from "./address.js";
import { showCharts } from "./charts.js";
import { bar, byId, note, show, table } from "./dom.js";
import { clientLink } from "./lookup.js";
import { count, countOf, duration } from "./words.js";

/** @param {Top} top */
const period = (top) => `the last ${Math.round(top.window / 60)} minutes`;

/** @param {Top} top */
function describeNobody(top) {
  if (top.rules.some((rule) => rule.refused)) return "The refusals are spread over many clients.";
  return top.shadow ? "Nobody would have been refused." : "Nobody has been refused.";
}

/** @param {string} id @param {Top} top */
function showClients(id, top) {
  const rows = top.clients.map((client) => ({
    key: client.fingerprint,
    cells: [
      clientLink(id, client),
      ruleLink(client.rule, top.shadow),
      `${client.exact ? "" : `${count(client.at_least)} to `}${count(client.refused)}`,
      bar("bad", "width", client.refused / top.clients[0].refused),
      client.last_refused < 3 ? "now" : `${duration(client.last_refused)} ago`,
    ],
  }));
  /** @type {import("./dom.js").Column[]} */
  const columns = [
    ["Client", "client"],
    ["Rule", ""],
    [top.shadow ? "Would refuse" : "Refused", "number"],
    ["", "share"],
    ["Last", "number"],
  ];
  show(
    id,
    rows.length ? table(columns, rows) : note(describeNobody(top)),
    top.more > 0 &&
      note(
        `This list leaves out ${countOf(top.more, "more client")}. Click a rule to see its own.`,
      ),
    top.unlisted && note("More clients were refused than the record keeps."),
    top.clients.some((client) => !client.client) &&
      note(
        top.name_clients
          ? "To see a key that is no secret, put show_key: true in its rule."
          : "To see addresses and customers, put name_clients: true in the rules.",
      ),
  );
}

/** @param {Top} top */
export function showTotals(top) {
  show("allowed", count(top.requests.allowed));
  show("refused", count(top.requests.refused));
  for (const id of ["allowed-period", "refused-period"]) show(id, `in ${period(top)}`);
  byId("refused-figure").classList.toggle("bad", top.requests.refused > 0);
}

/** @param {Top} top @param {Top} shadow */
export function showAllRules(top, shadow) {
  show("window", `In ${period(top)}.`);
  showClients("top", top);
  showCharts("rules", top);
  byId("shadow").hidden = !shadow.rules.length;
  show("shadow-window", `Whom they would refuse most, in ${period(shadow)}.`);
  showClients("shadow-top", shadow);
  showCharts("shadow-rules", shadow);
}

/** @param {string} name @param {Top | string} top or why there is none */
export function showOneRule(name, top) {
  const isKnown = typeof top !== "string";
  show("rule-name", `${isKnown && top.shadow ? "Shadow rule" : "Rule"} ${name}`);
  show("rule-error", !isKnown && top);
  byId("rule-figures").hidden = !isKnown;
  if (!isKnown) return;
  show("rule-good", top.shadow ? "would allow" : "allowed");
  show("rule-bad", top.shadow ? "would refuse" : "refused");
  showCharts("rule-chart", top);
  show(
    "rule-window",
    `Whom it ${top.shadow ? "would refuse" : "refused"} most, in ${period(top)}.`,
  );
  showClients("rule-top", top);
}
