"""Steps a waiter or a transaction to its end, in a thread or in asyncio's loop."""

import asyncio
import os
import selectors
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result", covariant=True)

# A pipe holds at least this much, so no wake-up was lost if less was in it.
PIPE_MIN_BYTES = 4096


class Pipe:
    """The library writes the id of a pending object here, to ask for its next step."""

    reader = writer = -1

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def fileno(self) -> int:
        return self.writer

    def drain(self) -> bytes:
        try:
            return os.read(self.reader, 1 << 20)
        except BlockingIOError:
            return b""

    def __del__(self) -> None:
        if self.reader >= 0:
            os.close(self.reader)
            os.close(self.writer)


class Pending(Protocol[Result]):
    def step(self) -> Result | None: ...
    def timeout_ms(self) -> int: ...
    def wake_through(self, pipe: Pipe, /) -> None: ...


def block(pending: Pending[Result], give_up: Callable[[], Result | None] = lambda: None) -> Result:
    """`give_up` is asked after each sleep, and can end the wait with a result of its own."""
    if (result := pending.step()) is not None:
        return result
    pipe = Pipe()
    # eventlet removes poll.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(pipe.reader, selectors.EVENT_READ)
        pending.wake_through(pipe)
        while (result := pending.step()) is None:
            timeout_ms = pending.timeout_ms()
            if selector.select(min(timeout_ms / 1000, 3600) if timeout_ms >= 0 else None):
                pipe.drain()
            if (result := give_up()) is not None:
                break
    return result


def _wake(sleeper: asyncio.Future[None] | None) -> None:
    if sleeper and not sleeper.done():
        sleeper.set_result(None)


class _Sleepers:
    """All that is pending in one loop shares one pipe."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop  # so that no other loop gets its id
        self.pipe = Pipe()
        self.by_id: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.pipe.reader, self.wake)

    def wake(self) -> None:
        written = self.pipe.drain()
        for each in memoryview(written).cast("P") if len(written) < PIPE_MIN_BYTES else self.by_id:
            _wake(self.by_id.get(each))


# A loop owns its sleepers, through its reader, until it is closed.
_sleepers: weakref.WeakValueDictionary[int, _Sleepers] = weakref.WeakValueDictionary()


async def complete(pending: Pending[Result]) -> Result:
    if (result := pending.step()) is not None:
        return result
    loop = asyncio.get_running_loop()
    sleepers = _sleepers.get(id(loop))
    if sleepers is None:
        sleepers = _sleepers[id(loop)] = _Sleepers(loop)
    pending.wake_through(sleepers.pipe)
    while (result := pending.step()) is None:
        sleeper = sleepers.by_id[id(pending)] = loop.create_future()
        timeout_ms = pending.timeout_ms()
        timer = loop.call_later(timeout_ms / 1000, _wake, sleeper) if timeout_ms >= 0 else None
        try:
            await sleeper
        finally:
            del sleepers.by_id[id(pending)]
            if timer:
                timer.cancel()
    return result
