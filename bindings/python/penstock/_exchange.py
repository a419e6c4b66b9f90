"""One request and its response: the file's rules, then the route's limits, and then the end."""

from collections.abc import MutableMapping
from http.client import responses
from typing import Any, NamedTuple

from . import _native
from ._body import Body
from ._decision import DECISION, NO_DECISION, RequestDecision
from ._native import ANSWER_AUTO, ANSWER_MEASURED, ANSWER_SHED, Transaction
from ._pending import block, complete
from ._route import COST, RouteLimit
from ._rules import APPLIED, REFUSED, SHED, Rules, asgi_request
from ._variables import VARIABLES, encoded, encoded_at_end, key_parts

Headers = list[tuple[str, str]]
Answer = tuple[int, Headers, bytes, int]
Description = tuple[Any, Any, Any, Any, Any, bool]

# For a request whose client has left while it was held.
ABANDONED: Answer = (503, [], b"", 0)

INCOMPLETE_BODY: Answer = (
    400,
    [("Content-Type", "text/plain")],
    b"The request's body is incomplete, or was read before the rate limiter got it.\n",
    0,
)

# These list a request's limits. Of the other fields, a response can have only one.
LIST_FIELDS = ("RateLimit", "RateLimit-Policy")


class Refusal(NamedTuple):
    status: int
    headers: Headers
    body: bytes
    rule: str | None
    retry_after: int


class Refused(Exception):
    """The rules have refused a request. `status_code`, `headers` and `body` are their answer.

    `rule` is the refusing rule's name, and `retry_after` is in seconds. Either may be None.
    """

    def __init__(self, refusal: Refusal) -> None:
        self.args = (refusal,)
        self.status_code, self.body, self.rule = refusal.status, refusal.body, refusal.rule
        self.headers = dict(refusal.headers)
        self.retry_after = refusal.retry_after or None

    def __str__(self) -> str:
        return f"{self.status_code} {responses.get(self.status_code, 'Refused')}"


def _remaining(fields: dict[str, str]) -> float:
    return float(fields.get("X-RateLimit-Remaining", "inf"))


def _merged(earlier: Headers, later: Headers) -> Headers:
    old, new = dict(earlier), dict(later)
    fields = new | old if _remaining(old) < _remaining(new) else old | new
    for name in LIST_FIELDS:
        if name in old and name in new:
            fields[name] = f"{old[name]}, {new[name]}"
    return list(fields.items())


def is_refused_further_in(status: int, variables: dict[str, object]) -> bool:
    return REFUSED in variables or (status in (503, 529) and SHED in variables)


