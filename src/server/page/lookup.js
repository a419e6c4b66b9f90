// One client: looking them up, what they have left, and the buttons that act on them.

/** @import {Client, Limit, Request, Status, Statuses} from "./api.js" */
/** @import {ActionName} from "./dialog.js" */
/** @import {Column, Content} from "./dom.js" */
import { ruleLink } from "./address.js";
import { byFingerprint, call, hasStatus } from "./api.js";
import { confirmAction, labelOf } from "./dialog.js";
import { button, byId, element, show, table } from "./dom.js";
import { count, duration, explain, nameOf, sentence } from "./words.js";

/**
 * The client that is shown. Each lookup has a new object, by which a late answer is told apart.
 * @typedef {object} Lookup
 * @property {Request[]} readings what the text may mean; those that find nobody are dropped
 * @property {Status[]} statuses
 * @property {{text: string, statuses: Status[]}} [outcome] of an action, with what it left
 */

/** @type {Lookup | null} */
let current = null;

/** @param {Status} status @param {Limit} limit */
function describeState(status, limit) {
  const prefix = status.shadow ? "in shadow, " : "";
  if (status.banned) return `${prefix}banned; may pass in ${duration(limit.retry_after)}`;
  if (limit.verdict === "deny") return `${prefix}refused for ${duration(limit.retry_after)}`;
  if (limit.verdict === "never") return `${prefix}always refused`;
  return limit.reset ? `${prefix}allowed; full in ${duration(limit.reset)}` : `${prefix}allowed`;
}

/** @param {Status} status */
const hasUsage = (status) => status.banned || status.limits.some((limit) => limit.reset);

/** @param {Status} status @param {Request} who */
function buttonsFor(status, who) {
  /** @param {ActionName} name */
  const offer = (name) => actionButton("status", name, status, { ...who, rule: status.rule });
  return element(
    "div",
    "",
    status.limits.length > 0 && !status.shadow && offer(status.banned ? "unban" : "ban"),
    hasUsage(status) && offer("reset"),
    status.plans.length > 0 && offer(status.grant ? "revoke" : "grant"),
  );
}

/** @param {Status[]} statuses @param {Request} who */
function showStatuses(statuses, who) {
  /** @param {Status} status @param {(limit: Limit) => Content} describe */
  const lines = (status, describe) =>
    element("div", "", ...status.limits.map((limit) => element("div", "", describe(limit))));
  const rows = statuses.map((status) => ({
    key: status.fingerprint,
    cells: [
      element("code", "", nameOf(status)),
      ruleLink(status.rule, status.shadow),
      status.grant
        ? `${status.grant.plan}, granted for ${duration(status.grant.remaining)}`
        : (status.plan ?? "default"),
      status.limits.length ? lines(status, (limit) => limit.limit) : "unlimited",
      lines(status, (limit) => (status.banned ? "–" : count(limit.remaining))),
      lines(status, (limit) =>
        element("span", limit.verdict === "allow" ? "" : "refusing", describeState(status, limit)),
      ),
      buttonsFor(status, who),
    ],
  }));
  /** @type {Column[]} */
  const columns = [
    ["Client", ""],
    ["Rule", ""],
    ["Plan", ""],
    ["Limit", "limit"],
    ["Left", "number"],
    ["Now", ""],
    ["", "buttons"],
  ];
  show("status", element("div", "scroll", table(columns, rows)));
}

/** @param {string} text @param {boolean} [isError] */
function report(text, isError = false) {
  byId("outcome").classList.toggle("error", isError);
  show("outcome", text);
}

/** @param {Client} a @param {Client} b */
const isSameClient = (a, b) => a.rule === b.rule && a.fingerprint === b.fingerprint;

/** What an action's outcome speaks of. @param {Status} status */
const standing = ({ banned, grant, limits }) =>
  JSON.stringify([banned, grant?.plan, limits.map((limit) => limit.verdict)]);

/** @param {Lookup} lookup @param {Statuses} answer */
function showAnswer(lookup, { rules, warning }) {
  const isOutdated = lookup.outcome?.statuses.some((then) =>
    rules.some((now) => isSameClient(now, then) && standing(now) !== standing(then)),
  );
  if (isOutdated) delete lookup.outcome;
  lookup.statuses = rules;
  showStatuses(rules, lookup.readings[0]);
  const caption = rules.some(hasUsage)
    ? "What this client has left:"
    : "No rule holds any usage for this client.";
  report(lookup.outcome?.text ?? (warning ? `${sentence(warning)} ${caption}` : caption));
}

export async function refreshLookup() {
  const lookup = current;
  if (!lookup) return;
  const [who, ...others] = lookup.readings;
  try {
    const answer = await call("v1/status", who);
    if (lookup !== current || who !== lookup.readings[0]) return;
    lookup.readings = [who];
    showAnswer(lookup, answer);
  } catch (error) {
    if (lookup !== current || who !== lookup.readings[0]) return;
    if (hasStatus(error, 400) && others.length) {
      lookup.readings = others;
      return await refreshLookup();
    }
    if (hasStatus(error, 400)) current = null;
    // A fingerprint is forgotten with its usage, so a reset can leave nothing to look up.
    if (!current && lookup.outcome) return show("status");
    show("status");
    report(explain(error), true);
  }
}

function goToOutcome() {
  byId("outcome").focus({ preventScroll: true });
  byId("lookup").scrollIntoView({ block: "nearest" });
}

/** @param {Request[]} readings */
function lookUp(...readings) {
  current = { readings, statuses: [] };
  show("status");
  report("Looking up…");
  goToOutcome();
  refreshLookup();
}

/** @param {string} list @param {Client} client */
export function clientLink(list, client) {
  const open = () => lookUp(byFingerprint(client));
  return button(`${list}-${client.fingerprint}`, nameOf(client), open, "link");
}

/** @param {string} list @param {ActionName} name @param {Client} client @param {Request} who */
export function actionButton(list, name, client, who) {
  /** @param {string} text @param {Statuses} answer */
  const showOutcome = (text, answer) => {
    const shown = current?.statuses.some((status) => isSameClient(status, client)) && current;
    const statuses = (shown || { statuses: answer.rules }).statuses.map(
      (status) => answer.rules.find((changed) => isSameClient(changed, status)) ?? status,
    );
    const readings = shown ? shown.readings : [who];
    current = { readings, statuses, outcome: { text, statuses: answer.rules } };
    showAnswer(current, { rules: statuses });
    goToOutcome();
  };
  const ask = () => confirmAction(name, client, who, showOutcome);
  return button(`${name}-${list}-${client.fingerprint}`, labelOf(name), ask);
}

/**
 * An id can look like a fingerprint or an address, so a key is always the last reading.
 * @param {string} text @returns {Request[]}
 */
function readingsOf(text) {
  if (/^[0-9a-f]{16}$/i.test(text)) return [{ fingerprint: text }, { key: text }];
  const looksLikeAddress = /^\d+(\.\d+){3}$|^[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(\/\d+)?$/i.test(text);
  return looksLikeAddress ? [{ ip: text }, { key: text }] : [{ key: text }];
}

// The box is emptied, since what was typed may be a secret.
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  const [kind, text] = [byId("kind").value, byId("who").value.trim()];
  byId("who").value = "";
  if (text) lookUp(...(kind ? [{ [kind]: text }] : readingsOf(text)));
};

// A failed lookup's message is out of date once the next one is being typed.
byId("who").oninput = () => current || report("");
