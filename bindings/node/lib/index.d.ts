/// <reference lib="esnext.disposable" />
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";

/** A string counts as its UTF-8, and an integer as its decimal digits. */
export type Key = string | number | bigint | Uint8Array;

/** A key after a call. A refusal is not an error. In JSON, its BigInts are strings of digits. */
export interface Decision {
  allowed: boolean;
  remaining: number;
  /** Until the same call passes, rounded up. It is 0 if allowed, and Infinity if it never can. */
  retryAfterMs: number;
  /** Until the key has its full capacity again. */
  resetAfterMs: number;
  banned: boolean;
  /** A reset or unban had an effect, or the lease was held. */
  found: boolean;
  /** The store was failing, so `onError` decided. */
  degraded: boolean;
  /** What a take got under a cap, or 0n. */
  lease: bigint;
  timeNs: bigint;
  /** For a group of several checks, the decision of each. */
  each?: Decision[];
}

export interface LimiterOptions {
  /** "memory:", "file:PATH" or a Redis URL. Without it, the counts are this limiter's alone. */
  store?: string;
  /** Limiters share counts if they have one store and name. The default is the limit's text. */
  name?: string;
  /** How to decide while the store fails. */
  onError?: "local" | "allow" | "deny" | "fail";
}

export interface Cost {
  /** The default is 1. A fraction is rounded up. */
  cost?: number;
}

export interface WaitOptions {
  /** The wait rejects with the code PENSTOCK_TIMED_OUT as soon as it cannot pass in this time. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** A slot under a cap, which is renewed until it is released. */
export interface Lease extends Disposable {
  decision: Decision;
  release(): void;
}

/** Applies a limit such as "100/min burst 20" to each of any number of keys. */
export class Limiter {
  constructor(limit: string, options?: LimiterOptions);
  /** The limit's canonical text. */
  readonly limit: string;
  /** Usage stays unless the algorithm or the period changes. */
  setLimit(limit: string): void;
  /** Takes a cost of 1. It throws on Redis, where it would have to block, and under a cap. */
  allow(key?: Key): boolean;
  /** Decides, and spends the cost if it is allowed. */
  take(key?: Key, options?: Cost): Promise<Decision>;
  /** Decides as take() would, and spends nothing. */
  peek(key?: Key, options?: Cost): Promise<Decision>;
  /** Spends the cost, even if that puts the key in debt. */
  charge(key?: Key, options?: Cost): Promise<Decision>;
  /** Gives back the most recent usage, or what still counts of the take `taken`. */
  refund(key?: Key, options?: Cost & { taken?: Decision }): Promise<Decision>;
  /** Refuses the key for a time. It never shortens a ban. */
  ban(key: Key, milliseconds: number): Promise<Decision>;
  /** Lifts the key's ban, and keeps its usage. */
  unban(key: Key): Promise<Decision>;
  /** Forgets the key's usage and its ban. */
  reset(key?: Key): Promise<Decision>;
  /** Resolves once a take has passed. A wait that rejects has spent nothing. */
  wait(key?: Key, options?: Cost & WaitOptions): Promise<Decision>;
  /** Waits, and keeps a cap's slot until it is released. */
  hold(key?: Key, options?: Cost & WaitOptions): Promise<Lease>;
  /** Extends a lease that take() got. Gives false if it has expired. */
  renew(key: Key, lease: bigint): Promise<boolean>;
  /** Frees the slot of a lease. Gives whether it was still held. */
  release(key: Key, lease: bigint): Promise<boolean>;
  /** Makes every process wait as long as a Retry-After header asks, but an hour at most. */
  backOff(key: Key, retryAfter: string | null | undefined, options?: { atMostMs?: number }): void;
  /** What keeps the store's decisions from being exact. */
  problems(): string[];
  /** Ends the limiter's waits. A slot that is still held then stays full until its lease expires. */
  close(): void;
}

export interface Check extends Cost {
  limiter: Limiter;
  key?: Key;
}

/** Up to 64 checks on one store. A take spends only if every check allows it. */
export class Group {
  constructor(checks: Iterable<Check>);
  take(): Promise<Decision>;
  peek(): Promise<Decision>;
  charge(): Promise<Decision>;
  refund(options?: { taken?: Decision }): Promise<Decision>;
  wait(options?: WaitOptions): Promise<Decision>;
  hold(options?: WaitOptions): Promise<Lease>;
}

export type LogLevel = "notice" | "refusal" | "warning" | "error";

export interface RulesOptions {
  /** A store's URL, in place of the one in the file. */
  store?: string;
  /** By default, all lines but refusals go to console.error. */
  log?: (level: LogLevel, line: string) => void;
}

/** A rules file and its open store. */
export class Rules {
  constructor(path: string, options?: RulesOptions);
  /** Reads the file again. If it is wrong, this rejects, and the old rules stay in force. */
  reload(): Promise<void>;
  /** This thread's counters and the store's, in Prometheus's text format. */
  metrics(): string;
}

/** What one rule has found out about a request. */
export interface RuleDecision {
  /** The plan whose limits applied, or null if it has no name. */
  readonly plan: string | null;
  /** The least that any of the limits has left after this request, or null without a limit. */
  readonly remaining: number | null;
  /** Of `remaining`, or null if the limit is not one of money. */
  readonly currency: string | null;
}

/** Its plan, and what is left, are of the first rule that has one. Rules by customer come first. */
export interface RequestDecision extends RuleDecision {
  /** The row of the customers file, without its key, or null if the request has no known key. */
  readonly customer: Readonly<Record<string, string>> | null;
  /** The enforced rules that applied, by name. */
  readonly rules: Readonly<Record<string, RuleDecision>>;
}

declare module "http" {
  interface IncomingMessage {
    /** Set once the rules have let the request through. Fastify's request has it too. */
    penstock?: RequestDecision;
  }
}

/** The values of the rules' var:NAME sources. A value that is an object is a TypeError. */
export type Variables = Record<string, string | number | bigint | null | undefined>;

export interface MiddlewareOptions<Request> extends RulesOptions {
  variables?: (request: Request) => Variables | PromiseLike<Variables>;
}

/** Enforces a rules file in Express, Connect, Socket.IO or node:http. An upgrade has its socket as the response. */
export function middleware<Request extends IncomingMessage = IncomingMessage>(
  rules: string | Rules,
  options?: MiddlewareOptions<Request>,
): (request: Request, response: ServerResponse | Duplex, next: (error?: unknown) => void) => void;

export interface FastifyOptions extends MiddlewareOptions<any> {
  rules: string | Rules;
  /** Choose a later hook to count by what your authentication has found. */
  hook?: "onRequest" | "preValidation" | "preHandler";
}

/** Enforces a rules file in Fastify: app.register(fastifyPlugin, { rules: "rules.yaml" }). */
export function fastifyPlugin(fastify: any, options: FastifyOptions): Promise<void>;

/** Gives a var:NAME its value while a request is being served, such as for a final_cost. */
export function setVariable(
  request: IncomingMessage | { raw: IncomingMessage },
  name: string,
  value: Variables[string],
): void;
