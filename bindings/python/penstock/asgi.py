"""Middleware that enforces a rules file in any ASGI app on asyncio."""

import inspect
import os
from collections.abc import Awaitable, Callable

from ._asgi_exchange import App, AsgiExchange, Receive, Scope, Send, raw_headers
from ._exchange import Refusal
from ._rules import Rules
from ._variables import Variables

__all__ = ["PenstockMiddleware"]


class PenstockMiddleware:
    """`variables` gets the scope, and returns the values of the rules' var:NAME sources.
    It may be an async function.

    The app can add to those in scope["penstock.variables"], such as for a final_cost. It finds a
    RequestDecision in scope["penstock.decision"].
    """

    def __init__(
        self,
        app: App,
        rules: Rules | str | os.PathLike[str],
        *,
        variables: Callable[[Scope], Variables | Awaitable[Variables]] | None = None,
    ) -> None:
        self.app = app
        self.rules = rules if isinstance(rules, Rules) else Rules(rules)
        self.variables = variables

    async def _refuse(
        self, exchange: AsgiExchange, refusal: Refusal, receive: Receive, send: Send
    ) -> None:
        scope = exchange.state
        kind = "http" if scope["type"] == "http" else "websocket.http"
        if kind != "http" and "websocket.http.response" not in (scope.get("extensions") or ()):
            await send({"type": "websocket.close"})  # which the client sees as 403
            return
        headers = raw_headers([*refusal.headers, ("Content-Length", str(len(refusal.body)))])
        await send({"type": f"{kind}.response.start", "status": refusal.status, "headers": headers})
        await send({"type": f"{kind}.response.body", "body": refusal.body})

    async def _respond(self, exchange: AsgiExchange, receive: Receive, send: Send) -> None:
        await (
            exchange.respond() if exchange.transactions else self.app(exchange.state, receive, send)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        exchange = AsgiExchange(self.rules, scope, self.app, receive, send)
        if self.variables:
            values = self.variables(scope)
            exchange.variables.update(await values if inspect.isawaitable(values) else values)
        try:
            refusal = await exchange.decide_async()
            if not refusal:
                await self._respond(exchange, receive, send)
            elif not exchange.client_left:
                await self._refuse(exchange, refusal, receive, send)
        finally:
            exchange.close()
