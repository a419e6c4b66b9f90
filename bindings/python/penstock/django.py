# mypy: disable-error-code="import-not-found, untyped-decorator"
"""Django middleware for a rules file, and a decorator for the limits of a view.

The settings are PENSTOCK_RULES, PENSTOCK_STORE, PENSTOCK_NAME, PENSTOCK_ENABLED,
PENSTOCK_VARIABLES and PENSTOCK_REFUSAL_VIEW.
"""

import asyncio
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from asgiref import sync
from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from django.utils.module_loading import import_string
from django.utils.translation import get_language

from ._django_exchange import DjangoExchange
from ._exchange import Refusal, Refused
from ._route import (
    Cost,
    Function,
    Key,
    RouteLimit,
    handler_methods_text,
    is_handler_method,
    view_name,
)
from ._rules import Rules, is_enabled_by_default

__all__ = ["PenstockMiddleware", "Refused", "get_rules", "limit"]

Limited = TypeVar("Limited")

AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"

# Before asgiref 3.6, only asyncio knew the mark by which Django tells an async callable.
_is_async: Callable[[object], bool] = (
    getattr(sync, "iscoroutinefunction", None) or asyncio.iscoroutinefunction
)


class _Settings(NamedTuple):
    rules: Rules
    variables: Function | None
    refusal_view: Function | None


_named: list[RouteLimit] = []
_opened: dict[tuple[object, ...], Rules] = {}
_opening = threading.Lock()


def _function(name: str) -> Function | None:
    value = getattr(settings, name, None)
    function: Function | None = import_string(value) if isinstance(value, str) else value
    return function


@functools.cache
def _settings() -> _Settings:
    path, store = (
        getattr(settings, "PENSTOCK_RULES", None),
        getattr(settings, "PENSTOCK_STORE", None),
    )
    project = str(getattr(settings, "ROOT_URLCONF", "django")).partition(".")[0]
    name = None if path else getattr(settings, "PENSTOCK_NAME", None) or project
    if path and os.path.exists(in_project := os.path.join(getattr(settings, "BASE_DIR", ""), path)):
        path = in_project
    enabled = getattr(settings, "PENSTOCK_ENABLED", None)
    with _opening:
        if (path, store, name) not in _opened:
            rules = Rules(path or None, store=store, name=name, enabled=enabled)
            for named in _named:
                named.declare_in(rules)
            _opened[path, store, name] = rules
        rules = _opened[path, store, name]
    rules.enabled = is_enabled_by_default() if enabled is None else enabled
    return _Settings(rules, _function("PENSTOCK_VARIABLES"), _function("PENSTOCK_REFUSAL_VIEW"))


@receiver(setting_changed)
def _forget_settings(setting: str, **_: object) -> None:
    if setting.startswith("PENSTOCK_"):
        _settings.cache_clear()


def get_rules() -> Rules:
    """The project's rules, to decide by a rule and a key, or to clear their counts in a test."""
    return _settings().rules


def _call(function: Function | None, *arguments: object) -> Any:
    if function is None:
        return None
    return (sync.async_to_sync(function) if _is_async(function) else function)(*arguments)


async def _call_async(function: Function | None, *arguments: object) -> Any:
    """A plain function may use the database, which Django forbids in the event loop."""
    if function is None:
        return None
    return await (function if _is_async(function) else sync.sync_to_async(function))(*arguments)