class Exchange:
    """`state` is the WSGI environ or the ASGI scope. A subclass describes the request."""

    def __init__(self, rules: Rules, state: MutableMapping[str, Any]) -> None:
        self.rules, self.state = rules, state
        self.variables: dict[str, object] = state.setdefault(VARIABLES, {})
        self.transactions: list[Transaction] = []
        self.ours: Headers = []  # to add to the response
        self.flags = 0  # of the answer of the file's rules
        self.body: Body | None = None  # if those have read it
        self.is_refused = False
        self.applied_before: tuple[object, ...] | None = None  # until the file's rules allow it
        self.route_numbers: dict[RouteLimit, int] | None = None
        self.named_keys: tuple[object, ...] = ()  # that limits with a name have counted

    def describe(self) -> tuple[_native.Rules, Description]:
        raise NotImplementedError

    def wait(self, transaction: Transaction) -> Answer:
        return block(transaction)

    async def wait_async(self, transaction: Transaction) -> Answer:
        return await complete(transaction)

    def read_body(self, body: Body) -> bool:
        """Returns False if the body is shorter than it should be."""
        raise NotImplementedError

    def hand_over(self, body: Body) -> None:
        """Gives the app the body that the rules have read."""
        raise NotImplementedError

    # The file's rules

    def meets_file(self) -> bool:
        """False if there is none, or if middleware further out is applying the same rules."""
        rules, state = self.rules, self.state
        if not (rules.enabled and rules._has_file):
            state.setdefault(DECISION, NO_DECISION)
            return False
        if APPLIED in state and rules._identity in state[APPLIED]:
            return False
        outer = asgi_request.get(None)  # for a WSGI app that is mounted in an ASGI app
        if outer and "REQUEST_METHOD" in state and rules._identity in outer.get(APPLIED, ()):
            outer[VARIABLES].update(self.variables)
            self.variables = state[VARIABLES] = outer[VARIABLES]
            state.setdefault(DECISION, outer.get(DECISION))
            return False
        return True

    def _pass_body(self, transaction: Transaction, description: Description) -> bool:
        self.body = Body(transaction)
        if is_whole := self.read_body(self.body):
            transaction.end_body(description, encoded(self.variables))
        return is_whole

    def decide(self) -> Refusal | None:
        if not self.meets_file():
            return None
        engine, description = self.describe()
        variables = encoded(self.variables) if self.variables else []
        return self.complete(engine.start(description, variables), description)

    def complete(self, transaction: Transaction, description: Description) -> Refusal | None:
        try:
            answer = transaction.step() or self.wait(transaction)
            if answer[0] == 100:
                is_whole = self._pass_body(transaction, description)
                answer = self.wait(transaction) if is_whole else INCOMPLETE_BODY
            return self.conclude(transaction, answer)
        except BaseException:
            transaction.finish(0, [], [])
            raise

    async def answer_with_body(self, transaction: Transaction, description: Description) -> Answer:
        is_whole = self._pass_body(transaction, description)
        return await self.wait_async(transaction) if is_whole else INCOMPLETE_BODY

    async def decide_async(self) -> Refusal | None:
        if not self.meets_file():
            return None
        engine, description = self.describe()
        transaction = engine.start(description, encoded(self.variables))
        try:
            answer = transaction.step() or await self.wait_async(transaction)
            if answer[0] == 100:
                answer = await self.answer_with_body(transaction, description)
            return self.conclude(transaction, answer)
        except BaseException:
            transaction.finish(0, [], [])
            raise

    def conclude(self, transaction: Transaction, answer: Answer) -> Refusal | None:
        state = self.state
        applied = state.get(APPLIED, ())
        state[DECISION] = RequestDecision(transaction, state.get(DECISION) if applied else None)
        if answer[0] != 200:
            return self._refuse(transaction, answer)
        self.transactions.append(transaction)
        _, self.ours, _, self.flags = answer
        self.applied_before, state[APPLIED] = applied, (*applied, self.rules._identity)
        if self.body:
            self.body.rewind()
            self.hand_over(self.body)
        return None

    def _tell_outer_middleware(self, variable: str) -> None:
        self.variables[variable] = asgi_request.get({}).get(VARIABLES, {})[variable] = 1

    def _refuse(self, transaction: Transaction, answer: Answer) -> Refusal:
        status, headers, body, flags = answer
        refusal = Refusal(status, list(headers), body, *transaction.refusal())
        transaction.finish(0, [], [])
        if flags & ANSWER_SHED:
            self._tell_outer_middleware(SHED)
        self.is_refused = True
        self.ours = [header for header in headers if header[0].lower() != "content-type"]
        return refusal

    # A route's limits

    def meets(self, limit: RouteLimit, method: str, methods: str, pattern: str) -> bool:
        """Whether the limit is yet to be applied. `methods` and `pattern` name its rule."""
        if not self.rules.enabled or (limit.methods and method not in limit.methods):
            return False
        numbers = self.route_numbers = self.route_numbers or {}
        if limit in numbers:
            return False
        numbers[limit] = limit.number_in(self.rules, methods, pattern, numbers)
        return True

    def _start_route(self, limit: RouteLimit, key: object, cost: object) -> Transaction | None:
        """Limits with one name have one rule, which counts a request once for each of its keys."""
        numbers, parts = self.route_numbers or {}, key_parts(key) if limit.key else ()
        if limit.name:
            if (limit.name, parts) in self.named_keys:
                return None
            self.named_keys += ((limit.name, parts),)
        # The engine passes over a rule that the earlier transaction had, but its key may differ.
        is_repeat = limit.name and list(numbers.values()).count(numbers[limit]) > 1
        earlier = self.transactions[0] if self.transactions and not is_repeat else None
        variables = self.variables | {COST: cost} if limit.cost else self.variables
        engine, description = self.describe()
        route = (numbers[limit], parts, earlier)
        return engine.start(description, encoded(variables) if variables else [], route)

    def decide_route(self, limit: RouteLimit, key: object, cost: object) -> Refusal | None:
        if (transaction := self._start_route(limit, key, cost)) is None:
            return None
        try:
            return self._conclude_route(transaction, transaction.step() or self.wait(transaction))
        except BaseException:
            transaction.finish(0, [], [])
            raise

    async def decide_route_async(
        self, limit: RouteLimit, key: object, cost: object
    ) -> Refusal | None:
        if (transaction := self._start_route(limit, key, cost)) is None:
            return None
        try:
            answer = transaction.step() or await self.wait_async(transaction)
            return self._conclude_route(transaction, answer)
        except BaseException:
            transaction.finish(0, [], [])
            raise

    def _conclude_route(self, transaction: Transaction, answer: Answer) -> Refusal | None:
        self.state[DECISION] = RequestDecision(transaction, self.state.get(DECISION))
        if answer[0] != 200:
            self.undo()
            self._tell_outer_middleware(REFUSED)
            return self._refuse(transaction, answer)
        self.transactions.append(transaction)
        self.ours = _merged(self.ours, answer[1]) if self.ours else answer[1]
        return None

    # The response

    def undo(self) -> None:
        for transaction in self.transactions:
            transaction.undo()

    def report(self, status: int) -> None:
        """The response's header is ready."""
        if is_refused_further_in(status, self.variables):
            self.undo()
            self.ours = self.ours if self.is_refused else []
        elif self.flags & ANSWER_AUTO and self.transactions:
            self.transactions[0].report_status(status)

    def headers_for(self, names: list[str]) -> Headers:
        """What to add to a response with these fields. A refusal may have been given ours."""
        present = {name.lower() for name in names} if self.is_refused else ()
        return [header for header in self.ours if header[0].lower() not in present]

    def passed(self, part: bytes, is_last: bool = False) -> bytes:
        """What to send in place of the response's next part."""
        if self.flags & ANSWER_MEASURED and self.transactions:
            return self.transactions[0].pass_response(bytes(part), is_last)
        return part

    def settle(self, status: int, headers: list[Any]) -> None:
        """Only the first call counts. A status of 0 stands for no response."""
        transactions, self.transactions = self.transactions, []
        if self.body:
            self.body.file.close()
        if self.applied_before:
            self.state[APPLIED] = self.applied_before
        elif self.applied_before is not None:
            self.state.pop(APPLIED, None)
        self.applied_before = None
        variables = encoded_at_end(self.variables) if self.variables and transactions else []
        for transaction in transactions:
            transaction.finish(status, headers, variables)
