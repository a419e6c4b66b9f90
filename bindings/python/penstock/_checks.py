"""Deciding by a rule and a key, for work that is no request."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypedDict

from . import _native
from ._group import FOREVER_NS, nanoseconds, refund_of
from ._native import BAN, CHARGE, PEEK, RESET, TAKE, UNBAN, UNLIMITED, Decision
from ._pending import block, complete
from ._variables import Variables, encoded, key_parts

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._native import _CheckTransaction

    Started = _CheckTransaction | None  # None while limiting is off


class Client(TypedDict, total=False):
    """What a request would have told the rule."""

    ip: str  # in place of a key, for a client that is counted by its address
    plan: str  # in place of the key's own
    variables: Variables


def _without_lease(transaction: "_CheckTransaction", decision: Decision) -> Decision:
    if decision.lease:
        transaction.undo()
        raise ValueError("take() cannot keep a slot under a rule's cap; use hold()")
    return decision


def _decide(transaction: "Started") -> Decision:
    if not transaction:
        return UNLIMITED
    try:
        return _without_lease(transaction, block(transaction))
    finally:
        transaction.finish(0, [], [])


async def _decide_async(transaction: "Started") -> Decision:
    if not transaction:
        return UNLIMITED
    try:
        return _without_lease(transaction, await complete(transaction))
    finally:
        transaction.finish(0, [], [])


class RuleHold:
    """For `with` and `async with`. It waits its turn, and keeps any cap's slot until the block ends.

    Each block needs one of its own.
    """

    def __init__(self, start: "Callable[[], Started]") -> None:
        self._start, self._is_entered = start, False
        self._transaction: Started = None

    def _enter(self) -> "Started":
        if self._is_entered:
            raise RuntimeError("this hold has been used; call hold() for each block")
        self._is_entered, self._transaction = True, self._start()
        return self._transaction

    @staticmethod
    def _allowed(decision: Decision) -> Decision:
        if not decision:
            raise TimeoutError("the rule cannot allow this key in time")
        return decision

    def __enter__(self) -> Decision:
        transaction = self._enter()
        try:
            return self._allowed(block(transaction)) if transaction else UNLIMITED
        except BaseException:
            self.__exit__()
            raise

    async def __aenter__(self) -> Decision:
        transaction = self._enter()
        try:
            return self._allowed(await complete(transaction)) if transaction else UNLIMITED
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        if self._transaction:
            self._transaction.finish(0, [], [])

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class Checks:
    """A key is one value, or a tuple with one for each part of the rule's key. It gets the plan, the
    counts and the cost that a request would. Under a currency, amounts are in millionths."""

    enabled: bool

    def _serving_engine(self) -> _native.Rules:
        raise NotImplementedError

    def _start(
        self, operation: int, time_ns: int, rule: str, key: object, cost: int | None, client: Client
    ) -> "Started":
        if unknown := client.keys() - Client.__annotations__:
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        if cost is not None and not (isinstance(cost, int) and 0 <= cost < 2**64):
            raise ValueError(
                f"a rule's cost is a whole number from 0 up, or millionths of its currency: {cost!r}"
            )
        if not self.enabled:
            return None
        engine, parts = self._serving_engine(), () if key is None else key_parts(key)
        return engine.start_check(
            operation,
            rule,
            parts,
            client.get("ip"),
            client.get("plan"),
            sum(encoded(client.get("variables", {})), ()),
            cost,
            time_ns,
        )

    def hold(
        self,
        rule: str,
        key: object = None,
        cost: int | None = None,
        *,
        timeout: float | None = None,
        **client: "Unpack[Client]",
    ) -> RuleHold:
        """For `with` and `async with`: waits, and keeps a cap's slot until the block ends. Raises
        TimeoutError if the take cannot pass in time."""
        wait_ns = FOREVER_NS if timeout is None else nanoseconds(timeout, "a timeout")
        return RuleHold(lambda: self._start(TAKE, wait_ns, rule, key, cost, client))

    def take(
        self, rule: str, key: object = None, cost: int | None = None, **client: "Unpack[Client]"
    ) -> Decision:
        """Decides, and spends the cost if it is allowed."""
        return _decide(self._start(TAKE, 0, rule, key, cost, client))

    def peek(
        self, rule: str, key: object = None, cost: int | None = None, **client: "Unpack[Client]"
    ) -> Decision:
        """Decides as take() would, and spends nothing."""
        return _decide(self._start(PEEK, 0, rule, key, cost, client))

    def charge(
        self, rule: str, key: object = None, cost: int | None = None, **client: "Unpack[Client]"
    ) -> Decision:
        """Spends the cost, even if that puts the key in debt."""
        return _decide(self._start(CHARGE, 0, rule, key, cost, client))

    def refund(
        self,
        rule: str,
        key: object = None,
        cost: int | None = None,
        *,
        taken: Decision | None = None,
        **client: "Unpack[Client]",
    ) -> Decision:
        """Gives back the most recent usage, or what still counts of the take `taken`."""
        return _decide(self._start(*refund_of(taken), rule, key, cost, client))

    def ban(
        self, rule: str, key: object = None, *, seconds: float, **client: "Unpack[Client]"
    ) -> Decision:
        """Refuses the key for a time. It never shortens a ban."""
        return _decide(self._start(BAN, nanoseconds(seconds, "a ban"), rule, key, None, client))

    def unban(self, rule: str, key: object = None, **client: "Unpack[Client]") -> Decision:
        """Lifts the key's ban, and keeps its usage."""
        return _decide(self._start(UNBAN, 0, rule, key, None, client))

    def reset(self, rule: str, key: object = None, **client: "Unpack[Client]") -> Decision:
        """Forgets the key's usage and its ban."""
        return _decide(self._start(RESET, 0, rule, key, None, client))

    async def take_async(
        self, rule: str, key: object = None, cost: int | None = None, **client: "Unpack[Client]"
    ) -> Decision:
        return await _decide_async(self._start(TAKE, 0, rule, key, cost, client))

    async def peek_async(
        self, rule: str, key: object = None, cost: int | None = None, **client: "Unpack[Client]"
    ) -> Decision:
        return await _decide_async(self._start(PEEK, 0, rule, key, cost, client))

    async def charge_async(
        self, rule: str, key: object = None, cost: int | None = None, **client: "Unpack[Client]"
    ) -> Decision:
        return await _decide_async(self._start(CHARGE, 0, rule, key, cost, client))

    async def refund_async(
        self,
        rule: str,
        key: object = None,
        cost: int | None = None,
        *,
        taken: Decision | None = None,
        **client: "Unpack[Client]",
    ) -> Decision:
        return await _decide_async(self._start(*refund_of(taken), rule, key, cost, client))

    async def ban_async(
        self, rule: str, key: object = None, *, seconds: float, **client: "Unpack[Client]"
    ) -> Decision:
        return await _decide_async(
            self._start(BAN, nanoseconds(seconds, "a ban"), rule, key, None, client)
        )

    async def unban_async(
        self, rule: str, key: object = None, **client: "Unpack[Client]"
    ) -> Decision:
        return await _decide_async(self._start(UNBAN, 0, rule, key, None, client))

    async def reset_async(
        self, rule: str, key: object = None, **client: "Unpack[Client]"
    ) -> Decision:
        return await _decide_async(self._start(RESET, 0, rule, key, None, client))
