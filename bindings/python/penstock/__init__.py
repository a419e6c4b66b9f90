"""Exact rate limits that all the workers of an app share, with no server.

For middleware that enforces a rules file, see penstock.wsgi and penstock.asgi.
"""

from ._decision import RequestDecision, RuleDecision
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
    "RequestDecision",
    "RuleDecision",
    "Rules",
    "Store",
    "StoreError",
    "__version__",
]
