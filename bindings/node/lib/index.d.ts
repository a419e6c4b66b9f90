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
  /** How long the key's ban has left to run, rounded up, or 0. */
  bannedForMs: number;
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
  /** Without a file: what the default store is named after, in place of the name in package.json. */
  name?: string;
  /** With false, limits start turned off, and neither the addon nor the file is loaded.
   * It is true by default, unless the environment has PENSTOCK_ENABLED=0. */
  enabled?: boolean;
  /** By default, all lines but refusals go to console.error. */
  log?: (level: LogLevel, line: string) => void;
}

/** One value for each part of a rule's key. A key that is made of variables needs none. */
export type RuleKey = Key | Key[] | undefined;

export interface RuleOptions {
  /** In place of the rule's own cost. Money is in millionths of its currency. */
  cost?: number;
  /** In place of a key, for a client that is counted by its address. */
  address?: string;
  /** In place of the key's own plan. "" stands for the rule's own limits. */
  plan?: string;
  variables?: Variables;
}

export interface RuleTake extends Decision, Disposable {
  /** Frees the take's slot under a cap, which is renewed until then. Otherwise it does nothing. */
  release(): void;
}

/** A rules file, or only the limits beside an app's routes, and their open store. */
export class Rules {
  constructor(path: string, options?: RulesOptions);
  constructor(options?: RulesOptions);
  /** While this is false, every request and call is allowed, and nothing is counted. */
  enabled: boolean;
  readonly hasFile: boolean;
  /** Reads the file again. If it is wrong, this rejects, and the old rules stay in force. */
  reload(): Promise<void>;
  /** For a test suite: forgets all counts and bans, in every process that shares the store. */
  clear(): Promise<void>;
  /** This thread's counters and the store's, in Prometheus's text format. */
  metrics(): string;

  /** Decides as a request with that key would be decided. It may wait up to `waitMs` to pass. */
  take(
    rule: string,
    key?: RuleKey,
    options?: RuleOptions & { waitMs?: number; signal?: AbortSignal },
  ): Promise<RuleTake>;
  /** Decides as take() would, and spends nothing. */
  peek(rule: string, key?: RuleKey, options?: RuleOptions): Promise<Decision>;
  /** Spends the cost, even if that puts the key in debt. */
  charge(rule: string, key?: RuleKey, options?: RuleOptions): Promise<Decision>;
  /** Gives back the most recent usage, or what still counts of the take `taken`. */
  refund(
    rule: string,
    key?: RuleKey,
    options?: RuleOptions & { taken?: Decision },
  ): Promise<Decision>;
  ban(rule: string, key: RuleKey, milliseconds: number, options?: RuleOptions): Promise<Decision>;
  /** Lifts the key's ban, and keeps its usage. */
  unban(rule: string, key?: RuleKey, options?: RuleOptions): Promise<Decision>;
  /** Forgets the key's usage and its ban. */
  reset(rule: string, key?: RuleKey, options?: RuleOptions): Promise<Decision>;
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
    /** Set once the rules have answered the request. */
    penstock?: RequestDecision;
  }
}

/** The values of the rules' var:NAME sources. A value that is an object is a TypeError. */
export type Variables = Record<string, string | number | bigint | null | undefined>;

type Awaitable<Value> = Value | PromiseLike<Value>;

/** What Penstock would answer. Its status and headers are already set on your response. */
export interface Refusal {
  /** 429 or the rules' own 4xx, 403 if the request cannot be counted, or 503. */
  status: number;
  /** The rule that refused. */
  rule: string | null;
  retryAfterMs: number | null;
  headers: Record<string, string>;
  contentType: string;
  body: string;
}

export type KeyPart = string | number | bigint | null | undefined;
type Statuses = number | string | (number | string)[];

/** But for `key` and `cost`, these are the fields of a rule in a rules file. */
export interface LimitOptions<Request> {
  /** In place of the method and pattern. Limits with one name share their counts. */
  name?: string;
  /**
   * A function, a source such as "header:X-Api-Key", or a list of both kinds. The default is "ip",
   * which also counts a request that has no key.
   */
  key?:
    | string
    | ((request: Request) => Awaitable<KeyPart | KeyPart[]>)
    | (string | ((request: Request) => Awaitable<KeyPart>))[];
  /** A number, a source or a function. */
  cost?: number | string | ((request: Request) => Awaitable<number>);
  /** How long a request may be held, such as "2s". */
  wait?: string;
  refundOn?: Statuses;
  countOn?: Statuses;
  finalCost?: string;
  ifMissing?: "ip" | "skip" | "deny";
  ignoreCase?: boolean;
  showKey?: boolean;
  shadow?: boolean;
  hidden?: boolean;
  refusal?: Record<string, unknown>;
  onError?: string;
  overrides?: Record<string, unknown>[];
  basePlan?: string;
  plan?: string;
  billingDay?: string | number;
  limitFrom?: string;
}

export interface RouteLimit<Request> extends LimitOptions<Request> {
  /** Such as "5/min ban 15min". */
  limit: string | string[];
}

