"""Middleware that enforces a rules file in any WSGI app."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from http.client import responses

from ._rules import Rules
from ._variables import Variables
from ._wsgi_exchange import App, Environ, StartResponse, WsgiExchange, note_test_client

__all__ = ["PenstockMiddleware"]


async def _awaited(variables: Awaitable[Variables]) -> Variables:
    return await variables


class PenstockMiddleware:
    """`variables` gets the environ, and returns the values of the rules' var:NAME sources.
    If it is an async function, each request runs it in an event loop of its own.

    The app can add to those in environ["penstock.variables"], such as for a final_cost. It finds a
    RequestDecision in environ["penstock.decision"].
    """

    def __init__(
        self,
        app: App,
        rules: Rules | str | os.PathLike[str],
        *,
        variables: Callable[[Environ], Variables | Awaitable[Variables]] | None = None,
    ) -> None:
        self.app = app
        self.rules = rules if isinstance(rules, Rules) else Rules(rules)
        self.variables = variables

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if "werkzeug.request" in environ:
            note_test_client(environ)
        exchange = WsgiExchange(self.rules, environ)
        if self.variables:
            values = self.variables(environ)
            exchange.variables.update(
                asyncio.run(_awaited(values)) if inspect.isawaitable(values) else values
            )
        refusal = exchange.decide()
        if refusal:
            status, headers, body, *_ = refusal
            exchange.settle(status, [])
            headers.append(("Content-Length", str(len(body))))
            start_response(f"{status} {responses.get(status, 'Refused')}", headers)
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
        if not exchange.transactions:
            return self.app(environ, start_response)
        if exchange.flags:
            exchange.report_uploads()
        return exchange.respond(self.app, start_response)
