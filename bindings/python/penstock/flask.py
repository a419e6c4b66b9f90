# mypy: disable-error-code="import-not-found"
"""A Flask extension: a rules file for the whole app, and limits beside its routes."""

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from flask import Blueprint, Flask, current_app, has_app_context, has_request_context, request
from werkzeug.exceptions import HTTPException, default_exceptions

from ._decision import DECISION, NO_DECISION, RequestDecision
from ._exchange import Headers, Refusal, Refused
from ._route import (
    Cost,
    Function,
    Key,
    RouteLimit,
    handler_methods_text,
    is_handler_method,
    methods_text,
    view_name,
)
from ._rules import Rules
from ._variables import VARIABLES, Variables
from ._wsgi_exchange import App, Environ, StartResponse, WsgiExchange, note_test_client

__all__ = ["Penstock", "Refused"]

Limited = TypeVar("Limited")

# Reading one attribute through the proxy costs more than a decision does.
_current_request: Callable[[], Any] = request._get_current_object


class _HttpRefused(Refused):
    def get_headers(self, *_arguments: object, **_keywords: object) -> Headers:
        return list(self.headers.items())

    def get_body(self, *_arguments: object, **_keywords: object) -> bytes:
        return self.body


@functools.cache
def _exception_for(status: int) -> type[Refused]:
    """Flask finds the handler of a status by Werkzeug's class for it."""
    bases = (_HttpRefused, default_exceptions.get(status, HTTPException))
    return type("Refused", bases, {"code": status, "response": None})


def _raise_if(refusal: Refusal | None) -> None:
    if refusal:
        raise _exception_for(refusal.status)(refusal)


def _result(function: Function | None) -> Any:
    result = function() if function else None
    if not inspect.iscoroutine(result):
        return result

    async def awaited() -> Any:
        return await result

    return current_app.ensure_sync(awaited)()


async def _result_async(function: Function | None) -> Any:
    result = function() if function else None
    return await result if inspect.isawaitable(result) else result


def _layers(view: object) -> Iterator[object]:
    """A view, and the functions that its decorators have wrapped."""
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)


def _place_of(route: Any) -> tuple[str, str]:
    """The methods and the pattern that name a route's rules. The route keeps them."""
    pattern = (route.host or route.subdomain or "") + route.rule
    place = route._penstock_place = methods_text(route.methods), pattern
    return place


class _AppRules:
    """One app's rules. A test suite may set PENSTOCK_ENABLED after the app has been made."""

    def __init__(self, rules: Rules, config: dict[str, Any]) -> None:
        self._rules, self._config = rules, config
        self._was_enabled, self._configured = rules.enabled, None

    def get(self) -> Rules:
        if (configured := self._config.get("PENSTOCK_ENABLED")) is not self._configured:
            self._configured = configured
            self._rules.enabled = self._was_enabled if configured is None else bool(configured)
        return self._rules