interface HostOptions<Request> extends RulesOptions {
  variables?: (request: Request) => Awaitable<Variables>;
}

// Express and node:http

type Next = (error?: unknown) => void;

export interface Refuses<Request, Response> {
  /** Writes the refusal in Penstock's place. */
  onRefusal?: (refusal: Refusal, request: Request, response: Response, next: Next) => unknown;
}

export interface MiddlewareOptions<Request, Response = any>
  extends HostOptions<Request>, Refuses<Request, Response> {}

export interface Middleware<Request = IncomingMessage> {
  /** An upgrade has its socket as the response. */
  (request: Request, response: ServerResponse | Duplex, next: Next): void;
  readonly rules: Rules;
  /** A limit for the routes that you give it to. Annotate `request` to have Express's type for it. */
  limit<Own = any, Response = any>(
    limit: string | string[],
    options?: LimitOptions<Own> & Refuses<Own, Response>,
  ): (request: IncomingMessage, response: ServerResponse | Duplex, next: Next) => void;
}

/** Limits for Express, Connect, Socket.IO or node:http. */
export function middleware<Request extends IncomingMessage = IncomingMessage>(
  rules: string | Rules,
  options?: MiddlewareOptions<Request>,
): Middleware<Request>;
export function middleware<Request extends IncomingMessage = IncomingMessage>(
  options?: MiddlewareOptions<Request>,
): Middleware<Request>;

// Fastify

export interface FastifyHooks {
  /** Choose a later hook to count by what your authentication has found. */
  hook?: "onRequest" | "preValidation" | "preHandler";
  /** Sends the refusal in Penstock's place, or returns its payload. */
  onRefusal?: (refusal: Refusal, request: any, reply: any) => unknown;
}

export interface FastifyOptions extends HostOptions<any>, FastifyHooks {
  rules?: string | Rules;
}

export type FastifyLimit = string | (RouteLimit<any> & FastifyHooks);

/** Limits for Fastify: await app.register(fastifyPlugin, { rules: "rules.yaml" }). */
export function fastifyPlugin(fastify: any, options: FastifyOptions): Promise<void>;

// @ts-ignore: Fastify need not be installed.
declare module "fastify" {
  interface FastifyInstance {
    penstock: Rules;
  }
  interface FastifyRequest {
    penstock?: RequestDecision;
  }
  interface FastifyContextConfig {
    penstock?: FastifyLimit | FastifyLimit[];
  }
}

// Next.js, Bun and Deno

declare global {
  interface Request {
    /** Set once the rules have answered the request. */
    penstock?: RequestDecision;
  }
}

export interface Responds<Subject> {
  /** Makes the refusal in Penstock's place. Penstock adds its headers. */
  onRefusal?: (refusal: Refusal, request: Subject) => Awaitable<Response>;
}

export interface FetchOptions<Subject = Request> extends HostOptions<Subject>, Responds<Subject> {
  /** Gives the client's address on a server that Penstock does not know. */
  address?: (request: Subject, ...rest: any[]) => Awaitable<string | null | undefined>;
}

/** `route` is what the rule is named after, such as "POST /users/:id". */
export type FetchLimit<Subject = Request> = RouteLimit<Subject> &
  Responds<Subject> &
  ({ route: string } | { name: string });

export interface FetchMiddleware {
  /** Applies the file's rules to the handler, and then its own limits. */
  <
    Subject extends Request = Request,
    Rest extends unknown[] = [],
    Result extends Response | undefined = Response,
  >(
    handler: (request: Subject, ...rest: Rest) => Awaitable<Result>,
    ...limits: FetchLimit<Subject>[]
  ): (request: Subject, ...rest: Rest) => Promise<Result | Response>;
  readonly rules: Rules;
}

/** Limits for handlers that take a Request and give a Response. */
export function fetchMiddleware(rules: string | Rules, options?: FetchOptions): FetchMiddleware;
export function fetchMiddleware(options?: FetchOptions): FetchMiddleware;

// Hono

type HonoHandler = (c: any, next: () => Promise<void>) => Promise<void>;

export interface HonoMiddleware<Context = any> extends HonoHandler {
  readonly rules: Rules;
  limit(limit: string | string[], options?: LimitOptions<Context> & Responds<Context>): HonoHandler;
}

/** Limits for Hono. Its functions get the context, whose type you can give as `Context`. */
export function honoMiddleware<Context = any>(
  rules: string | Rules,
  options?: FetchOptions<Context>,
): HonoMiddleware<Context>;
export function honoMiddleware<Context = any>(
  options?: FetchOptions<Context>,
): HonoMiddleware<Context>;

// @ts-ignore: Hono need not be installed.
declare module "hono" {
  interface ContextVariableMap {
    penstock: RequestDecision;
  }
}

/** Gives a var:NAME its value while a request is being served, such as for a final_cost. */
export function setVariable(
  request: IncomingMessage | Request | { raw: IncomingMessage | Request },
  name: string,
  value: Variables[string],
): void;
