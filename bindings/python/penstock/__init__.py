"""Exact rate limits that all the workers of an app share, with no server.

For web apps, see penstock.flask, penstock.django and penstock.fastapi, or the middleware in
penstock.wsgi and penstock.asgi.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _library  # noqa: F401, which has to come first
from ._checks import RuleHold
from ._decision import RequestDecision, RuleDecision
from ._exchange import Refused
from ._group import Check, Group, Hold
from ._limiter import Limiter
from ._native import VERSION as __version__
from ._native import Decision, StoreError
from ._rules import Rules
from ._store import Store

__all__ = [
    "Check",
    "Decision",
    "Group",
    "Hold",
    "Limiter",
    "Refused",
    "RequestDecision",
    "RuleDecision",
    "RuleHold",
    "Rules",
    "Store",
    "StoreError",
    "__version__",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        """A framework is imported only once its module is used."""
        if name in ("asgi", "django", "fastapi", "flask", "wsgi"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
