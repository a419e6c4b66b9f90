# mypy: disable-error-code="import-not-found"
"""For FastAPI: a rules file for the whole app, and a dependency that limits a route or a router."""

import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response, WebSocketException
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection

from . import _exchange, asgi
from ._asgi_exchange import App, AsgiExchange, Receive, Send
from ._decision import DECISION, NO_DECISION, RequestDecision
from ._exchange import Refusal
from ._route import Cost, Function, Key, RouteLimit, methods_text
from ._rules import Rules
from ._variables import Variables

__all__ = ["Penstock", "Refused"]

POLICY_VIOLATION = 1008  # a WebSocket's code for closing

REFUSAL_SCHEMA = {
    "type": "object",
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
        "violated-policies": {"type": "array", "items": {"type": "string"}},
    },
}


class Refused(_exchange.Refused, HTTPException):  # type: ignore[misc]
    """The rules have refused a request. Handle this class, or its status, to write the response."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.detail = str(self).partition(" ")[2]


async def _write_refusal(_request: Request, refused: Refused) -> Response:
    return Response(refused.body, refused.status_code, refused.headers)


def _handler_for(app: FastAPI, refused: Refused) -> Function:
    """In Starlette's own order."""
    keys = (refused.status_code, Refused, _exchange.Refused)
    return next(filter(None, map(app.exception_handlers.get, keys)), _write_refusal)


