// The operator's page. Text from the server only ever becomes text nodes.

/**
 * @typedef {{rule: string, client: string | null, fingerprint: string}} Client
 * @typedef {Client & {refused: number, exact: boolean, at_least: number, last_refused: number}} Hitter
 * @typedef {{rule: string, limits: string[], allowed: number, refused: number, history: number[][]}} Rule
 * @typedef {{clients: Hitter[], rules: Rule[], time: number, window: number, recording: boolean, name_clients: boolean, complete: boolean}} Top
 * @typedef {{bans: (Client & {remaining: number})[], more: number, complete: boolean}} Bans
 * @typedef {Client & {action: string, time: number, plan: string | null, for: number | null}} Action
 * @typedef {{grants: (Client & Grant)[], more: number, actions: Action[]}} Grants
 * @typedef {{plan: string, remaining: number}} Grant
 * @typedef {{limit: string, verdict: string, remaining: number, retry_after: number, reset: number}} Limit
 * @typedef {Client & {plan: string | null, banned: boolean, shadow: boolean, limits: Limit[], grant: Grant | null, plans: string[], changed: boolean}} Status
 * @typedef {Record<string, string | boolean>} Request
 * @typedef {Node | string} Content
 */

const REFRESH_MS = 1000;
const TIMEOUT_MS = 4000;
const CLIENT_ROWS = 15;
const LIST_ROWS = 50;
const CHARTS = 24;

class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} route @param {Request} [request] */
async function call(route, request) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(route, {
    method: request ? "POST" : "GET",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: request && JSON.stringify(request),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.detail);
  return answer;
}

/** @param {unknown} error */
const explain = (error) =>
  error instanceof Refusal
    ? `${error.message[0].toUpperCase()}${error.message.slice(1)}.`
    : "The server does not answer.";

// ---- Building the page ----

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} className @param {Content[]} content */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...content);
  return made;
}

/**
 * Changes only what differs, so that a refresh disturbs no selection and no focus.
 * @param {Node} parent @param {Node[]} wanted
 */
function update(parent, wanted) {
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.appendChild(node);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else update(old, [...node.childNodes]);
    if (old instanceof HTMLElement && node instanceof HTMLElement) old.onclick = node.onclick;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} id @param {(Content | false)[]} content */
function show(id, ...content) {
  const wanted = element("div", "", ...content.filter((item) => item !== false));
  const focus = /** @type {HTMLElement | null} */ (document.activeElement);
  update(byId(id), [...wanted.childNodes]);
  if (focus?.id && !focus.isConnected) document.getElementById(focus.id)?.focus();
}

/** @param {string} id @param {string} label @param {() => void} act @param {string} [className] */
function button(id, label, act, className = "") {
  return Object.assign(element("button", className, label), { id, onclick: act });
}

/** @param {[string, string][]} columns titles and classes @param {Content[][]} rows */
function table(columns, rows) {
  const head = columns.map(([title, className]) => element("th", className, title));
  const body = rows.map((cells) =>
    element(
      "tr",
      "",
      ...cells.map((content, i) => {
        const cell = element("td", columns[i][1], content);
        cell.dataset.title = columns[i][0];
        return cell;
      }),
    ),
  );
  return element(
    "table",
    "",
    element("thead", "", element("tr", "", ...head)),
    element("tbody", "", ...body),
  );
}

/** @param {string} className @param {"width" | "height"} side @param {number} share */
function bar(className, side, share) {
  const made = element("i", className);
  made.style[side] = `${(share * 100).toFixed(1)}%`;
  return made;
}

/** @param {string} text */
const note = (text) => element("p", "", text);

/** @param {number} number */
const count = (number) => number.toLocaleString("en");

/** @param {number} unixSeconds */
const clock = (unixSeconds) => new Date(unixSeconds * 1000).toLocaleTimeString();

/** @param {number} exact seconds */
function duration(exact) {
  const seconds = Math.ceil(exact);
  const parts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60];
  const words = parts.map((part, i) => `${Math.floor(part)}${["d", "h", "min", "s"][i]}`);
  const first = parts.findIndex((part, i) => part >= 1 || i === 3);
  return parts[first + 1] >= 1 ? `${words[first]} ${words[first + 1]}` : words[first];
}

/** @param {Client} client */
const nameOf = (client) => client.client ?? client.fingerprint;

/** @param {Client} client */
const byFingerprint = ({ rule, fingerprint }) => ({ rule, fingerprint });

/** @param {string} list @param {Client} client */
function link(list, client) {
  const open = () => lookUp(byFingerprint(client));
  return button(`${list}-${client.fingerprint}`, nameOf(client), open, "link");
}

