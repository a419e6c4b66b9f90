"""A request in a WSGI server, for the middleware and for the frameworks."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, cast
from urllib.parse import quote

from . import _native
from ._body import PIECE_BYTES, Body
from ._exchange import ABANDONED, Answer, Description, Exchange, Headers
from ._native import ANSWER_AUTO, ANSWER_MEASURED, Transaction
from ._peer import wsgi_peer
from ._pending import block
from ._rules import Rules
from ._wsgi_server import can_queue, has_client_left, is_from_test_client, report_waits_for_client

# Under this key, an environ says that it came from a test client.
IS_TEST = "penstock.is_test"

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, StartResponse], Iterable[bytes]]


def _begin_serving(rules: Rules, environ: Environ) -> tuple[_native.Rules, bool]:
    """A test client says nothing of the server that may follow it."""
    if IS_TEST in environ:
        return rules._serving_engine(lambda: False), True
    engine = rules._serving_engine(lambda: bool(environ.get("wsgi.multiprocess")))
    may_queue = rules._can_queue = can_queue(environ)
    return engine, may_queue


def describe(
    rules: Rules, environ: Environ, encoding: str = "latin-1"
) -> tuple[_native.Rules, Description]:
    """WSGI itself has only the decoded path, but most servers also keep what the client sent.

    SCRIPT_NAME is left out, as in the app's routes. In some servers a client can choose it.
    """
    engine, may_queue = rules._opened, rules._can_queue
    if may_queue is None or not (engine and engine.is_serving()):
        engine, may_queue = _begin_serving(rules, environ)
    target = environ.get("RAW_URI") or environ.get("REQUEST_URI")
    if not target or environ.get("SCRIPT_NAME"):
        target = quote(environ.get("PATH_INFO") or "/", "/;=,:@", encoding, "replace")
        target += f"?{query}" if (query := environ.get("QUERY_STRING")) else ""
    peer, received = wsgi_peer(environ)
    host = environ.get("HTTP_HOST") or environ.get("SERVER_NAME", "")
    return engine, (environ["REQUEST_METHOD"], host, target, peer, received, may_queue)


def await_answer(transaction: Transaction, environ: Environ) -> Answer:
    def give_up() -> Answer | None:
        return ABANDONED if transaction.is_held() and has_client_left(environ) else None

    return block(transaction, give_up)


def _is_wrapped_file(body: object, environ: Environ) -> bool:
    """uWSGI's file_wrapper is no class, but a function that returns the file itself."""
    wrapper = environ.get("wsgi.file_wrapper")
    if isinstance(wrapper, type):
        return isinstance(body, wrapper)
    return wrapper is not None and hasattr(body, "read")


def _end_on_close(file: Any, end: Callable[[], None]) -> bool:
    """A server uses sendfile() only on the very object that its file_wrapper has made. Returns
    False if that object's close() cannot be replaced."""
    close_file = getattr(file, "close", lambda: None)

    def close() -> None:
        file.close = close_file
        try:
            close_file()
        finally:
            end()

    try:
        file.close = close
    except AttributeError:
        return False
    return True


