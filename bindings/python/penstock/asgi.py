"""Middleware that enforces a rules file in an ASGI app on asyncio, such as FastAPI's."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import quote

from ._native import Transaction
from ._pending import complete
from ._rules import VARIABLES, Rules, Variables, encoded
from ._store import is_worker

__all__ = ["PenstockMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Answer = tuple[int, list[tuple[str, str]], bytes]
Headers = list[tuple[bytes, bytes]]


class _Client:
    """Reads ahead while a request is held, to see whether its client leaves. It stops at a body
    that comes in parts, which could be of any size."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._ahead: deque[asyncio.Future[Message]] = deque()

    async def leaves_before(self, end: asyncio.Future[Answer]) -> bool:
        while len(self._ahead) < 2:
            self._ahead.append(reading := asyncio.ensure_future(self._receive()))
            either: list[asyncio.Future[Any]] = [reading, end]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if end.done() or reading.result().get("more_body"):
                break
            if reading.result()["type"].endswith(".disconnect"):
                return True
        return False

    async def receive(self) -> Message:
        if not self._ahead:
            return await self._receive()
        # An app may poll by cancelling this call, which must not lose the message.
        message = await asyncio.shield(self._ahead[0])
        self._ahead.popleft()
        return message

    def close(self) -> None:
        for reading in self._ahead:
            reading.cancel()


def _peer(scope: Scope) -> str:
    """No address stands for a Unix socket, which is trusted. A connection that its client has reset
    has no address either, but its server has a port."""
    client, server = scope.get("client"), scope.get("server")
    return str(client[0]) if client and client[0] else "unknown" if server and server[1] else ""


async def _await_answer(transaction: Transaction, client: _Client) -> Answer | None:
    """Returns None if the client has left."""
    answer = asyncio.ensure_future(complete(transaction))
    try:
        return None if await client.leaves_before(answer) else await answer
    finally:
        answer.cancel()


async def _refuse(scope: Scope, send: Send, status: int, headers: Headers, body: bytes) -> None:
    kind = "http" if scope["type"] == "http" else "websocket.http"
    if kind != "http" and "websocket.http.response" not in (scope.get("extensions") or ()):
        await send({"type": "websocket.close"})  # which the client sees as 403
        return
    headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": f"{kind}.response.start", "status": status, "headers": headers})
    await send({"type": f"{kind}.response.body", "body": body})


class _Response:
    """Adds our headers to the app's response, and notes how that began."""

    def __init__(self, send: Send, ours: Headers) -> None:
        self._send, self._ours = send, ours
        self.status = 0
        self.headers: Headers = []

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind.endswith("http.response.start") or kind == "websocket.accept":
            self.status = message.get("status", 101)
            self.headers = [*(message.get("headers") or ()), *self._ours]
            message = {**message, "headers": self.headers}
        elif kind == "websocket.close" and not self.status:
            self.status = 403
        await self._send(message)


class PenstockMiddleware:
    """`variables` gets the scope, and returns the values of the rules' var:NAME sources.

    The app can add to those in scope["penstock.variables"], such as for a final_cost.
    """

    def __init__(
        self,
        app: App,
        rules: Rules | str | os.PathLike[str],
        *,
        variables: Callable[[Scope], Variables] | None = None,
    ) -> None:
        self.app = app
        self.rules = rules if isinstance(rules, Rules) else Rules(rules)
        self.variables = variables

    def _start(self, scope: Scope, variables: Variables) -> Transaction:
        if self.rules._serving_pid != os.getpid():
            self.rules._begin_serving(is_worker())
        headers = list(scope["headers"])
        raw_path = scope.get("raw_path") or quote(scope["path"])  # Some servers give a str.
        path = (raw_path.encode() if isinstance(raw_path, str) else raw_path).partition(b"?")[0]
        query = scope.get("query_string")
        return self.rules._engine.start(
            scope.get("method", "GET"),
            next((value for name, value in headers if name == b"host"), b""),
            path + b"?" + query if query else path,
            _peer(scope),
            headers,
            encoded(variables),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        variables = scope.setdefault(VARIABLES, {})
        if self.variables:
            variables.update(self.variables(scope))
        transaction = self._start(scope, variables)
        client, response = _Client(receive), _Response(send, [])
        try:
            answer = transaction.step() or await _await_answer(transaction, client)
            if answer is None:
                return
            status, headers, body = answer
            ours = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]
            if status != 200:
                return await _refuse(scope, send, status, ours, body)
            response = _Response(send, ours)
            await self.app(scope, client.receive, response.send)
        except Exception:
            response.status = response.status or 500  # which the server sends
            raise
        finally:
            client.close()
            transaction.finish(response.status, response.headers, encoded(variables))
