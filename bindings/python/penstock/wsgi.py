"""Middleware that enforces a rules file in any WSGI app."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from http.client import responses

from ._decision import DECISION, RequestDecision
from ._exchange import Refusal, is_refused_further_in
from ._native import Transaction, plain_response
from ._rules import APPLIED, Rules, asgi_request
from ._variables import VARIABLES, Variables, encoded, encoded_at_end
from ._wsgi_exchange import (
    IS_TEST,
    App,
    Environ,
    StartResponse,
    WsgiExchange,
    body_for_server,
    describe,
    note_test_client,
)

__all__ = ["PenstockMiddleware"]


async def _awaited(variables: Awaitable[Variables]) -> Variables:
    return await variables


def _undoes(transaction: Transaction, status: int, variables: dict[str, object]) -> bool:
    if is_refused := is_refused_further_in(status, variables):
        transaction.undo()
    return is_refused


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
        rules, variables = self.rules, environ.setdefault(VARIABLES, {})
        is_outermost = APPLIED not in environ and not asgi_request.get(None)
        if "werkzeug.request" in environ:
            note_test_client(environ)
        if self.variables:
            values = self.variables(environ)
            variables.update(
                asyncio.run(_awaited(values)) if inspect.isawaitable(values) else values
            )
        if not (is_outermost and rules.enabled) or IS_TEST in environ:
            exchange = WsgiExchange(rules, environ)
            return self._respond(exchange, exchange.decide(), start_response)
        engine, description = describe(rules, environ)
        transaction = engine.start(description, encoded(variables) if variables else [])
        answer = transaction.step()
        if not answer or answer[0] != 200 or answer[3]:
            exchange = WsgiExchange(rules, environ)
            return self._respond(
                exchange, exchange.complete(transaction, description), start_response
            )
        # Most requests are allowed at once, with nothing to read or report, and need no exchange.
        environ[DECISION] = RequestDecision(transaction, None)
        applied = environ[APPLIED] = [rules._identity]
        response = plain_response(
            transaction, answer[1], start_response, variables, applied, _undoes, encoded_at_end
        )
        try:
            response.parts = self.app(environ, response)
        except BaseException:
            response.fail()
            raise
        return body_for_server(response, environ)

    def _respond(
        self, exchange: WsgiExchange, refusal: Refusal | None, start_response: StartResponse
    ) -> Iterable[bytes]:
        environ = exchange.state
        if refusal:
            status, headers, body, *_ = refusal
            exchange.settle(status, [])
            headers.append(("Content-Length", str(len(body))))
            start_response(f"{status} {responses.get(status, 'Refused')}", headers)
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
        if not exchange.transactions:
            return self.app(environ, start_response)
        exchange.report_uploads()
        return exchange.respond(self.app, start_response)
