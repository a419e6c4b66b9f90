"""Middleware that enforces a rules file in a WSGI app, such as Flask's or Django's."""

import asyncio
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sized
from http.client import responses
from typing import Any, cast
from urllib.parse import quote

from ._body import PIECE_BYTES, Body
from ._decision import DECISION, RequestDecision
from ._native import ANSWER_AUTO, ANSWER_MEASURED, ANSWER_SHED, Transaction
from ._peer import wsgi_peer
from ._pending import block
from ._rules import APPLIED, SHED, Rules, asgi_request
from ._variables import VARIABLES, Variables, encoded, encoded_at_end
from ._wsgi_server import (
    can_queue,
    has_client_left,
    is_from_test_client,
    report_waits_for_client,
)

__all__ = ["PenstockMiddleware"]

Environ = dict[str, Any]
Headers = list[tuple[str, str]]
Answer = tuple[int, Headers, bytes, int]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, StartResponse], Iterable[bytes]]

INCOMPLETE_BODY = b"The request's body is incomplete, or was read before the rate limiter got it.\n"


def _target(environ: Environ) -> str:
    """WSGI itself has only the decoded path, but most servers also keep what the client sent.

    SCRIPT_NAME is left out, as in the app's routes. In some servers a client can choose it.
    """
    target: str | None = environ.get("RAW_URI") or environ.get("REQUEST_URI")
    if target and not environ.get("SCRIPT_NAME"):
        return target
    path = environ.get("PATH_INFO") or "/"
    query = environ.get("QUERY_STRING")
    return quote(path, "/;=,:@", "latin-1") + (f"?{query}" if query else "")


async def _awaited(variables: Awaitable[Variables]) -> Variables:
    return await variables


class _Response:
    """Adds our headers to the app's response, and settles the request when told to."""

    __slots__ = (
        "applied",
        "environ",
        "headers",
        "ours",
        "start_response",
        "status",
        "transaction",
        "variables",
    )

    def __init__(
        self,
        transaction: Transaction,
        ours: Headers,
        environ: Environ,
        start_response: StartResponse,
    ) -> None:
        self.transaction: Transaction | None = transaction
        self.ours, self.environ, self.start_response = ours, environ, start_response
        self.variables, self.applied = environ[VARIABLES], environ.get(APPLIED, ())
        self.headers: Headers = []
        self.status = 500  # what the server sends if the app fails before it responds

    def start(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], object]:
        self.headers = [*headers, *self.ours]
        write = self.start_response(status, self.headers, exc_info)
        self.status = int(status[:3])
        if self.status in (503, 529) and SHED in self.variables and self.transaction:
            self.transaction.undo()
        return write

    def settle(self) -> None:
        transaction, self.transaction = self.transaction, None
        if transaction:
            if self.applied:
                self.environ[APPLIED] = self.applied
            else:
                self.environ.pop(APPLIED, None)
            variables = encoded_at_end(self.variables) if self.variables else []
            transaction.finish(self.status, self.headers, variables)


class _AutoResponse(_Response):
    """Under `limit: auto`, its header frees the request's slot."""

    __slots__ = ()

    def start(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], object]:
        write = super().start(status, headers, exc_info)
        if self.transaction:
            self.transaction.report_status(self.status)
        return write


class _ResponseToBody(_AutoResponse):
    """The response to a request whose body the rules have read. They may charge by it too."""

    __slots__ = ("body", "is_measured")
    body: Body
    is_measured: bool

    def start(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], object]:
        if self.body.is_edited:
            headers = [header for header in headers if header[0].lower() != "content-length"]
        write = super().start(status, headers, exc_info)
        return lambda part: write(self.passed(part))

    def passed(self, part: bytes, is_last: bool = False) -> bytes:
        if self.transaction and self.is_measured:
            return self.transaction.pass_response(bytes(part), is_last)
        return part

    def settle(self) -> None:
        self.body.file.close()
        super().settle()


class _Body:
    """Settles the request after the last part, or else when the server gives up and closes it. An
    app's close() may do slow work that is no part of the response."""

    __slots__ = ("parts", "response")

    def __init__(self, parts: Iterable[bytes], response: _Response) -> None:
        self.parts, self.response = parts, response

    def __iter__(self) -> Iterator[bytes]:
        for part in self.parts:  # noqa: UP028, since "yield from" would close the parts too
            yield part
        self.response.settle()

    def close(self) -> None:
        try:
            if hasattr(self.parts, "close"):
                self.parts.close()
        finally:
            self.response.settle()


class _MeasuredBody(_Body):
    __slots__ = ()

    def __iter__(self) -> Iterator[bytes]:
        response = cast(_ResponseToBody, self.response)
        for part in self.parts:
            yield response.passed(part)
        rest = response.passed(b"", is_last=True)
        response.settle()
        if rest:
            yield rest


class _SizedBody(_Body):
    """A server sets Content-Length by itself if it sees that there is only one part."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(cast(Sized, self.parts))


def _is_wrapped_file(body: object, environ: Environ) -> bool:
    """uWSGI's file_wrapper is no class, but a function that returns the file itself."""
    wrapper = environ.get("wsgi.file_wrapper")
    if isinstance(wrapper, type):
        return isinstance(body, wrapper)
    return wrapper is not None and hasattr(body, "read")