// ---- The figures ----

/** @param {Rule} rule @param {number} time @param {string} verb */
function chart(rule, time, verb) {
  const peak = Math.max(...rule.history.map(([allowed, refused]) => allowed + refused));
  const minutes = rule.history.map(([allowed, refused], i) => {
    const start = time - (time % 60) - (rule.history.length - 1 - i) * 60;
    const minute = element("div", "");
    minute.title = `${clock(start)}: ${count(allowed)} allowed, ${count(refused)} ${verb}`;
    if (refused) minute.append(bar("bad", "height", refused / peak));
    if (allowed) minute.append(bar("good", "height", allowed / peak));
    return minute;
  });
  const total = rule.allowed + rule.refused;
  const share = rule.refused / total;
  const percent = share && share < 0.01 ? "under 1" : Math.round(share * 100);
  const summary = total ? `${percent}% of ${count(total)} ${verb}` : "idle";
  const timeline = element("div", "timeline", ...minutes);
  timeline.setAttribute("role", "img");
  timeline.setAttribute("aria-label", `${rule.rule}, minute by minute`);
  const axis = ["1h ago", peak ? `peak ${count(peak)} a minute` : "", "now"];
  return element(
    "div",
    "",
    element("h3", "", rule.rule, element("span", rule.refused ? "refusing" : "", summary)),
    element("code", "", rule.limits.join(", ") || "limits not known here"),
    timeline,
    element("div", "axis", ...axis.map((text) => element("span", "", text))),
  );
}

/** @param {string} id @param {Top} top @param {string} verb */
function showRules(id, top, verb) {
  const hidden = Math.max(top.rules.length - CHARTS, 0);
  const busiest = [...top.rules].sort((a, b) => b.refused - a.refused || b.allowed - a.allowed);
  const shown = top.rules.filter((rule) => busiest.slice(0, CHARTS).includes(rule));
  show(
    id,
    ...shown.map((rule) => chart(rule, top.time, verb)),
    hidden > 0 && note(`${count(hidden)} quieter rules are not shown.`),
  );
}

/** @param {string} id @param {Top} top @param {string} title @param {string} ifEmpty */
function showHitters(id, top, title, ifEmpty) {
  const rows = top.clients.map((client) => [
    link(id, client),
    client.rule,
    client.exact ? count(client.refused) : `${count(client.at_least)} to ${count(client.refused)}`,
    bar("bad", "width", client.refused / top.clients[0].refused),
    client.last_refused < 3 ? "now" : `${duration(client.last_refused)} ago`,
  ]);
  /** @type {[string, string][]} */
  const columns = [
    ["Client", "client"],
    ["Rule", ""],
    [title, "number"],
    ["", "share"],
    ["Last", "number"],
  ];
  const anyRefused = top.rules.some((rule) => rule.refused);
  const empty = anyRefused ? "The refusals are spread over many clients." : ifEmpty;
  show(id, rows.length ? table(columns, rows) : note(empty));
}

/** @param {Top} top */
function showTop(top) {
  const sum = (/** @type {"allowed" | "refused"} */ name) =>
    top.rules.reduce((total, rule) => total + rule[name], 0);
  show("allowed", count(sum("allowed")));
  show("refused", count(sum("refused")));
  byId("refused-figure").classList.toggle("bad", sum("refused") > 0);
  const unnamed = !top.name_clients && top.clients.some((client) => !client.client);
  show(
    "window",
    `In the last ${Math.round(top.window / 60)} minutes, as are the figures above.`,
    unnamed && " To see addresses and customers, put name_clients: true in the rules.",
  );
  showHitters("top", top, "Refused", "Nobody has been refused.");
  showRules("rules", top, "refused");
}

/** @param {Bans} list */
function showBans({ bans, more, complete }) {
  const rows = bans.map((ban) => [
    link("bans", ban),
    ban.rule,
    duration(ban.remaining),
    button(`lift-${ban.fingerprint}`, "Unban", () =>
      confirmAction("unban", ban, byFingerprint(ban)),
    ),
  ]);
  /** @type {[string, string][]} */
  const columns = [
    ["Client", "client"],
    ["Rule", ""],
    ["Ends in", "number"],
    ["", "buttons"],
  ];
  const total = count(bans.length + more);
  show("banned", !complete ? `${total}+` : more ? `up to ${total}` : total);
  show(
    "bans",
    rows.length ? table(columns, rows) : note(complete ? "Nobody is banned." : "No ban is listed."),
    more > 0 && note(`The command "penstock bans" lists up to ${count(more)} more.`),
    !complete && note("The list is incomplete. Look a client up to see whether they are banned."),
  );
}

