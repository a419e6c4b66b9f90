"""Middleware that enforces a rules file in an ASGI app on asyncio, such as FastAPI's."""

import asyncio
import inspect
import os
import sys
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import quote, unquote

from ._body import PIECE_BYTES, Body
from ._decision import DECISION, RequestDecision
from ._native import ANSWER_AUTO, ANSWER_MEASURED, ANSWER_SHED, Transaction
from ._peer import asgi_peer
from ._pending import complete
from ._rules import APPLIED, SHED, Rules, asgi_request
from ._store import is_worker
from ._variables import VARIABLES, Variables, encoded, encoded_at_end

__all__ = ["PenstockMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Answer = tuple[int, list[tuple[str, str]], bytes, int]
Headers = list[tuple[bytes, bytes]]

# The messages that can end a response, each with the member that says that more will follow.
ENDINGS = {
    "http.response.body": "more_body",
    "http.response.zerocopysend": "more_body",
    "http.response.pathsend": "more_body",
    "http.response.trailers": "more_trailers",
    "websocket.http.response.body": "more_body",
    "websocket.close": "more_body",
}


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
        while self._ahead:
            first = self._ahead[0]
            if first.done():
                return self._ahead.popleft().result()
            # An app may poll by cancelling this call, which must not lose the message. Another of
            # its tasks may also take the message first.
            await asyncio.wait([first])
        return await self._receive()

    def close(self) -> None:
        for reading in self._ahead:
            reading.cancel()


def _reporting_upload(receive: Receive, transaction: Transaction) -> Receive:
    """Past the body's end, an app that calls `receive` only wants to hear of its client leaving."""
    has_more = True

    async def reporting() -> Message:
        nonlocal has_more
        if not has_more:
            return await receive()
        transaction.report_upload(True)
        try:
            message = await receive()
        finally:
            transaction.report_upload(False)
        has_more = message.get("more_body", False)
        return message

    return reporting


def _routes_on_whole_path(scope: Scope, app: App) -> bool:
    """Before 0.33, Starlette takes nothing off the path, and its mounts shorten the path itself."""
    version = getattr(sys.modules.get("starlette"), "__version__", "1.0").split(".")
    return version[0] == "0" and int(version[1]) < 33 and ("app" in scope or hasattr(app, "router"))


def _route_path(scope: Scope, app: App) -> bytes:
    """The path that the app routes on, which leaves out the root_path."""
    path: str = scope["path"]
    sent = scope.get("raw_path") or quote(path)  # Some servers give a str.
    raw_path: bytes = (sent.encode() if isinstance(sent, str) else sent).partition(b"?")[0]
    # A FastAPI app puts its own root_path in the scope only once it is called.
    root_path = getattr(app, "root_path", None) or scope.get("root_path")
    if not root_path or not isinstance(root_path, str):
        return raw_path
    if f"{path}/".startswith(f"{root_path}/") and not _routes_on_whole_path(scope, app):
        path = path[len(root_path) :] or "/"
    elif path == unquote(raw_path.decode("latin-1")):
        return raw_path
    return quote(path, "/;=,:@", errors="replace").encode()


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
    """Adds our headers to the app's response, and settles the request when that ends. The app may
    run on long after that, for its background tasks."""

    __slots__ = (
        "_has_trailers",
        "_send",
        "_transaction",
        "headers",
        "is_auto",
        "ours",
        "request",
        "status",
    )

    def __init__(self, transaction: Transaction, send: Send, request: dict[str, Any]) -> None:
        self._transaction, self._send, self.request = transaction, send, request
        self._has_trailers = self.is_auto = False
        self.status = 0
        self.ours: Headers = []
        self.headers: Headers = []

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind.endswith("http.response.start") or kind == "websocket.accept":
            self.status = message.get("status", 101)
            self.headers = [*(message.get("headers") or ()), *self.ours]
            self._has_trailers = message.get("trailers", False)
            message = {**message, "headers": self.headers}
            if self.status in (503, 529) and SHED in self.request.get(VARIABLES, ()):
                self._transaction.undo()
            elif self.is_auto:
                self._transaction.report_status(self.status)
        elif kind == "websocket.close" and not self.status:
            self.status = 403
            if SHED in self.request.get(VARIABLES, ()):
                self._transaction.undo()
        await self._send(message)
        is_last = kind in ENDINGS and not message.get(ENDINGS[kind])
        if is_last and (kind == "http.response.trailers" or not self._has_trailers):
            self.settle()

    def settle(self) -> None:
        if self.request:
            variables = encoded_at_end(self.request[VARIABLES])
            self.request.clear()
            self._transaction.finish(self.status, self.headers, variables)


class _Call:
    """A request whose body the rules read. They may charge by its response too."""

    def __init__(self, transaction: Transaction, receive: Receive, response: _Response) -> None:
        self._transaction, self._receive, self._response = transaction, receive, response
        self.body = Body(transaction)
        self._is_replayed = self.client_left = False

    async def read(self) -> bool:
        """Returns False if the client has left."""
        while (message := await self._receive())["type"] == "http.request":
            if not self.body.add(bytes(message.get("body", b""))) or not message.get("more_body"):
                return True
        return False

    def hand_over(self, scope: Scope, is_measured: bool) -> None:
        self.body.rewind()
        changes = {b"content-length": b"%d" % self.body.size}
        if is_measured:
            changes[b"accept-encoding"] = b"identity"
        scope["headers"] = [(name, changes.get(name, value)) for name, value in scope["headers"]]

    async def receive(self) -> Message:
        if self._is_replayed:
            message = await self._receive()
            self.client_left |= message["type"] == "http.disconnect"
            return message
        piece = self.body.file.read(PIECE_BYTES)
        self._is_replayed = self.body.file.tell() >= self.body.size
        return {"type": "http.request", "body": piece, "more_body": not self._is_replayed}

    async def send_measured(self, message: Message) -> None:
        kind = message["type"]
        if kind == "http.response.start" and self.client_left:
            self._response.settle()  # The app's error for that must not make the call free.
        if kind == "http.response.start" and self.body.is_edited:
            headers = message.get("headers") or ()
            kept = [header for header in headers if header[0].lower() != b"content-length"]
            message = {**message, "headers": kept}
        elif kind == "http.response.body":
            is_last = not message.get("more_body") and not self.client_left
            sent = self._transaction.pass_response(bytes(message.get("body", b"")), is_last)
            message = {**message, "body": sent}
        elif kind in ENDINGS and not message.get("more_body"):
            self._transaction.pass_response(b"", True)
        await self._response.send(message)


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

    def _describe(self, scope: Scope, receive: Receive, variables: Variables) -> tuple[Any, ...]:
        if self.rules._serving_pid != os.getpid():
            self.rules._begin_serving(is_worker())
        headers = list(scope["headers"])
        forwarded_for = b",".join([value for name, value in headers if name == b"x-forwarded-for"])
        path = _route_path(scope, self.app)
        query = scope.get("query_string")
        return (
            scope.get("method", "GET"),
            next((value for name, value in headers if name == b"host"), b""),
            path + b"?" + query if query else path,
            asgi_peer(scope, forwarded_for.decode("latin-1"), receive),
            headers,
            encoded(variables),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        variables = scope.setdefault(VARIABLES, {})
        if self.variables:
            values = self.variables(scope)
            variables.update(await values if inspect.isawaitable(values) else values)
        applied = scope.get(APPLIED, ())
        if self.rules._identity in applied:
            return await self.app(scope, receive, send)
        description = self._describe(scope, receive, variables)
        transaction, call = self.rules._engine.start(*description), None
        outer = scope.get(DECISION) if applied else None
        scope[APPLIED] = (*applied, self.rules._identity)
        request = {APPLIED: scope[APPLIED], VARIABLES: variables}
        client, response = _Client(receive), _Response(transaction, send, request)
        asgi_request.set(request)
        try:
            answer = transaction.step() or await _await_answer(transaction, client)
            if answer and answer[0] == 100:
                if scope["type"] == "http":
                    call = _Call(transaction, client.receive, response)
                if call and not await call.read():
                    return
                transaction.end_body(*description)
                answer = transaction.step() or await _await_answer(transaction, client)
            if answer is None:
                return
            status, headers, body, flags = answer
            ours = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]
            if status != 200:
                if flags & ANSWER_SHED:
                    variables[SHED] = 1
                return await _refuse(scope, send, status, ours, body)
            response.ours = ours
            scope[DECISION] = request[DECISION] = RequestDecision(transaction, outer)
            receive, send = client.receive, response.send
            if call:
                call.hand_over(scope, flags & ANSWER_MEASURED != 0)
                receive, send = (
                    call.receive,
                    call.send_measured if flags & ANSWER_MEASURED else send,
                )
            if flags & ANSWER_AUTO:
                response.is_auto, receive = True, _reporting_upload(receive, transaction)
            await self.app(scope, receive, send)
        except Exception:
            if not (call and call.client_left):
                response.status = response.status or 500  # which the server sends
            raise
        finally:
            scope[APPLIED] = applied
            client.close()
            if call:
                call.body.file.close()
            response.settle()
