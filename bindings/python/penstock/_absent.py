"""Stands in for penstock._native where there is none, so that an app can run with limiting off."""

import sys
from importlib import metadata
from typing import Any, NoReturn

IS_BUILT = False
TAKE, PEEK, CHARGE, REFUND, REFUND_TAKE, BAN, RESET, RELEASE, RENEW, UNBAN = range(10)
ANSWER_SHED, ANSWER_AUTO, ANSWER_MEASURED = 8, 16, 32

try:
    VERSION = metadata.version("penstock")
except metadata.PackageNotFoundError:
    VERSION = "unknown"


def _refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
    raise RuntimeError(
        f"Penstock limits only on Linux, and has no library for this Python on {sys.platform}. "
        "To run your app without its limits, set the environment variable PENSTOCK_ENABLED=0"
    )


class _Absent:
    def __new__(cls, *_arguments: Any, **_keywords: Any) -> "_Absent":
        _refuse()


class Store(_Absent): ...


class Limiter(_Absent): ...


class Rules(_Absent): ...


class Transaction(_Absent): ...


class StoreError(OSError): ...


class Decision:
    allowed, banned, found, degraded = True, False, False, False
    remaining, lease, time_ns, each = 2**64 - 1, 0, 0, ()
    retry_after = reset_after = banned_for = 0.0


Waiter = Renewal = _Absent
UNLIMITED = Decision()
has_hung_up = plain_response = start_wait = submit = _refuse