/** @param {Grants} list */
function showGrants({ grants, more, actions }) {
  const rows = grants.map((grant) => [
    link("grants", grant),
    grant.rule,
    grant.plan,
    duration(grant.remaining),
  ]);
  const history = actions
    .slice(0, 10)
    .map((action) => [
      nameOf(action),
      action.rule,
      [action.action, action.plan, action.for && `for ${duration(action.for)}`]
        .filter(Boolean)
        .join(" "),
      new Date(action.time * 1000).toLocaleString(),
    ]);
  /** @type {(third: string, fourth: string) => [string, string][]} */
  const columns = (third, fourth) => [
    ["Client", "client"],
    ["Rule", ""],
    [third, ""],
    [fourth, "number"],
  ];
  show("granted", count(grants.length + more));
  show(
    "grants",
    rows.length ? table(columns("Plan", "Ends in"), rows) : note("Nobody is on a grant."),
    more > 0 && note(`The command "penstock grants" lists ${count(more)} more.`),
  );
  show("actions", history.length > 0 && table(columns("By hand", "When"), history));
}

// ---- One client ----

/** @type {Request | null} */
let lookedUp = null;

/** @param {Status} status @param {Limit} limit */
function describeState(status, limit) {
  const prefix = status.shadow ? "in shadow, " : "";
  if (status.banned) return `${prefix}banned; may pass in ${duration(limit.retry_after)}`;
  if (limit.verdict === "deny") return `${prefix}refused for ${duration(limit.retry_after)}`;
  if (limit.verdict === "never") return `${prefix}always refused`;
  return limit.reset ? `${prefix}allowed; full in ${duration(limit.reset)}` : `${prefix}allowed`;
}

/** @param {Status} status @param {Request} who */
function buttonsFor(status, who) {
  /** @param {keyof typeof ACTIONS} name */
  const offer = (name) =>
    button(`${name}-${status.fingerprint}`, ACTIONS[name].verb, () =>
      confirmAction(name, status, { ...who, rule: status.rule }, status.plans),
    );
  const buttons = document.createDocumentFragment();
  if (status.limits.length && !status.shadow)
    buttons.append(offer(status.banned ? "unban" : "ban"));
  if (status.plans.length) buttons.append(offer(status.grant ? "revoke" : "grant"));
  return buttons;
}