def _routes(router: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each route with its whole pattern, also in the apps that are mounted."""
    for route in getattr(router, "routes", ()):
        path = prefix + getattr(route, "path", getattr(route, "host", ""))
        yield path, route
        yield from _routes(route, path)


def _limits_of(dependant: Any) -> Iterator[RouteLimit]:
    for each in dependant.dependencies:
        if hasattr(each.call, "_penstock_limit"):
            yield each.call._penstock_limit
        yield from _limits_of(each)


def _document(app: FastAPI) -> None:
    """A dependency cannot add a response to the schema, so this adds it to each route that has one."""
    for _, route in _routes(app):
        for limit in _limits_of(route.dependant) if hasattr(route, "responses") else ():
            if limit.methods and not limit.methods & route.methods:
                continue
            wait = {"description": "Seconds until a retry can pass", "schema": {"type": "integer"}}
            response = {"description": "Too Many Requests", "headers": {"Retry-After": wait}}
            if not limit.has_own_body:
                response["content"] = {"application/problem+json": {"schema": REFUSAL_SCHEMA}}
            if not {limit.status, str(limit.status)} & route.responses.keys():
                route.responses = route.responses | {limit.status: response}


def _name_of(app: FastAPI) -> str:
    """Its title or, since all untitled apps have the same one, the package that is setting it up."""
    if app.title != "FastAPI":
        return str(app.title)
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    module: str = frame.f_globals.get("__name__", "app")
    if module in ("__main__", "__mp_main__"):
        return os.path.splitext(os.path.basename(frame.f_code.co_filename))[0]
    return module.partition(".")[0]


def _as_dependency(function: Function) -> Function:
    """FastAPI would take the `request` of a lambda for a query parameter, which a client chooses."""
    parameters = inspect.signature(function).parameters
    if (
        list(parameters) != ["request"]
        or parameters["request"].annotation != inspect.Parameter.empty
    ):
        return function

    async def dependency(request: HTTPConnection) -> Any:
        result = function(request)
        return await result if inspect.isawaitable(result) else result

    return dependency


class _Middleware(asgi.PenstockMiddleware):
    def __init__(self, app: App, limits: "Penstock", api: FastAPI, rules: Rules) -> None:
        variables = limits._variables
        super().__init__(
            app, rules, variables=variables and (lambda scope: variables(HTTPConnection(scope)))
        )
        self._api, self._exchange_key = api, limits._exchange_key
        _document(api)  # for an app that has replaced its openapi()

    async def _refuse(
        self, exchange: AsgiExchange, refusal: Refusal, receive: Receive, send: Send
    ) -> None:
        scope, refused = exchange.state, Refused(refusal)
        if scope["type"] != "http":
            return await super()._refuse(exchange, refusal, receive, send)
        handler, request = _handler_for(self._api, refused), Request(scope, receive)
        response = (
            await run_in_threadpool(handler, request, refused)
            if not inspect.iscoroutinefunction(handler)
            else await handler(request, refused)
        )
        await response(scope, receive, exchange.send)

    async def _respond(self, exchange: AsgiExchange, receive: Receive, send: Send) -> None:
        scope = exchange.state
        scope[self._exchange_key] = exchange, self._api
        if self.rules.enabled:
            exchange.describe()
        try:
            await exchange.respond()
        finally:
            scope.pop(self._exchange_key, None)


class Penstock:
    """`rules` is the path of a rules file. Without one, the store is named after `name`, or else
    after the app's title.

    `variables` gets the HTTPConnection, and returns the values of the rules' var:NAME sources. It
    may be an async function.
    """

    def __init__(
        self,
        app: FastAPI | None = None,
        rules: Rules | str | os.PathLike[str] | None = None,
        *,
        store: str | None = None,
        name: str | None = None,
        enabled: bool | None = None,
        variables: Callable[[HTTPConnection], Variables | Awaitable[Variables]] | None = None,
    ) -> None:
        if app is not None and not isinstance(app, FastAPI):
            raise TypeError('the first argument is the app; without one, write rules="rules.yaml"')
        self._given_rules, self._store, self._name = rules, store, name
        self._enabled, self._variables = enabled, variables
        self._exchange_key = f"penstock.fastapi.{id(self)}"
        self._rules: Rules | None = None
        self._named: list[RouteLimit] = []
        self._patterns: dict[int, tuple[object, str, str]] = {}
        if app is not None:
            self.init_app(app)

    def init_app(self, app: FastAPI) -> None:
        """The rules run inside the app's other middleware, so a refusal has the CORS headers."""
        if app.middleware_stack is not None:
            raise RuntimeError("call init_app(app) before the app starts")
        given = self._given_rules or None
        name = None if given else self._name or _name_of(app)
        if not isinstance(given, Rules):
            given = Rules(given, store=self._store, name=name, enabled=self._enabled)
        self._rules = given
        for limit in self._named:
            limit.declare_in(given)
        app.user_middleware.append(Middleware(_Middleware, limits=self, api=app, rules=given))
        app.exception_handlers.setdefault(_exchange.Refused, _write_refusal)
        openapi = app.openapi

        def openapi_with_limits() -> Any:
            _document(app)
            return openapi()

        app.openapi = openapi_with_limits

    @property
    def rules(self) -> Rules:
        """To decide by a rule and a key, to clear the counts, or to turn limiting off."""
        if self._rules is None:
            raise RuntimeError("this Penstock does not know the app; call init_app(app) first")
        return self._rules

    @staticmethod
    async def decision(connection: HTTPConnection) -> RequestDecision:
        """A dependency that gives what the rules have found out about the request."""
        decision: RequestDecision = connection.scope.get(DECISION, NO_DECISION)
        return decision

    def _place_of(self, route: Any, app: FastAPI) -> tuple[str, str]:
        """The methods and the pattern. A mount's part of the scope has what the client sent."""
        if id(route) not in self._patterns:
            pattern = next((path for path, each in _routes(app) if each is route), route.path)
            self._patterns[id(route)] = route, methods_text(getattr(route, "methods", ())), pattern
        return self._patterns[id(route)][1:]

    async def _apply(
        self,
        limit: RouteLimit,
        connection: HTTPConnection,
        key: object,
        cost: object,
        unless: object,
    ) -> None:
        scope = connection.scope
        if self._exchange_key not in scope:
            raise RuntimeError("this Penstock does not know the app; call init_app(app) first")
        exchange, app = scope[self._exchange_key]
        place = self._place_of(scope["route"], app)
        if not exchange.meets(limit, scope.get("method", "GET"), *place) or unless:
            return
        if refusal := await exchange.decide_route_async(limit, key, cost):
            raise (
                Refused(refusal)
                if scope["type"] == "http"
                else WebSocketException(POLICY_VIOLATION)
            )

    def limit(
        self,
        *limits: str,
        key: Key = None,
        cost: Cost = None,
        unless: Function | None = None,
        methods: Iterable[str] | None = None,
        name: str | None = None,
        **fields: Any,
    ) -> Callable[..., Awaitable[RequestDecision]]:
        """Returns a dependency, for Depends(), whose value is the request's decision.

        `key`, `cost` and `unless` may be dependencies themselves. Routes whose limits have one
        `name` share their counts. `fields` are those of a rule in a rules file.
        """
        limit = RouteLimit(limits, key, cost, unless, methods, name, fields)
        if name:
            if self._rules:
                limit.declare_in(self._rules)
            self._named.append(limit)

        async def dependency(
            *,
            connection: HTTPConnection,
            key: object = None,
            cost: object = None,
            unless: object = None,
        ) -> RequestDecision:
            await self._apply(limit, connection, key, cost, unless)
            return await self.decision(connection)

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter("connection", keyword, annotation=HTTPConnection)]
        for role, function in (("key", limit.key), ("cost", limit.cost), ("unless", limit.unless)):
            if function:
                default = Depends(_as_dependency(function))
                parameters.append(inspect.Parameter(role, keyword, default=default))
        vars(dependency).update(__signature__=inspect.Signature(parameters), _penstock_limit=limit)
        # Used as a decorator it gets a positional argument, and Python's TypeError shows this name.
        dependency.__qualname__ = "a limit is no decorator; put it in Depends(). limit"
        return dependency
