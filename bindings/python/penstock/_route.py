"""A limit that is written beside a route, in any framework."""

import functools
import json
import weakref
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from . import _native
from ._rules import Rules

Function = Callable[..., Any]
Key = str | Sequence[str] | Function | None
Cost = int | Decimal | str | Function | None

# The variable in which a function's cost reaches the rule.
COST = "penstock_cost"

# A client can send any word as its method, so no other goes into a rule's name.
METHODS = frozenset(["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT"])


def methods_text(methods: Iterable[str] | None) -> str:
    """Frameworks add HEAD and OPTIONS to a route by themselves."""
    names = {"GET" if method == "HEAD" else method for method in methods or ()}
    return ",".join(sorted(names - {"OPTIONS"} or names))


def is_handler_method(view: object) -> bool:
    """Whether it is a method of a class-based view that handles only some HTTP methods."""
    view = view.func if isinstance(view, functools.partial) else view
    owner, _, name = getattr(view, "__qualname__", "").rpartition(".")
    return bool(owner) and not owner.endswith("<locals>") and name not in _FOR_ALL_METHODS


_FOR_ALL_METHODS = ("dispatch", "dispatch_request", "__call__")


def handler_methods_text(method: str) -> str:
    """The handlers of one class share a pattern, so the request's method tells their rules apart."""
    return "GET" if method == "HEAD" else method if method in METHODS else "OTHER"


def view_name(view: object) -> str:
    """In place of a pattern, for a view that no route has led to, such as that for a 404."""
    view = view.func if isinstance(view, functools.partial) else view
    return f"{view.__module__}.{getattr(view, '__name__', type(view).__name__)}"


@functools.lru_cache(1024)
def _check(name: str, fields: str, has_key: bool) -> None:
    try:
        _native.check_route("", "", name, fields, has_key)
    except ValueError as error:
        raise ValueError(str(error).replace("the limit of /: ", "", 1)) from None


def _json(fields: dict[str, Any]) -> str:
    def plain(value: object) -> str:
        if not isinstance(value, Decimal):
            raise TypeError(f"a limit's field cannot be a {type(value).__name__} object")
        return f"{value:f}"

    return json.dumps(fields, ensure_ascii=False, sort_keys=True, default=plain)


class RouteLimit:
    """It is checked as it is made, and becomes a rule at the first request to each of its routes."""

    def __init__(
        self,
        limits: Sequence[str],
        key: Key,
        cost: Cost,
        unless: Function | None,
        methods: Iterable[str] | None,
        name: str | None,
        fields: dict[str, Any],
    ) -> None:
        if not limits or not all(isinstance(limit, str) for limit in limits):
            raise TypeError('limit() needs one or more texts, as in limit("5/min")')
        if unless is not None and not callable(unless):
            raise TypeError("unless is a function that returns whether a request is exempt")
        self.name, self.unless = name or "", unless
        self.key = key if callable(key) else None
        self.cost = cost if callable(cost) else None
        self.methods = None if methods is None else self._read_methods(methods)
        self._methods_text = methods_text(self.methods)
        refusal = fields.get("refusal")
        refusal = refusal if isinstance(refusal, dict) else {}
        self.status = refusal.get("status", 429)
        self.has_own_body = bool(refusal.keys() & {"body", "style", "content_type"})
        given = {"key": None if self.key else key, "cost": f"var:{COST}" if self.cost else cost}
        fields = fields | {field: value for field, value in given.items() if value is not None}
        self.fields = _json(fields | {"limit": list(limits)})
        self._numbers: weakref.WeakKeyDictionary[Rules, dict[tuple[str, str], int]] = (
            weakref.WeakKeyDictionary()
        )
        if _native.IS_BUILT:
            needs_file = "customer:" in self.fields or "keys_file" in self.fields
            checked = _json({"limit": list(limits)}) if needs_file else self.fields
            _check(self.name, checked, bool(self.key))

    @staticmethod
    def _read_methods(given: Iterable[str]) -> frozenset[str]:
        methods = {method.upper() for method in ([given] if isinstance(given, str) else given)}
        if not methods or not methods <= METHODS | {"HEAD"}:
            raise ValueError(f'methods lists HTTP methods, as in ["POST"], and not {given!r}')
        return frozenset(methods | {"HEAD"} if "GET" in methods else methods)

    def is_same_rule(self, other: "RouteLimit") -> bool:
        return (self.name, self.fields, not self.key) == (other.name, other.fields, not other.key)

    def declare_in(self, rules: Rules) -> None:
        if self.name:
            rules._add_named_route(self.name, self.fields, bool(self.key))

    def number_in(
        self, rules: Rules, methods: str, pattern: str, earlier: Iterable["RouteLimit"]
    ) -> int:
        """`earlier` has the other limits that the request has met."""
        place = ("", "") if self.name else (self._methods_text or methods, pattern)
        numbers = self._numbers.get(rules) or self._numbers.setdefault(rules, {})
        if place not in numbers:
            ordinal = 1 + sum(place in other._numbers.get(rules, ()) for other in earlier)
            numbers[place] = rules._engine.add_route(
                *place, self.name, self.fields, bool(self.key), ordinal
            )
        return numbers[place]
