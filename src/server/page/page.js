// The operator's page. This module fetches the figures each second, and hands them to the parts.

/** @import {Bans, Grants, Health, Top} from "./api.js" */
import { chosenRule } from "./address.js";
import { call, hasStatus } from "./api.js";
import { showCaps } from "./caps.js";
import { byId } from "./dom.js";
import { showHealth, showLocked, showStale } from "./health.js";
import { showActions, showBans, showGrants } from "./lists.js";
import { askForToken, hideLogin } from "./login.js";
import { offerRules, refreshLookup } from "./lookup.js";
import { showAllRules, showOneRule, showTotals } from "./refused.js";
import { offerUsage } from "./usage.js";
import { explain } from "./words.js";

const REFRESH_MS = 1000;
const CLIENT_ROWS = 15;
const LIST_ROWS = 50;

/** @param {URLSearchParams} query @returns {Promise<Top | string>} */
async function fetchRule(query) {
  try {
    return await call(`v1/top?history=true&${query}`);
  } catch (error) {
    if (hasStatus(error, 400)) return explain(error);
    throw error;
  }
}

/** The part of the address after "#" that the page shows, or null before the first figures. */
let shownHash = /** @type {string | null} */ (null);

async function refreshFigures() {
  const [hash, chosen] = [location.hash, chosenRule()];
  /** @type {[Top, Top, Top | string | null, Bans, Grants, Health]} */
  const [top, shadow, rule, bans, grants, health] = await Promise.all([
    call(`v1/top?history=${!chosen}&limit=${CLIENT_ROWS}`),
    call(`v1/top?history=${!chosen}&limit=${CLIENT_ROWS}&shadow=true`),
    chosen && fetchRule(chosen),
    call(`v1/bans?limit=${LIST_ROWS}`),
    call(`v1/grants?limit=${LIST_ROWS}`),
    call("healthz"),
  ]);
  if (hash !== location.hash) return;
  showTotals(top);
  showCaps([...top.rules, ...shadow.rules], top.time, chosen?.get("rule") ?? null);
  offerRules(top.rules);
  if (rule) showOneRule(chosen?.get("rule") ?? "", rule);
  else showAllRules(top, shadow);
  showBans(bans);
  showGrants(grants);
  showActions(grants);
  offerUsage(top.metering);
  showHealth(health, top);
  hideLogin();
  byId("content").hidden = false;
  byId("one-rule").hidden = !rule;
  byId("all-rules").hidden = Boolean(rule);
  if (shownHash !== null && shownHash !== hash) byId(rule ? "rule-name" : "top-title").focus();
  shownHash = hash;
}

/** Resolves when the next refresh is due, which is at once if the address changes. */
function nextRefresh() {
  return new Promise((resolve) => {
    window.onhashchange = resolve;
    setTimeout(resolve, REFRESH_MS);
  });
}

async function keepRefreshing() {
  for (;;) {
    const hash = location.hash;
    try {
      await refreshFigures();
      await refreshLookup();
    } catch (error) {
      if (hasStatus(error, 401)) {
        showLocked();
        byId("content").hidden = true;
        await askForToken();
        continue;
      }
      showStale(explain(error));
    }
    if (hash === location.hash) await nextRefresh();
  }
}

keepRefreshing();