def _settle_on_close(file: Any, response: _Response) -> bool:
    """A server uses sendfile() only on the very object that its file_wrapper has made. Returns
    False if that object's close() cannot be replaced."""
    close_file = getattr(file, "close", lambda: None)

    def close() -> None:
        file.close = close_file
        try:
            close_file()
        finally:
            response.settle()

    try:
        file.close = close
    except AttributeError:
        return False
    return True


def _await_answer(transaction: Transaction, environ: Environ) -> Answer:
    def give_up() -> Answer | None:
        if not (transaction.is_held() and has_client_left(environ)):
            return None
        return 503, [], b"", 0

    return block(transaction, give_up)


def _read_body(environ: Environ, body: Body) -> bool:
    """Returns False if the body is shorter than it should be: its client has left, or something
    else has read it."""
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


def _hand_over(body: Body, environ: Environ, is_measured: bool) -> None:
    body.rewind()
    environ["wsgi.input"] = body.file
    if body.size:
        environ["CONTENT_LENGTH"] = str(body.size)
        environ.pop("HTTP_TRANSFER_ENCODING", None)
    if is_measured:
        environ["HTTP_ACCEPT_ENCODING"] = "identity"


def _read_whole(body: _Body) -> list[bytes]:
    try:
        return list(body)
    finally:
        body.close()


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
        self._serving_pid = 0
        self._can_queue = True

    def _begin_serving(self, environ: Environ) -> None:
        if self.rules._serving_pid != os.getpid():
            self.rules._begin_serving(bool(environ.get("wsgi.multiprocess")))
        # A test client says nothing of the server that may follow it.
        if not is_from_test_client(environ):
            self._serving_pid, self._can_queue = self.rules._serving_pid, can_queue(environ)

    def _is_applied(self, environ: Environ) -> bool:
        """Whether middleware further out is applying the same rules to this request."""
        if self.rules._identity in environ.get(APPLIED, ()):
            return True
        outer = asgi_request.get(None)
        if outer and self.rules._identity in outer.get(APPLIED, ()):
            environ[VARIABLES] = outer.get(VARIABLES, {})
            environ.setdefault(DECISION, outer.get(DECISION))
            return True
        return False

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        is_applied = self._is_applied(environ)
        variables = environ.setdefault(VARIABLES, {})
        if self.variables:
            values = self.variables(environ)
            variables.update(
                asyncio.run(_awaited(values)) if inspect.isawaitable(values) else values
            )
        if is_applied:
            return self.app(environ, start_response)
        if self._serving_pid != os.getpid():
            self._begin_serving(environ)
        peer, received = wsgi_peer(environ)
        request = (
            environ["REQUEST_METHOD"],
            environ.get("HTTP_HOST") or environ.get("SERVER_NAME", ""),
            _target(environ),
            peer,
            received,
            encoded(variables) if variables else [],
            self._can_queue,
        )
        transaction, read = self.rules._engine.start(*request), None
        try:
            status, headers, body, flags = transaction.step() or _await_answer(transaction, environ)
            if status == 100 and _read_body(environ, read := Body(transaction)):
                transaction.end_body(*request)
                status, headers, body, flags = _await_answer(transaction, environ)
            elif status == 100:
                status, headers, body = 400, [("Content-Type", "text/plain")], INCOMPLETE_BODY
            if read and status == 200:
                _hand_over(read, environ, flags & ANSWER_MEASURED != 0)
        except BaseException:
            transaction.finish(0, [], [])
            raise
        if status != 200:
            transaction.finish(status, [], [])
            if read:
                read.file.close()
            if flags & ANSWER_SHED:
                variables[SHED] = asgi_request.get({}).get(VARIABLES, {})[SHED] = 1
            headers.append(("Content-Length", str(len(body))))
            start_response(f"{status} {responses.get(status, 'Refused')}", headers)
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
        outer = environ.get(DECISION) if APPLIED in environ else None
        environ[DECISION] = RequestDecision(transaction, outer)
        kind = _Response
        if flags & ANSWER_AUTO:
            report_waits_for_client(environ, transaction)
            kind = _AutoResponse
        if not read:
            return self._respond(kind(transaction, headers, environ, start_response), environ)
        response = _ResponseToBody(transaction, headers, environ, start_response)
        response.body, response.is_measured = read, flags & ANSWER_MEASURED != 0
        return self._respond(response, environ)

    def _respond(self, response: _Response, environ: Environ) -> Iterable[bytes]:
        environ[APPLIED] = (*response.applied, self.rules._identity)
        is_test = is_from_test_client(environ)
        try:
            parts = self.app(environ, response.start)
        except BaseException:
            response.status = 500
            response.settle()
            raise
        is_measured = isinstance(response, _ResponseToBody) and response.is_measured
        if (
            not is_measured
            and _is_wrapped_file(parts, environ)
            and _settle_on_close(parts, response)
        ):
            return parts
        is_sized = hasattr(parts, "__len__")
        body = (_MeasuredBody if is_measured else _SizedBody if is_sized else _Body)(
            parts, response
        )
        # The test client reads one part, and closes nothing. A stream may have no end, though.
        if is_test and (
            is_sized or any(n.lower() == "content-length" for n, _ in response.headers)
        ):
            return _read_whole(body)
        return body
