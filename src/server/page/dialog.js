// The dialog that asks before a client is changed, and then makes the change.

/** @import {Client, Request, Status, Statuses} from "./api.js" */
/** @typedef {keyof typeof ACTIONS} ActionName */
import { ApiError, call } from "./api.js";
import { byId, element, show } from "./dom.js";
import { count, explain, nameOf, sentence } from "./words.js";

export const ACTIONS = {
  unban: { verb: "Unban", done: "Unbanned", effect: "What they have used still counts." },
  reset: {
    verb: "Reset",
    done: "Reset",
    effect: "What they have used is forgotten, and any ban is lifted. This cannot be undone.",
  },
  ban: { verb: "Ban", done: "Banned", effect: "Every request under this rule is refused." },
  grant: {
    verb: "Grant a plan to",
    done: "Granted a plan to",
    effect: "The plan applies on every node, and then ends by itself.",
  },
  revoke: {
    verb: "Revoke the grant of",
    done: "Revoked the grant of",
    effect: "Their usual limits apply again.",
  },
};

/** @param {ActionName} name */
export const labelOf = (name) => ACTIONS[name].verb.split(" ")[0];

/** @param {ActionName} name @param {string} subject @param {Statuses} answer */
function describeOutcome(name, subject, { rules, warning }) {
  const changed = rules.filter((status) => status.changed);
  if (!changed.length) return "Nothing changed.";
  const isOver = changed.some(({ limits }) => limits.some((limit) => limit.verdict === "deny"));
  return [
    `${ACTIONS[name].done} ${subject}.`,
    name === "unban" && isOver && "They are still over the limit. Reset lets them in.",
    warning && sentence(warning),
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {ActionName} name @param {Client & Partial<Status>} client */
function showSharing(name, { shared }) {
  const all = shared?.customers ? `all ${count(shared.customers)} customers` : "all clients";
  const mustAgree = Boolean(shared) && name === "ban";
  const effect = mustAgree ? "shuts out" : "applies to";
  show("sharing", Boolean(shared) && `This ${effect} ${all} that share this key.`);
  show("agree-text", `Yes, shut out ${all}`);
  byId("agree-field").hidden = !mustAgree;
  byId("agree").required = mustAgree;
}

/**
 * @param {ActionName} name @param {Client & Partial<Status>} client @param {Request} who
 * @param {(outcome: string, answer: Statuses) => void} onDone
 */
export function confirmAction(name, client, who, onDone) {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("confirm"));
  const form = /** @type {HTMLFormElement} */ (document.getElementById("confirm-form"));
  const subject = `${nameOf(client)} under rule ${client.rule}`;
  const lasts = name === "ban" || name === "grant";
  show("question", `${ACTIONS[name].verb} ${subject}?`);
  show("consequence", ACTIONS[name].effect);
  showSharing(name, client);
  show("plan", ...(client.plans ?? []).map((plan) => element("option", "", plan)));
  show("proceed", labelOf(name));
  show("confirm-error");
  byId("plan-field").hidden = name !== "grant";
  byId("duration-field").hidden = !lasts;
  form.reset();
  form.oninput = () => show("confirm-error");
  byId("cancel").onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    const request = { ...who };
    if (lasts) request.for = byId("duration").value;
    if (name === "grant") request.plan = byId("plan").value;
    if (name === "revoke") request.revoke = true;
    byId("proceed").disabled = true;
    try {
      const answer = await call(name === "revoke" ? "v1/grant" : `v1/${name}`, request);
      dialog.close();
      onDone(describeOutcome(name, subject, answer), answer);
    } catch (error) {
      const doubt = error instanceof ApiError ? "" : " It may or may not have been done.";
      show("confirm-error", explain(error) + doubt);
    }
    byId("proceed").disabled = false;
  };
  dialog.showModal();
}