class WsgiExchange(Exchange):
    """It is also the response's body, which ends the request after the last part, or else when the
    server gives up and closes it. An app's close() may do slow work that is no part of the response.
    """

    state: Environ
    parts: Iterable[bytes]
    start_response: StartResponse
    status: int
    headers: Headers

    def describe(self) -> tuple[_native.Rules, Description]:
        return describe(self.rules, self.state)

    def wait(self, transaction: Transaction) -> Answer:
        return await_answer(transaction, self.state)

    def read_body(self, body: Body) -> bool:
        environ = self.state
        if (data := getattr(environ.get("werkzeug.request"), "_cached_data", None)) is not None:
            body.add(data)
            return True
        length = environ.get("CONTENT_LENGTH") or ""
        if length.isdecimal():
            size = int(length)
        else:
            has_end = environ.get("wsgi.input_terminated") or "HTTP_TRANSFER_ENCODING" in environ
            size = sys.maxsize if has_end else 0
        while body.size < size:
            if not (piece := environ["wsgi.input"].read(min(PIECE_BYTES, size - body.size))):
                return not length.isdecimal()
            if not body.add(piece):
                break
        return True

    def hand_over(self, body: Body) -> None:
        environ = self.state
        environ["wsgi.input"] = body.file
        if body.size:
            environ["CONTENT_LENGTH"] = str(body.size)
            environ.pop("HTTP_TRANSFER_ENCODING", None)
        if self.flags & ANSWER_MEASURED:
            environ["HTTP_ACCEPT_ENCODING"] = "identity"
        # Flask's request may have kept the body already, or at least its length.
        request: Any = environ.get("werkzeug.request")
        if request is not None:
            for name in ("stream", "content_length", "input_stream"):
                vars(request).pop(name, None)
            if getattr(request, "_cached_data", None) is not None:
                request._cached_data = body.file.read()
                body.file.seek(0)

    def report_uploads(self) -> None:
        if self.flags & ANSWER_AUTO:
            report_waits_for_client(self.state, self.transactions[0])

    def start(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], object]:
        self.status = int(status[:3])
        if not (self.flags or self.variables or self.is_refused or self.body):
            self.headers = headers = [*headers, *self.ours]
            return self.start_response(status, headers, exc_info)
        self.report(self.status)
        if self.body and self.body.is_edited:
            headers = [header for header in headers if header[0].lower() != "content-length"]
        self.headers = [*headers, *self.headers_for([name for name, _ in headers])]
        write = self.start_response(status, self.headers, exc_info)
        return lambda part: write(self.passed(part))

    def respond(self, app: App, start_response: StartResponse) -> Iterable[bytes]:
        environ = self.state
        self.start_response, self.headers = start_response, []
        self.status = 500  # what the server sends if the app fails before it responds
        try:
            self.parts = parts = app(environ, self.start)
        except BaseException:
            self.settle(500, self.headers)
            raise
        # The test client reads one part, and closes nothing. A stream may have no end, though.
        if IS_TEST in environ and (
            hasattr(parts, "__len__")
            or any(name.lower() == "content-length" for name, _ in self.headers)
        ):
            try:
                return list(self)
            finally:
                self.close()
        return self if self.flags & ANSWER_MEASURED else body_for_server(self, environ)

    def end(self) -> None:
        self.settle(self.status, self.headers)

    def __iter__(self) -> Iterator[bytes]:
        rest = b""
        if self.flags & ANSWER_MEASURED:
            for part in self.parts:
                yield self.passed(part)
            rest = self.passed(b"", is_last=True)
        else:
            for part in self.parts:  # noqa: UP028, since "yield from" would close the parts too
                yield part
        self.settle(self.status, self.headers)
        if rest:
            yield rest

    def close(self) -> None:
        try:
            if hasattr(self.parts, "close"):
                self.parts.close()
        finally:
            if self.transactions or self.body:
                self.end()


class _SizedBody:
    """A server sets Content-Length by itself if it sees that there is only one part."""

    __slots__ = ("_response", "close")

    def __init__(self, response: "WsgiExchange | _native.PlainResponse") -> None:
        self._response, self.close = response, response.close

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._response)

    def __len__(self) -> int:
        return len(cast(Sized, self._response.parts))


def body_for_server(
    response: "WsgiExchange | _native.PlainResponse", environ: Environ
) -> Iterable[bytes]:
    parts = response.parts
    if (
        "wsgi.file_wrapper" in environ
        and _is_wrapped_file(parts, environ)
        and _end_on_close(parts, response.end)
    ):
        return parts
    return _SizedBody(response) if hasattr(parts, "__len__") else response


def note_test_client(environ: Environ) -> None:
    """Call it before the app has made its own request object."""
    if is_from_test_client(environ):
        environ[IS_TEST] = True
