// The lists of bans, of grants and of changes by hand.

/** @import {Bans, Grants} from "./api.js" */
/** @import {Column} from "./dom.js" */
import { ruleLink } from "./address.js";
import { byFingerprint } from "./api.js";
import { element, note, show, table } from "./dom.js";
import { actionButton, clientLink } from "./lookup.js";
import { count, dateAndTime, duration, nameOf } from "./words.js";

const ACTIONS_MAX = 10;

/** @param {Column[]} more @returns {Column[]} */
const columns = (...more) => [["Client", "client"], ["Rule", ""], ...more];

/** @param {Bans} list */
export function showBans({ bans, more, complete }) {
  const rows = bans.map((ban) => ({
    key: ban.fingerprint,
    cells: [
      clientLink("bans", ban),
      ruleLink(ban.rule),
      duration(ban.remaining),
      element(
        "div",
        "",
        actionButton("bans", "unban", ban, byFingerprint(ban)),
        actionButton("bans", "reset", ban, byFingerprint(ban)),
      ),
    ],
  }));
  const total = count(bans.length + more);
  show("banned", !complete ? `${total}+` : more ? `up to ${total}` : total);
  show(
    "bans",
    rows.length
      ? table(columns(["Ends in", "number"], ["", "buttons"]), rows)
      : note(complete ? "Nobody is banned." : "No ban is listed."),
    more > 0 && note(`The command "penstock bans" lists up to ${count(more)} more.`),
    !complete && note("The list is incomplete. Look a client up to see whether they are banned."),
  );
}

/** @param {Grants} list */
export function showGrants({ grants, more }) {
  const rows = grants.map((grant) => ({
    key: grant.fingerprint,
    cells: [
      clientLink("grants", grant),
      ruleLink(grant.rule),
      grant.plan,
      duration(grant.remaining),
    ],
  }));
  show("granted", count(grants.length + more));
  show(
    "grants",
    rows.length
      ? table(columns(["Plan", ""], ["Ends in", "number"]), rows)
      : note("Nobody is on a grant."),
    more > 0 && note(`The command "penstock grants" lists ${count(more)} more.`),
  );
}

/** @param {Grants} list */
export function showActions({ actions }) {
  const rows = actions.slice(0, ACTIONS_MAX).map((action) => ({
    key: `${action.fingerprint} ${action.time} ${action.action}`,
    cells: [
      nameOf(action),
      ruleLink(action.rule),
      [action.action, action.plan, action.for && `for ${duration(action.for)}`]
        .filter(Boolean)
        .join(" "),
      dateAndTime(action.time),
    ],
  }));
  show(
    "actions",
    rows.length > 0 && table(columns(["By hand", ""], ["When", "number"]), rows),
    actions.length > rows.length && note('The command "penstock grants" lists earlier changes.'),
  );
}
