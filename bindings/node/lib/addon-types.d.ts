// What the addon exports. Its C source says what each function does.

type Handle<Kind> = { readonly kind: Kind };
export type StoreHandle = Handle<"store">;
export type LimiterHandle = Handle<"limiter">;
export type RulesHandle = Handle<"rules">;
export type RequestHandle = Handle<"request">;
export type Bytes = string | Uint8Array;
export type Checks = (LimiterHandle | Bytes | number)[];
export type Answer = [
  status: number,
  headers: string[],
  type: string,
  body: string,
  flags?: number,
  rule?: string,
];

export type RuleFields = [
  name: string,
  plan: string | null,
  remaining: string | null,
  currency: string | null,
];

export type Edit = [offset: number, size: number, text: string];
export type Description = [
  method: string,
  host: string,
  target: string,
  peer: string,
  headers: string[],
  variables: string[],
  earlier: RequestHandle[] | undefined,
  route: number,
  routeKey: string[] | undefined,
];
export type RouteFields = [
  method: string,
  pattern: string,
  name: string,
  fields: string,
  hasKey: boolean,
  ordinal: number,
];
export type RuleCheck = [
  rule: string,
  key: Bytes[],
  address: string | undefined,
  plan: string | undefined,
  variables: string[],
  /** Negative for the rule's own. */
  cost: number,
  /** A take's wait, the time of the take to refund, or a ban's length. */
  amount: bigint,
];

export interface Addon {
  results: ArrayBuffer;
  /** What addon.js keeps here, for every copy of itself. */
  wakeups?: { sleepers: Map<number, () => void>; lastToken: number };

  listenForWakeups(listener: (token: number) => void, resource: object): void;

  openStore(url: string): StoreHandle;
  describeUrl(url: string): [isInMemory: boolean, isRelative: boolean];
  openLimiter(
    limit: string,
    store: StoreHandle | undefined,
    name: string | undefined,
    onError: number,
  ): LimiterHandle;
  describe(limiter: LimiterHandle): [limit: string, isRemote: boolean, leaseMs: number];
  allow(limiter: LimiterHandle, key: Bytes): boolean;
  decide(limiter: LimiterHandle, operation: number, key: Bytes, cost: number, amount: bigint): void;
  setLimit(limiter: LimiterHandle, limit: string): void;
  problems(limiter: LimiterHandle): string[];
  closeLimiter(limiter: LimiterHandle): void;

  startWaiter(operation: number, checks: Checks, amount: bigint, token: number): Handle<"waiter">;
  stepWaiter(waiter: Handle<"waiter">): number | undefined;
  endWaiter(waiter: Handle<"waiter">): void;
  post(operation: number, checks: Checks, amount: bigint): void;

  loadRules(
    path: string | undefined,
    store: string | undefined,
    app: string | undefined,
  ): [rules: RulesHandle, isInMemory: boolean];
  addRoute(rules: RulesHandle, ...route: RouteFields): number;
  checkRoute(...route: RouteFields): void;
  tick(rules: RulesHandle): number;
  takeLog(rules: RulesHandle): [level: number, line: string][];
  metrics(rules: RulesHandle): string;
  reload(rules: RulesHandle, onlyIfChanged: boolean): Promise<true>;
  clear(rules: RulesHandle): void;

  startCheck(
    rules: RulesHandle,
    token: number,
    operation: number,
    ...check: RuleCheck
  ): Handle<"check">;
  stepCheck(check: Handle<"check">): number | boolean;
  finishCheck(check: Handle<"check">): void;

  startRequest(rules: RulesHandle, token: number, ...request: Description): RequestHandle;
  addBody(request: RequestHandle, bytes: Uint8Array): boolean;
  endBody(request: RequestHandle, ...description: Description): void;
  editOf(request: RequestHandle): Edit | undefined;
  passResponse(request: RequestHandle, bytes: Uint8Array, isLast: 0 | 1): Buffer | undefined;
  stepRequest(request: RequestHandle): Answer | number;
  reportUpload(request: RequestHandle, isUnderWay: 0 | 1): void;
  reportStatus(request: RequestHandle, status: number): void;
  awaitsEnd(request: RequestHandle): boolean;
  undoRequest(request: RequestHandle): void;
  decisionOf(
    request: RequestHandle,
  ): [cells: [string, string][] | null, summary: RuleFields, rules: RuleFields[]];
  finishRequest(
    request: RequestHandle,
    status: number,
    headers: string[],
    variables: string[],
  ): void;
}
