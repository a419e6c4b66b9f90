// The badge that says whether the figures are fresh, and the warnings below it.

/** @import {Health, Top} from "./api.js" */
import { byId, element, show } from "./dom.js";
import { dateAndTime } from "./words.js";

/** @type {string | null} */
let updatedAt = null;

/** @param {boolean} isWell @param {string} badge @param {(string | false)[]} problems */
function showState(isWell, badge, ...problems) {
  byId("pulse").className = `badge ${isWell ? "well" : "unwell"}`;
  show("pulse", badge);
  show("problems", ...problems.map((text) => text && element("p", "warning", text)));
}

/** @param {Health} health @param {Top} top */
export function showHealth(health, top) {
  const isWell = health.status === "ok";
  updatedAt = dateAndTime(Date.now() / 1000);
  document.body.classList.remove("stale");
  showState(
    isWell,
    `Store ${isWell ? "healthy" : "degraded"}, ${updatedAt}`,
    !isWell && `The store is degraded: ${health.detail}`,
    !top.recording && "This server records nothing, because its rules say record_activity: false.",
    !top.complete && "The record is damaged or full, so some activity is missing.",
  );
  show(
    "unenforced",
    ...(top.unenforced ?? []).map(({ rule, reason }) =>
      element("p", "warning", `Rule ${rule} is not enforced as written: ${reason}.`),
    ),
  );
}

/** @param {string} cause */
export function showStale(cause) {
  document.body.classList.add("stale");
  const age = updatedAt ? ` The figures below are from ${updatedAt}.` : "";
  showState(false, "Not updating", cause + age);
}

export function showLocked() {
  showState(false, "Locked");
}
