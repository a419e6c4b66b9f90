// One client: looking them up, what they have left, and the buttons that act on them.

/** @import {Client, Limit, Plan, Request, Rule, Status, Statuses} from "./api.js" */
/** @import {ActionName} from "./dialog.js" */
/** @import {Column, Content} from "./dom.js" */
import { ruleLink } from "./address.js";
import { byFingerprint, call, hasStatus } from "./api.js";
import { confirmAction, labelOf } from "./dialog.js";
import { button, byId, element, keyed, note, show, table } from "./dom.js";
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
  if (status.by_plan) return `${prefix}depends on the plan`;
  if (limit.verdict === "deny") return `${prefix}refused for ${duration(limit.retry_after)}`;
  if (limit.verdict === "never") return `${prefix}always refused`;
  return limit.reset ? `${prefix}allowed; full in ${duration(limit.reset)}` : `${prefix}allowed`;
}

/** The client's plan, or each that they may have. @param {Status} status @returns {Plan[]} */
const plansOf = (status) => status.by_plan ?? [status];

/** @param {Status} status */
const limitsOf = (status) => plansOf(status).flatMap((plan) => plan.limits);

/** @param {Status} status */
const hasUsage = (status) => status.banned || limitsOf(status).some((limit) => limit.reset);

/** @param {Status} status @param {Request} who */
function buttonsFor(status, who) {
  /** @param {ActionName} name */
  const offer = (name) => actionButton("status", name, status, { ...who, rule: status.rule });
  return element(
    "div",
    "",
    limitsOf(status).length > 0 && !status.shadow && offer(status.banned ? "unban" : "ban"),
    hasUsage(status) && offer("reset"),
    status.plans.length > 0 && offer(status.grant ? "revoke" : "grant"),
  );
}

/** @param {Status} status @param {Plan} plan */
function describePlan({ grant, by_plan }, { plan }) {
  if (grant) return `${grant.plan}, granted for ${duration(grant.remaining)}`;
  return `${by_plan ? "if " : ""}${plan ?? "default"}`;
}

/** A row for each plan. @param {Status} status @param {Request} who */
function rowsFor(status, who) {
  /** @param {Limit} limit */
  const isRefused = (limit) => status.banned || (!status.by_plan && limit.verdict !== "allow");
  return plansOf(status).map((plan, i, plans) => {
    /** @param {(limit: Limit) => Content} describe */
    const lines = (describe) =>
      element("div", "", ...plan.limits.map((limit) => element("div", "", describe(limit))));
    return {
      key: `${status.fingerprint} ${i}`,
      cells: [
        element("code", "", nameOf(status)),
        ruleLink(status.rule, status.shadow),
        describePlan(status, plan),
        plan.limits.length ? lines((limit) => limit.limit) : "unlimited",
        lines((limit) => (status.banned ? "–" : count(limit.remaining))),
        lines((limit) =>
          element("span", isRefused(limit) ? "refusing" : "", describeState(status, limit)),
        ),
        i === plans.length - 1 ? buttonsFor(status, who) : "",
      ],
    };
  });
}

/** @param {Status[]} statuses @param {Request} who */
function showStatuses(statuses, who) {
  const rows = statuses.flatMap((status) => rowsFor(status, who));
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
  show(
    "status",
    element("div", "scroll", table(columns, rows)),
    statuses.some((status) => status.by_plan) &&
      note("This client's plan is not known here, so every plan is shown."),
  );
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
  const looksLikeAddress = /^(\d+(\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)(\/\d+)?$/i.test(text);
  return looksLikeAddress ? [{ ip: text }, { key: text }] : [{ key: text }];
}

/** Naming its rule finds a key that is no customer's, and is idle. @param {Rule[]} rules */
export function offerRules(rules) {
  show("kind-rules", ...rules.map(({ rule }) => keyed(rule, new Option(rule, `rule ${rule}`))));
}

// The box is emptied, since what was typed may be a secret.
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  const [kind, text] = [byId("kind").value, byId("who").value.trim()];
  byId("who").value = "";
  const rule = kind.match(/^rule (.*)/s)?.[1];
  if (text && rule) lookUp({ key: text, rule });
  else if (text) lookUp(...(kind ? [{ [kind]: text }] : readingsOf(text)));
};

// A failed lookup's message is out of date once the next one is being typed.
byId("who").oninput = () => current || report("");
