"""Checks that are decided together, and the slots that they hold."""

import math
import os
from collections.abc import Iterable
from contextlib import closing, suppress
from decimal import Decimal
from typing import NamedTuple

from . import _native
from ._native import Decision
from ._pending import block, complete

Key = str | bytes | int
Cost = int | float | Decimal

FOREVER_NS = 2**63 - 1


def nanoseconds(seconds: float, what: str) -> int:
    if not seconds >= 0:
        raise ValueError(f"{what} is a number of seconds, 0 or more")
    return math.ceil(seconds * 1e9) if seconds < FOREVER_NS // 10**9 else FOREVER_NS


class Check(NamedTuple):
    limiter: _native.Limiter
    key: Key = ""
    cost: Cost = 1


class Group:
    """Up to 64 checks on one store. A take spends only if every check allows it."""

    def __init__(
        self, checks: Iterable[tuple[_native.Limiter, Key] | tuple[_native.Limiter, Key, Cost]]
    ) -> None:
        self.checks = tuple(Check(*check) for check in checks)

    def _with(self, amount: int) -> tuple[tuple[_native.Limiter, Key, Cost, int], ...]:
        return tuple((limiter, key, cost, amount) for limiter, key, cost in self.checks)

    def _decide(self, operation: int, amount: int = 0) -> Decision:
        with closing(_native.submit(operation, self._with(amount))) as waiter:
            return block(waiter)

    async def _decide_async(self, operation: int, amount: int = 0) -> Decision:
        with closing(_native.submit(operation, self._with(amount))) as waiter:
            return await complete(waiter)

    def _start_wait(self, timeout: float | None) -> _native.Waiter:
        timeout_ns = FOREVER_NS if timeout is None else nanoseconds(timeout, "a timeout")
        return _native.start_wait(self._with(0), timeout_ns)

    def take(self) -> Decision:
        return self._decide(_native.TAKE)

    def peek(self) -> Decision:
        return self._decide(_native.PEEK)

    def charge(self) -> Decision:
        return self._decide(_native.CHARGE)

    def refund(self, *, taken: Decision | None = None) -> Decision:
        return self._decide(*refund_of(taken))

    def wait(self, *, timeout: float | None = None) -> Decision:
        with closing(self._start_wait(timeout)) as waiter:
            return block(waiter)

    def hold(self, *, timeout: float | None = None) -> "Hold":
        return Hold(self, timeout)

    async def take_async(self) -> Decision:
        return await self._decide_async(_native.TAKE)

    async def peek_async(self) -> Decision:
        return await self._decide_async(_native.PEEK)

    async def charge_async(self) -> Decision:
        return await self._decide_async(_native.CHARGE)

    async def refund_async(self, *, taken: Decision | None = None) -> Decision:
        return await self._decide_async(*refund_of(taken))

    async def wait_async(self, *, timeout: float | None = None) -> Decision:
        with closing(self._start_wait(timeout)) as waiter:
            return await complete(waiter)


def refund_of(taken: Decision | None) -> tuple[int, int]:
    """The operation and its amount."""
    return (_native.REFUND, 0) if taken is None else (_native.REFUND_TAKE, taken.time_ns)


class Hold:
    """For `with` and `async with`. It waits its turn, and keeps any cap's slot until the block ends.

    Each block needs a Hold of its own.
    """

    def __init__(self, group: Group, timeout: float | None) -> None:
        self._group, self._timeout = group, timeout
        self._is_entered = False
        self._lease = self._pid = 0
        self._renewal: _native.Renewal | None = None

    def _enter(self) -> None:
        if self._is_entered:
            raise RuntimeError("this hold has been used; call hold() for each block")
        self._is_entered = True

    def _keep(self, taken: Decision) -> Decision:
        self._lease, self._pid = taken.lease, os.getpid()
        if taken.lease:
            lengths_ns = (check.limiter._lease_ns for check in self._group.checks)
            interval_ns = min(filter(None, lengths_ns), default=FOREVER_NS) // 3
            self._renewal = _native.start_renewal(self._group._with(taken.lease), interval_ns)
        return taken

    def __enter__(self) -> Decision:
        self._enter()
        return self._keep(self._group.wait(timeout=self._timeout))

    async def __aenter__(self) -> Decision:
        self._enter()
        return self._keep(await self._group.wait_async(timeout=self._timeout))

    def _stop_renewing(self) -> bool:
        """Returns whether there is a lease for this process to release."""
        self._renewal = None
        return bool(self._lease) and self._pid == os.getpid()

    def __exit__(self, *_: object) -> None:
        # This waits for Redis, since the process may be about to end. If the store fails or the
        # limiter is closed, the lease just expires.
        if self._stop_renewing():
            with suppress(_native.StoreError, ValueError):
                self._group._decide(_native.RELEASE, self._lease)

    async def __aexit__(self, *_: object) -> None:
        # This does not wait, so that a second cancellation cannot lose the release.
        if self._stop_renewing():
            _native.post(_native.RELEASE, self._group._with(self._lease))