/** @param {Status[]} statuses @param {Request} who */
function showStatus(statuses, who) {
  /** @param {Status} status @param {(limit: Limit) => Content} describe */
  const lines = (status, describe) =>
    element("div", "", ...status.limits.map((limit) => element("div", "", describe(limit))));
  const rows = statuses.map((status) => [
    element("code", "", nameOf(status)),
    status.rule,
    status.grant
      ? `${status.grant.plan}, granted for ${duration(status.grant.remaining)}`
      : (status.plan ?? "default"),
    status.limits.length ? lines(status, (limit) => limit.limit) : "unlimited",
    lines(status, (limit) => (status.banned ? "–" : count(limit.remaining))),
    lines(status, (limit) =>
      element("span", limit.verdict === "allow" ? "" : "refusing", describeState(status, limit)),
    ),
    buttonsFor(status, who),
  ]);
  /** @type {[string, string][]} */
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

async function refreshStatus() {
  const who = lookedUp;
  if (!who) return;
  try {
    const { rules } = await call("v1/status", who);
    if (who === lookedUp) showStatus(rules, who);
  } catch (error) {
    if (who !== lookedUp) return;
    if (error instanceof Refusal && error.status === 400) lookedUp = null;
    show("status");
    report(explain(error), true);
  }
}

/** @param {Request} who */
async function lookUp(who) {
  lookedUp = who;
  report("What this client has left:");
  await refreshStatus();
  byId("outcome").focus({ preventScroll: true });
  byId("lookup").scrollIntoView({ block: "nearest" });
}

/** @param {string} text */
function kindOf(text) {
  if (/^[0-9a-f]{16}$/i.test(text)) return "fingerprint";
  return /^\d+(\.\d+){3}$|^[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(\/\d+)?$/i.test(text) ? "ip" : "key";
}

const ACTIONS = {
  unban: { verb: "Unban", done: "Unbanned", consequence: "What they have used still counts." },
  ban: { verb: "Ban", done: "Banned", consequence: "Every request under this rule is refused." },
  grant: {
    verb: "Grant",
    done: "Granted",
    consequence: "The plan applies on every node, and then ends by itself.",
  },
  revoke: { verb: "Revoke", done: "Revoked", consequence: "Their usual limits apply again." },
};

/** @param {keyof typeof ACTIONS} name @param {Client} client @param {Request} who @param {string[]} [plans] */
function confirmAction(name, client, who, plans = []) {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("confirm"));
  const { verb, done, consequence } = ACTIONS[name];
  const subject = `${nameOf(client)} under rule ${client.rule}`;
  const object = { unban: "", ban: "", grant: "a plan to ", revoke: "the grant of " }[name];
  const lasts = name === "ban" || name === "grant";
  show("question", `${verb} ${object}${subject}?`);
  show("consequence", consequence);
  show("plan", ...plans.map((plan) => element("option", "", plan)));
  show("proceed", verb);
  show("confirm-error");
  byId("plan-field").hidden = name !== "grant";
  byId("duration-field").hidden = !lasts;
  byId("cancel").onclick = () => dialog.close();
  byId("confirm-form").onsubmit = async (event) => {
    event.preventDefault();
    const request = { ...who };
    if (lasts) request.for = byId("duration").value;
    if (name === "grant") request.plan = byId("plan").value;
    if (name === "revoke") request.revoke = true;
    byId("proceed").disabled = true;
    try {
      /** @type {{rules: Status[], warning?: string}} */
      const answer = await call(name === "revoke" ? "v1/grant" : `v1/${name}`, request);
      const changed = answer.rules.some((status) => status.changed);
      dialog.close();
      await lookUp(
        lookedUp && byId("status").textContent.includes(nameOf(client)) ? lookedUp : who,
      );
      report(changed ? `${done} ${object}${subject}. ${answer.warning ?? ""}` : "Nothing changed.");
    } catch (error) {
      const doubt = error instanceof Refusal ? "" : " It may or may not have been done.";
      show("confirm-error", explain(error) + doubt);
    }
    byId("proceed").disabled = false;
  };
  dialog.showModal();
}

// ---- Keeping up to date ----

/** @type {number | null} */
let updatedAt = null;

/** @param {boolean} isWell @param {string} pulse @param {(string | false)[]} problems */
function showHealth(isWell, pulse, ...problems) {
  byId("pulse").className = `badge ${isWell ? "well" : "unwell"}`;
  show("pulse", pulse);
  show("problems", ...problems.map((text) => text && element("p", "warning", text)));
}

async function refreshFigures() {
  /** @type {[Top, Top, Bans, Grants, {status: string, detail: string}]} */
  const [top, shadow, bans, grants, health] = await Promise.all([
    call(`v1/top?history=true&limit=${CLIENT_ROWS}`),
    call(`v1/top?history=true&limit=${CLIENT_ROWS}&shadow=true`),
    call(`v1/bans?limit=${LIST_ROWS}`),
    call(`v1/grants?limit=${LIST_ROWS}`),
    call("healthz"),
  ]);
  showTop(top);
  byId("shadow").hidden = !shadow.rules.length;
  showRules("shadow-rules", shadow, "refused");
  showHitters("shadow-top", shadow, "Would refuse", "");
  showBans(bans);
  showGrants(grants);
  updatedAt = Date.now() / 1000;
  showHealth(
    health.status === "ok",
    `Store ${health.status === "ok" ? "healthy" : "degraded"}, ${clock(updatedAt)}`,
    health.status !== "ok" && `The store is degraded: ${health.detail}`,
    !top.recording && "This server's rules say record_activity: false.",
    !top.complete && "The record is damaged or full, so some activity is missing.",
  );
}

async function refresh() {
  try {
    await refreshFigures();
    document.body.classList.remove("stale");
    byId("content").hidden = false;
    await refreshStatus();
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return askForToken();
    document.body.classList.add("stale");
    const age = updatedAt ? ` The figures below are from ${clock(updatedAt)}.` : "";
    showHealth(false, "Not updating", explain(error) + age);
  }
  setTimeout(refresh, REFRESH_MS);
}

function askForToken() {
  const wasWrong = sessionStorage.getItem("token") !== null;
  sessionStorage.removeItem("token");
  showHealth(false, "Locked");
  show("login-hint", wasWrong ? "That token is wrong." : "It is the server's PENSTOCK_API_TOKEN.");
  byId("content").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
  byId("login").hidden = true;
  refresh();
};

// The box is emptied, since what was typed may be a secret.
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("who").value.trim();
  byId("who").value = "";
  lookUp({ [byId("kind").value || kindOf(text)]: text });
};

refresh();
