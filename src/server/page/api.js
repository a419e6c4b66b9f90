// Calls to the server's API, and the shapes of its answers. docs/openapi.json describes them.

/**
 * @typedef {{rule: string, client: string | null, fingerprint: string}} Client
 * @typedef {Client & {refused: number, exact: boolean, at_least: number, last_refused: number}} Hitter
 * @typedef {{allowed: number, refused: number}} Counts
 * @typedef {{machines: number, limiting: number, cap: number | null, in_flight: number, queued: number, latency: number | null}} Auto
 * @typedef {Counts & {rule: string, shadow: boolean, limits: string[], history: number[][], auto?: Auto}} Rule
 * @typedef {{clients: Hitter[], more: number, unlisted: boolean, requests: Counts, rules: Rule[], shadow: boolean, time: number, window: number, recording: boolean, name_clients: boolean, metering: boolean, complete: boolean, unenforced?: {rule: string, reason: string}[]}} Top
 * @typedef {{bans: (Client & {remaining: number})[], more: number, complete: boolean}} Bans
 * @typedef {Client & {action: string, time: number, plan: string | null, for: number | null}} Action
 * @typedef {{plan: string, remaining: number}} Grant
 * @typedef {{grants: (Client & Grant)[], more: number, actions: Action[]}} Grants
 * @typedef {{limit: string, verdict: string, remaining: number, retry_after: number, reset: number}} Limit
 * @typedef {{plan: string | null, limits: Limit[]}} Plan
 * @typedef {{customers: number | null}} Sharing
 * @typedef {Client & {plan: string | null, banned: boolean, shadow: boolean, limits: Limit[], by_plan: Plan[] | null, grant: Grant | null, plans: string[], shared: Sharing | null, changed: boolean}} Status
 * @typedef {{rules: Status[], warning?: string}} Statuses
 * @typedef {{rule: string, customer: string, from: string, to: string, used: number, limit: number | null, over: number, unit: string}} UsageRow
 * @typedef {{usage: UsageRow[], more: number}} Usage
 * @typedef {{status: string, detail: string}} Health
 * @typedef {Record<string, string | boolean>} Request
 */

const TIMEOUT_MS = 4000;

export class ApiError extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} route @param {Request | undefined} request makes it a POST @param {number} timeoutMs */
export async function send(route, request, timeoutMs) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(route, {
    method: request ? "POST" : "GET",
    headers: token === null ? {} : { Authorization: `Bearer ${token}` },
    body: request && JSON.stringify(request),
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!response.ok) throw new ApiError(response.status, (await response.json()).detail);
  return response;
}

/** @param {string} route @param {Request} [request] */
export const call = async (route, request) => (await send(route, request, TIMEOUT_MS)).json();

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** @param {Client} client @returns {Request} */
export const byFingerprint = ({ rule, fingerprint }) => ({ rule, fingerprint });
