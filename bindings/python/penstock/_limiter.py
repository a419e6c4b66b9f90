import email.utils
import time
import warnings
from typing import Literal

from . import _native
from ._group import Cost, Group, Hold, Key, nanoseconds, refund_of
from ._native import BAN, CHARGE, PEEK, RELEASE, RENEW, RESET, TAKE, UNBAN, Decision
from ._store import Store, is_worker, store_for

ON_ERROR = [None, "local", "allow", "deny", "fail"]


def seconds_in(retry_after: str | None) -> float:
    """A Retry-After header has seconds or a date. Anything else counts as 0."""
    text = (retry_after or "").strip()
    if text.isascii() and text.replace(".", "", 1).isdigit():
        return float(text)
    try:
        return email.utils.parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0


class Limiter(_native.Limiter):
    """Applies a limit such as "100/min burst 20" to each of any number of keys.

    Limiters share their counts if they have the same store and name, in any process or language.
    The name defaults to the limit's canonical text. Without a store, the counts are this
    limiter's alone. `on_error` says how to decide while the store fails.
    """

    def __init__(
        self,
        limit: str,
        *,
        store: Store | str | None = None,
        name: str | None = None,
        on_error: Literal["local", "allow", "deny", "fail"] | None = None,
    ) -> None:
        if on_error not in ON_ERROR:
            raise ValueError("on_error is local, allow, deny or fail")
        if not isinstance(store, Store):
            store = Store("memory:") if store is None else store_for(store)
        self._open(limit, store, name, ON_ERROR.index(on_error), store._is_in_memory)
        self.store = store
        if store._is_in_memory and is_worker():
            warnings.warn(
                "this limiter counts in a worker's memory, so each worker allows the whole limit; "
                'use store="file:PATH" to share it',
                RuntimeWarning,
                stacklevel=2,
            )

    def _group(self, key: Key, cost: Cost = 0) -> Group:
        return Group([(self, key, cost)])

    def take(self, key: Key = "", cost: Cost = 1) -> Decision:
        """Decides, and spends the cost if it is allowed."""
        return self._decide(TAKE, key, cost, 0)

    def peek(self, key: Key = "", cost: Cost = 1) -> Decision:
        """Decides as take() would, and spends nothing."""
        return self._decide(PEEK, key, cost, 0)

    def charge(self, key: Key = "", cost: Cost = 1) -> Decision:
        """Spends the cost, even if that puts the key in debt."""
        return self._decide(CHARGE, key, cost, 0)

    def refund(self, key: Key = "", cost: Cost = 1, *, taken: Decision | None = None) -> Decision:
        """Gives back the most recent usage, or what still counts of the take `taken`."""
        operation, time_ns = refund_of(taken)
        return self._decide(operation, key, cost, time_ns)

    def ban(self, key: Key, seconds: float) -> Decision:
        """Refuses the key for a time. It never shortens a ban."""
        return self._decide(BAN, key, 0, nanoseconds(seconds, "a ban"))

    def unban(self, key: Key) -> Decision:
        """Lifts the key's ban, and keeps its usage."""
        return self._decide(UNBAN, key, 0, 0)

    def reset(self, key: Key = "") -> Decision:
        """Forgets the key's usage and its ban."""
        return self._decide(RESET, key, 0, 0)

    def wait(self, key: Key = "", cost: Cost = 1, *, timeout: float | None = None) -> Decision:
        """Sleeps until a take passes. Raises TimeoutError as soon as it cannot pass in time."""
        return self._group(key, cost).wait(timeout=timeout)

    def hold(self, key: Key = "", cost: Cost = 1, *, timeout: float | None = None) -> Hold:
        """For `with` and `async with`: waits, and keeps a cap's slot until the block ends."""
        return self._group(key, cost).hold(timeout=timeout)

    def renew(self, key: Key, lease: int) -> bool:
        """Extends a lease that take() got under a cap. Returns False if it has expired."""
        return self._decide(RENEW, key, 0, lease).found

    def release(self, key: Key, lease: int) -> bool:
        """Frees the slot of a lease. Returns whether it was still held."""
        return self._decide(RELEASE, key, 0, lease).found

    def back_off(self, key: Key, retry_after: str | None, *, at_most: float = 3600) -> None:
        """Makes every process wait as long as a response's Retry-After header asks.

        It never waits for the network, so asynchronous code can call it too.
        """
        seconds = min(seconds_in(retry_after), at_most)
        if seconds > 0:
            _native.post(BAN, ((self, key, 0, nanoseconds(seconds, "at_most")),))

    async def take_async(self, key: Key = "", cost: Cost = 1) -> Decision:
        return await self._group(key, cost).take_async()

    async def peek_async(self, key: Key = "", cost: Cost = 1) -> Decision:
        return await self._group(key, cost).peek_async()

    async def charge_async(self, key: Key = "", cost: Cost = 1) -> Decision:
        return await self._group(key, cost).charge_async()

    async def refund_async(
        self, key: Key = "", cost: Cost = 1, *, taken: Decision | None = None
    ) -> Decision:
        return await self._group(key, cost).refund_async(taken=taken)

    async def ban_async(self, key: Key, seconds: float) -> Decision:
        return await self._group(key)._decide_async(BAN, nanoseconds(seconds, "a ban"))

    async def unban_async(self, key: Key) -> Decision:
        return await self._group(key)._decide_async(UNBAN)

    async def reset_async(self, key: Key = "") -> Decision:
        return await self._group(key)._decide_async(RESET)

    async def wait_async(
        self, key: Key = "", cost: Cost = 1, *, timeout: float | None = None
    ) -> Decision:
        return await self._group(key, cost).wait_async(timeout=timeout)

    async def renew_async(self, key: Key, lease: int) -> bool:
        return (await self._group(key)._decide_async(RENEW, lease)).found

    async def release_async(self, key: Key, lease: int) -> bool:
        return (await self._group(key)._decide_async(RELEASE, lease)).found

    def __enter__(self) -> "Limiter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
