// What each customer has used. That reads the whole store, so it is fetched only when asked for.

/** @import {Usage, UsageRow} from "./api.js" */
/** @import {Column} from "./dom.js" */
import { send } from "./api.js";
import { byId, element, note, show, table } from "./dom.js";
import { count, explain } from "./words.js";

const ROWS = 50;
const TIMEOUT_MS = 120_000;

/** @type {Column[]} */
const COLUMNS = [
  ["Customer", "client"],
  ["Rule", ""],
  ["Period (UTC)", ""],
  ["Used", "number"],
  ["Limit", "number"],
  ["Over", "number"],
];

const chosenPeriod = () => byId(byId("period").value === "date" ? "date" : "period").value;

/** @param {Record<string, string>} more */
function fetchUsage(more) {
  const query = new URLSearchParams({ period: chosenPeriod(), ...more });
  const customer = byId("customer").value.trim();
  if (customer) query.set("key", customer);
  return send(`v1/usage?${query}`, undefined, TIMEOUT_MS);
}

/** @param {number} number @param {string} unit */
const amount = (number, unit) =>
  `${number.toLocaleString("en", { maximumFractionDigits: 6 })} ${unit}`.trim();

/** @param {string} time */
const shortTime = (time) => time.replace("T00:00:00Z", "").replace(/T(.....).*/, " $1");

/** @param {UsageRow} row */
const cellsOf = ({ customer, rule, from, to, used, limit, over, unit }) => [
  customer,
  rule,
  `${shortTime(from)} to ${shortTime(to)}`,
  amount(used, unit),
  limit === null ? "none" : amount(limit, unit),
  element("span", over ? "refusing" : "", amount(over, unit)),
];

/** Counts the requests, so that a slow answer cannot replace a later one. */
let asked = 0;

/** @param {unknown} error */
const showError = (error) => show("usage-rows", element("div", "error", explain(error)));

async function showUsage() {
  const turn = ++asked;
  show("usage-rows", note("Reading the store."));
  try {
    /** @type {Usage} */
    const { usage, more } = await (await fetchUsage({ limit: String(ROWS) })).json();
    if (turn !== asked) return;
    const rows = usage.map((row, i) => ({ key: String(i), cells: cellsOf(row) }));
    show(
      "usage-rows",
      rows.length ? table(COLUMNS, rows) : note("No usage is on record for that period."),
      more > 0 && note(`The file has ${count(more)} more.`),
    );
  } catch (error) {
    if (turn === asked) showError(error);
  }
}

async function download() {
  if (!byId("usage-form").reportValidity()) return;
  byId("download").disabled = true;
  try {
    const href = URL.createObjectURL(await (await fetchUsage({ format: "csv" })).blob());
    Object.assign(element("a", ""), { href, download: `usage-${chosenPeriod()}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS);
  } catch (error) {
    showError(error);
  }
  byId("download").disabled = false;
}

/** @param {boolean} isMetering */
export function offerUsage(isMetering) {
  if (isMetering && byId("usage").hidden) showUsage();
  byId("usage").hidden = !isMetering;
}

byId("period").onchange = () => {
  byId("date").required = byId("period").value === "date";
  byId("date").hidden = !byId("date").required;
  if (byId("date").hidden) showUsage();
};
byId("usage-form").onsubmit = (event) => {
  event.preventDefault();
  showUsage();
};
byId("download").onclick = download;