class Penstock:
    """`rules` is the path of a rules file, from the app's root_path or else the current folder.

    `variables` returns the values of the rules' var:NAME sources. It runs in the request's context,
    before the app's own before_request functions.

    The app's config can have PENSTOCK_RULES, PENSTOCK_STORE, PENSTOCK_NAME and PENSTOCK_ENABLED.
    """

    def __init__(
        self,
        app: Flask | None = None,
        rules: Rules | str | os.PathLike[str] | None = None,
        *,
        store: str | None = None,
        name: str | None = None,
        variables: Callable[[], Variables] | None = None,
    ) -> None:
        if app is not None and not isinstance(app, Flask):
            raise TypeError('the first argument is the app; without one, write rules="rules.yaml"')
        self._given_rules, self._store, self._name, self._variables = rules, store, name, variables
        self._exchange_key = f"penstock.flask.{id(self)}"
        self._rules_by_app: weakref.WeakKeyDictionary[Flask, _AppRules] = (
            weakref.WeakKeyDictionary()
        )
        self._latest_rules: _AppRules | None = None
        self._named: list[RouteLimit] = []
        self._wrappers: list[tuple[Function, RouteLimit]] = []
        if app is not None:
            self.init_app(app)

    def _open_rules(self, app: Flask) -> Rules:
        rules, config = app.config.get("PENSTOCK_RULES", self._given_rules), app.config
        if isinstance(rules, Rules):
            return rules
        name = None if rules else config.get("PENSTOCK_NAME") or self._name or app.name
        if rules and os.path.exists(beside_app := os.path.join(app.root_path, rules)):
            rules = beside_app
        store, enabled = config.get("PENSTOCK_STORE", self._store), config.get("PENSTOCK_ENABLED")
        return Rules(rules or None, store=store, name=name, enabled=enabled)

    def init_app(self, app: Flask) -> None:
        if app in self._rules_by_app:
            raise RuntimeError("this Penstock has been registered on this app already")
        rules = self._rules_by_app[app] = self._latest_rules = _AppRules(
            self._open_rules(app), app.config
        )
        for limit in self._named:
            limit.declare_in(rules.get())
        app.extensions["penstock"] = self
        app.wsgi_app = self._middleware(app.wsgi_app, rules)
        app.before_request_funcs.setdefault(None, []).insert(0, self._before_request(app))

    @property
    def rules(self) -> Rules:
        """The current app's rules or, outside any app's context, those of the latest app."""
        app = current_app._get_current_object() if has_app_context() else None
        rules = self._latest_rules if app is None else self._rules_by_app.get(app)
        if rules is None:
            raise RuntimeError("this Penstock does not know the app; call init_app(app) first")
        return rules.get()

    @property
    def decision(self) -> RequestDecision:
        """What the rules have found out about the current request."""
        return cast(RequestDecision, request.environ.get(DECISION, NO_DECISION))

    @property
    def variables(self) -> dict[str, object]:
        """The current request's variables, to which a view can add, as for a final_cost."""
        return cast(dict[str, object], request.environ.setdefault(VARIABLES, {}))

    def _middleware(self, wsgi_app: App, rules: _AppRules) -> App:
        """Flask has no hook for the end of a streamed response, so this watches for that."""
        key = self._exchange_key

        def middleware(environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
            if "werkzeug.request" in environ:
                note_test_client(environ)
            exchange = environ[key] = WsgiExchange(rules.get(), environ)
            try:
                return exchange.respond(wsgi_app, start_response)
            finally:
                environ.pop(key, None)

        return middleware

    def _exchange(self, environ: Environ) -> WsgiExchange:
        """In a test_request_context there has been no middleware."""
        exchange: WsgiExchange = environ.get(self._exchange_key) or WsgiExchange(
            self.rules, environ
        )
        return exchange

    def _before_request(self, app: Flask) -> Callable[[], None]:
        views, wrappers = app.view_functions, self._wrappers
        skipped: dict[str, list[RouteLimit]] = {}
        counts = (0, 0)

        def before_request() -> None:
            nonlocal skipped, counts
            current = _current_request()
            exchange = self._exchange(current.environ)
            if self._variables and exchange.rules.enabled:
                exchange.variables.update(_result(self._variables))
            if refusal := exchange.decide():
                _raise_if(refusal)
            if exchange.flags:
                exchange.report_uploads()
            if counts != (now := (len(views), len(wrappers))):
                skipped, counts = self._skipped_limits(views), now
            if skipped and not self._is_automatic_options(current):
                for limit in skipped.get(current.endpoint, ()):
                    self._apply(limit, None)

        return before_request

    def _skipped_limits(self, views: dict[str, Function]) -> dict[str, list[RouteLimit]]:
        """A limit above @app.route wraps a view that Flask has already taken. By endpoint, these are
        the limits whose wrappers no route will call."""
        called = {id(layer) for view in views.values() for layer in _layers(view)}
        by_view: dict[int, list[RouteLimit]] = {}
        for wrapper, limit in reversed(self._wrappers):
            for layer in () if id(wrapper) in called else _layers(wrapper):
                by_view.setdefault(id(layer), []).append(limit)
        return {name: by_view[id(view)] for name, view in views.items() if id(view) in by_view}

    @staticmethod
    def _is_automatic_options(current: Any) -> bool:
        """Flask answers these itself, and so a browser's preflight costs nothing."""
        is_automatic = getattr(current.url_rule, "provide_automatic_options", False)
        return bool(is_automatic and current.method == "OPTIONS")

    def _exchange_if_met(self, limit: RouteLimit, view: Function | None) -> WsgiExchange | None:
        current = _current_request()
        exchange, route, method = self._exchange(current.environ), current.url_rule, current.method
        if route is None:
            methods, pattern = "", view_name(view)
        else:
            methods, pattern = vars(route).get("_penstock_place") or _place_of(route)
            methods = handler_methods_text(method) if is_handler_method(view) else methods
        return exchange if exchange.meets(limit, method, methods, pattern) else None

    def _apply(self, limit: RouteLimit, view: Function | None) -> None:
        exchange = self._exchange_if_met(limit, view)
        if exchange and not (limit.unless and _result(limit.unless)):
            key, cost = limit.key and _result(limit.key), limit.cost and _result(limit.cost)
            _raise_if(exchange.decide_route(limit, key, cost))

    def _wrap(self, limit: RouteLimit, view: Function) -> Function:
        def limited(*arguments: Any, **keywords: Any) -> Any:
            try:
                self._apply(limit, view)
            except Refused as refused:
                # Flask answers 500 to an exception from an error handler.
                if arguments and isinstance(arguments[0], Exception):
                    return current_app.handle_user_exception(refused)
                raise
            return view(*arguments, **keywords)

        async def limited_async(*arguments: Any, **keywords: Any) -> Any:
            exchange = self._exchange_if_met(limit, view)
            if exchange and not await _result_async(limit.unless):
                key, cost = await _result_async(limit.key), await _result_async(limit.cost)
                _raise_if(await exchange.decide_route_async(limit, key, cost))
            return await view(*arguments, **keywords)

        return functools.wraps(view)(
            limited_async if inspect.iscoroutinefunction(view) else limited
        )

    def _limit_blueprint(self, limit: RouteLimit, blueprint: Blueprint) -> None:
        if blueprint._got_registered_once:
            raise RuntimeError(f"limit the blueprint {blueprint.name!r} before you register it")

        def before_request() -> None:
            if not self._is_automatic_options(_current_request()):
                self._apply(limit, None)

        blueprint.before_request(before_request)

    def limit(
        self,
        *limits: str,
        key: Key = None,
        cost: Cost = None,
        unless: Function | None = None,
        methods: Iterable[str] | None = None,
        name: str | None = None,
        **fields: Any,
    ) -> Callable[[Limited], Limited]:
        """Limits a view function, a class-based view, one of its methods, or a blueprint's routes.

        `key`, `cost` and `unless` may be functions, which take no arguments. Routes whose limits
        have one `name` share their counts. `fields` are those of a rule in a rules file.
        """
        limit = RouteLimit(limits, key, cost, unless, methods, name, fields)
        if name and not has_request_context():
            for rules in list(self._rules_by_app.values()):
                limit.declare_in(rules.get())
            self._named.append(limit)

        def decorate(target: Any) -> Any:
            if isinstance(target, Blueprint):
                self._limit_blueprint(limit, target)
            elif isinstance(target, type) and hasattr(target, "dispatch_request"):
                target.dispatch_request = self._wrap(limit, target.dispatch_request)
            elif isinstance(target, (type, Flask)) or not callable(target):
                raise TypeError(f"a limit goes on a view or a blueprint, not on {target!r}")
            else:
                target = self._wrap(limit, target)
                if not has_request_context():
                    self._wrappers.append((target, limit))
            return target

        return decorate