def _refusal_response(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    view = _settings().refusal_view
    if view:
        return _call(view, request, Refused(refusal))
    return HttpResponse(refusal.body, status=refusal.status, headers=dict(refusal.headers))


async def _refusal_response_async(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    view = _settings().refusal_view
    if view:
        return await _call_async(view, request, Refused(refusal))
    return _refusal_response(request, refusal)


class PenstockMiddleware:
    """Goes in MIDDLEWARE, after AuthenticationMiddleware. It sets the variable `user` to the primary
    key of the signed-in user.

    A view finds a RequestDecision in request.penstock, and can add to request.penstock_variables.
    """

    sync_capable = async_capable = True

    def __init__(self, get_response: Function) -> None:
        entries, own = list(settings.MIDDLEWARE), f"{__name__}.PenstockMiddleware"
        if own in entries and AUTHENTICATION in entries[entries.index(own) :]:
            raise ImproperlyConfigured(f"In MIDDLEWARE, put {own} after {AUTHENTICATION}.")
        _settings()  # so that a wrong rules file stops the server from starting
        self.get_response, self._is_async = get_response, _is_async(get_response)
        if self._is_async and hasattr(sync, "markcoroutinefunction"):
            sync.markcoroutinefunction(self)
        elif self._is_async:
            self._is_coroutine = sys.modules["asyncio.coroutines"]._is_coroutine

    def __call__(self, request: HttpRequest) -> Any:
        if self._is_async:
            return self._call_async(request)
        with DjangoExchange(get_rules(), request) as exchange:
            if exchange.rules.enabled:
                exchange.variables.update(_call(_settings().variables, request) or {})
            if exchange.file_needs_user():
                exchange.set_user(request)
            refusal = exchange.decide()
            exchange.admit()
            response = (
                _refusal_response(request, refusal) if refusal else self.get_response(request)
            )
            return exchange.finish(response)

    async def _call_async(self, request: HttpRequest) -> HttpResponse:
        with DjangoExchange(get_rules(), request) as exchange:
            if exchange.rules.enabled:
                exchange.variables.update(await _call_async(_settings().variables, request) or {})
            if exchange.file_needs_user():
                await _call_async(exchange.set_user, request)
            refusal = await exchange.decide_async()
            exchange.admit()
            if refusal:
                return exchange.finish(await _refusal_response_async(request, refusal))
            return exchange.finish(await self.get_response(request))


def _pattern(request: HttpRequest, view: Function) -> str:
    """A client must not get a count for each language by choosing the prefix of i18n_patterns."""
    if request.resolver_match is None:
        return view_name(view)
    route: str = request.resolver_match.route or ""
    prefix = f"{get_language()}/"
    urlconf = getattr(request, "urlconf", settings.ROOT_URLCONF)
    if route.startswith(prefix) and is_language_prefix_patterns_used(urlconf)[0]:
        return route.removeprefix(prefix)
    return route


class _LimitedView:
    """What the wrapper of one view does with one limit."""

    def __init__(self, limit: RouteLimit, view: Function) -> None:
        self._limit, self._view = limit, view

    def _is_met(self, exchange: DjangoExchange, request: HttpRequest) -> bool:
        methods = handler_methods_text(request.method) if is_handler_method(self._view) else ""
        return exchange.meets(self._limit, request.method, methods, _pattern(request, self._view))

    def call(self, request: HttpRequest, run: Callable[[], Any]) -> Any:
        limit, exchange = self._limit, getattr(request, "_penstock", None)
        if exchange is None:  # There is no middleware, as with a RequestFactory.
            with DjangoExchange(get_rules(), request) as exchange:
                return exchange.finish(self.call(request, run))
        if self._is_met(exchange, request) and not _call(limit.unless, request):
            if exchange.route_needs_user(limit):
                exchange.set_user(request)
            refusal = exchange.decide_route(
                limit, _call(limit.key, request), _call(limit.cost, request)
            )
            exchange.publish_decision()
            if refusal:
                return _refusal_response(request, refusal)
        return run()

    async def call_async(self, request: HttpRequest, run: Callable[[], Any]) -> Any:
        limit, exchange = self._limit, getattr(request, "_penstock", None)
        if exchange is None:
            with DjangoExchange(get_rules(), request) as exchange:
                return exchange.finish(await self.call_async(request, run))
        if self._is_met(exchange, request) and not await _call_async(limit.unless, request):
            if exchange.route_needs_user(limit):
                await _call_async(exchange.set_user, request)
            key, cost = (
                await _call_async(limit.key, request),
                await _call_async(limit.cost, request),
            )
            refusal = await exchange.decide_route_async(limit, key, cost)
            exchange.publish_decision()
            if refusal:
                return await _refusal_response_async(request, refusal)
        response = run()
        return await response if inspect.isawaitable(response) else response


def _request_among(arguments: tuple[Any, ...]) -> HttpRequest:
    """A method gets `self` first. Django REST framework wraps the request in one of its own."""
    for argument in arguments[:2]:
        if isinstance(getattr(argument, "_request", argument), HttpRequest):
            return argument
    raise TypeError("a limit goes on a view, whose first argument is the request")


def _wrap(limit: RouteLimit, view: Function) -> Function:
    limited = _LimitedView(limit, view)
    bound_to = getattr(view.func if isinstance(view, functools.partial) else view, "__self__", None)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        request, run = _request_among(arguments), functools.partial(view, *arguments, **keywords)
        # The dispatch() of an async class is a plain function, which returns an awaitable.
        is_async = getattr(bound_to or arguments[0], "view_is_async", False)
        return (limited.call_async if is_async else limited.call)(request, run)

    async def wrapper_async(*arguments: Any, **keywords: Any) -> Any:
        run = functools.partial(view, *arguments, **keywords)
        return await limited.call_async(_request_among(arguments), run)

    return functools.wraps(view)(wrapper_async if _is_async(view) else wrapper)


def limit(
    *limits: str,
    key: Key = None,
    cost: Cost = None,
    unless: Function | None = None,
    methods: Iterable[str] | None = None,
    name: str | None = None,
    **fields: Any,
) -> Callable[[Limited], Limited]:
    """Limits a view function, a class-based view, or one of its methods.

    `key`, `cost` and `unless` may be functions of the request. Views whose limits have one `name`
    share their counts. `fields` are those of a rule in a rules file.
    """
    made = RouteLimit(limits, key, cost, unless, methods, name, fields)
    with _opening:
        if name and not any(made.is_same_rule(other) for other in _named):
            for rules in _opened.values():
                made.declare_in(rules)
            _named.append(made)

    def decorate(target: Any) -> Any:
        if isinstance(target, type) and hasattr(target, "dispatch"):
            target.dispatch = _wrap(made, target.dispatch)
            return target
        if isinstance(target, type) or not callable(target):
            raise TypeError(f"a limit goes on a view, not on {target!r}")
        return _wrap(made, target)

    return decorate
