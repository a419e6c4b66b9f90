"""A request in an ASGI server, for the middleware and for the frameworks."""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import quote, unquote

from . import _native
from ._body import PIECE_BYTES, Body
from ._decision import DECISION
from ._exchange import ABANDONED, Answer, Description, Exchange
from ._native import ANSWER_AUTO, ANSWER_MEASURED, Transaction
from ._peer import asgi_peer
from ._pending import complete
from ._rules import APPLIED, SHED, Rules, asgi_request
from ._variables import VARIABLES, encoded

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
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
        if self._ahead and (
            not self._ahead[-1].done() or self._ahead[-1].result().get("more_body")
        ):
            return False  # It has stopped reading during an earlier hold.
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


def _routes_on_whole_path(scope: Scope, app: object) -> bool:
    """Before 0.33, Starlette takes nothing off the path, and its mounts shorten the path itself."""
    version = getattr(sys.modules.get("starlette"), "__version__", "1.0").split(".")
    return version[0] == "0" and int(version[1]) < 33 and ("app" in scope or hasattr(app, "router"))


def _route_path(scope: Scope, app: object) -> bytes:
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


def describe(
    rules: Rules, scope: Scope, app: object = None, receive: object = None
) -> tuple[_native.Rules, Description]:
    headers = list(scope["headers"])
    forwarded_for = b",".join([value for name, value in headers if name == b"x-forwarded-for"])
    path = _route_path(scope, app)
    query = scope.get("query_string")
    return rules._serving_engine(), (
        scope.get("method", "GET"),
        next((value for name, value in headers if name == b"host"), b""),
        path + b"?" + (query.encode() if isinstance(query, str) else query) if query else path,
        asgi_peer(scope, forwarded_for.decode("latin-1"), receive),
        headers,
        True,
    )


def raw_headers(headers: list[tuple[str, str]]) -> Headers:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]


class AsgiExchange(Exchange):
    """Adds our headers to the app's response, and settles the request when that ends. The app may
    run on long after that, for its background tasks."""

    def __init__(self, rules: Rules, scope: Scope, app: App, receive: Receive, send: Send) -> None:
        super().__init__(rules, scope)
        self._app, self._receive, self._send = app, receive, send
        self._client = _Client(receive)
        self._described: tuple[_native.Rules, Description] | None = None
        self._has_trailers = self._is_replayed = self.client_left = False
        self._shared: dict[str, Any] = {}  # with a WSGI app that is mounted in this one
        self.status = 0
        self.headers: Headers = []

    def describe(self) -> tuple[_native.Rules, Description]:
        """A router changes the scope, so a route's limit goes by the first description."""
        if not self._described:
            self._described = describe(self.rules, self.state, self._app, self._receive)
        return self._described

    async def wait_async(self, transaction: Transaction) -> Answer:
        answer = asyncio.ensure_future(complete(transaction))
        try:
            self.client_left = await self._client.leaves_before(answer)
            return ABANDONED if self.client_left else await answer
        finally:
            answer.cancel()

    async def _receive_body(self, body: Body) -> bool:
        while (message := await self._client.receive())["type"] == "http.request":
            if not body.add(bytes(message.get("body", b""))) or not message.get("more_body"):
                return True
        self.client_left = True
        return False

    async def answer_with_body(self, transaction: Transaction, description: Description) -> Answer:
        self.body = Body(transaction) if self.state["type"] == "http" else None
        if self.body and not await self._receive_body(self.body):
            return ABANDONED
        transaction.end_body(description, encoded(self.variables))
        return transaction.step() or await self.wait_async(transaction)

    def hand_over(self, body: Body) -> None:
        changes = {b"content-length": b"%d" % body.size}
        if self.flags & ANSWER_MEASURED:
            changes[b"accept-encoding"] = b"identity"
        self.state["headers"] = [
            (name, changes.get(name, value)) for name, value in self.state["headers"]
        ]

    async def _replay(self) -> Message:
        if self._is_replayed or not self.body:
            message = await self._client.receive()
            self.client_left |= message["type"] == "http.disconnect"
            return message
        piece = self.body.file.read(PIECE_BYTES)
        self._is_replayed = self.body.file.tell() >= self.body.size
        return {"type": "http.request", "body": piece, "more_body": not self._is_replayed}

    async def _send_measured(self, message: Message) -> None:
        kind = message["type"]
        if kind == "http.response.start" and self.client_left:
            self.end()  # The app's error for that must not make the call free.
        if kind == "http.response.start" and self.body and self.body.is_edited:
            headers = message.get("headers") or ()
            kept = [header for header in headers if header[0].lower() != b"content-length"]
            message = {**message, "headers": kept}
        elif kind == "http.response.body":
            is_last = not message.get("more_body") and not self.client_left
            message = {**message, "body": self.passed(message.get("body", b""), is_last)}
        elif kind in ENDINGS and not message.get("more_body"):
            self.passed(b"", True)
        await self.send(message)

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind.endswith("http.response.start") or kind == "websocket.accept":
            self.status = message.get("status", 101)
            self._has_trailers = message.get("trailers", False)
            self.report(self.status)
            theirs = list(message.get("headers") or ())
            names = [name.decode("latin-1") for name, _ in theirs] if self.is_refused else []
            self.headers = [*theirs, *raw_headers(self.headers_for(names))]
            message = {**message, "headers": self.headers}
        elif kind == "websocket.close" and not self.status:
            self.status = 403
            if SHED in self.variables:
                self.undo()
        await self._send(message)
        is_last = kind in ENDINGS and not message.get(ENDINGS[kind])
        if is_last and (kind == "http.response.trailers" or not self._has_trailers):
            self.end()

    async def respond(self) -> None:
        receive: Receive = self._replay if self.body else self._client.receive
        if self.transactions:
            self._shared = {name: self.state[name] for name in (APPLIED, VARIABLES, DECISION)}
            asgi_request.set(self._shared)
        if self.flags & ANSWER_AUTO:
            receive = _reporting_upload(receive, self.transactions[0])
        try:
            await self._app(
                self.state,
                receive,
                self._send_measured if self.flags & ANSWER_MEASURED else self.send,
            )
        except Exception:
            if not self.client_left:
                self.status = self.status or 500  # which the server sends
            raise

    def end(self) -> None:
        self._shared.clear()
        body, self.body = self.body, None  # The app may still read it.
        self.settle(self.status, self.headers)
        self.body = body

    def close(self) -> None:
        self._client.close()
        self._shared.clear()
        self.settle(self.status, self.headers)
