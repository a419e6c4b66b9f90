# mypy: disable-error-code="import-not-found"
"""A request in Django, under WSGI or ASGI."""

import io
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse

from . import _asgi_exchange, _native, _wsgi_exchange
from ._body import PIECE_BYTES, Body
from ._decision import DECISION, NO_DECISION
from ._exchange import LIST_FIELDS, Answer, Description, Exchange
from ._native import ANSWER_AUTO, ANSWER_MEASURED, Transaction
from ._route import RouteLimit
from ._rules import Rules
from ._wsgi_server import ReportingInput


def _test_payload() -> Any:
    """The class of the test client's bodies. A server never imports it."""
    return getattr(sys.modules.get("django.test.client"), "FakePayload", ())


class DjangoExchange(Exchange):
    """As a context manager, it ends a request that fails or is cancelled before its response."""

    def __init__(self, rules: Rules, request: HttpRequest) -> None:
        self._request = getattr(request, "_request", request)
        self._is_asgi = hasattr(request, "scope")
        super().__init__(rules, request.scope if self._is_asgi else request.META)
        self._has_set_user = False
        if not self._is_asgi and isinstance(self.state.get("wsgi.input"), _test_payload()):
            self.state[_wsgi_exchange.IS_TEST] = True

    def __enter__(self) -> "DjangoExchange":
        self._request._penstock, self._request.penstock_variables = self, self.variables
        self.publish_decision()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._request._penstock = None
        if kind:
            self.settle(500 if issubclass(kind, Exception) else 0, [])

    def describe(self) -> tuple[_native.Rules, Description]:
        if self._is_asgi:
            return _asgi_exchange.describe(self.rules, self.state)
        # Django has decoded the path in the environ.
        return _wsgi_exchange.describe(self.rules, self._request.META, "utf-8")

    def wait(self, transaction: Transaction) -> Answer:
        return _wsgi_exchange.await_answer(transaction, self._request.META)

    def file_needs_user(self) -> bool:
        """After a reload, a route's var:user looks like the file's, and must cause no error."""
        rules = self.rules
        if not (rules.enabled and rules._has_file) or "user" in self.variables:
            return False
        return rules._engine.reads_user() and (
            rules._began_with_user or hasattr(self._request, "user")
        )

    def route_needs_user(self, limit: RouteLimit) -> bool:
        return "var:user" in limit.fields and (self._has_set_user or "user" not in self.variables)

    def set_user(self, request: HttpRequest) -> None:
        """Django REST framework knows its user only by the time that a view's method is called."""
        if not hasattr(request, "user"):
            raise ImproperlyConfigured(
                "A rule reads var:user, but the request has no user. Add AuthenticationMiddleware "
                'before PenstockMiddleware, or return a "user" from PENSTOCK_VARIABLES.'
            )
        user, self._has_set_user = request.user, True
        self.variables["user"] = user.pk if user is not None and user.is_authenticated else None

    def read_body(self, body: Body) -> bool:
        request = self._request
        if hasattr(request, "_body"):
            body.add(request._body)
            return True
        if request._read_started:
            return False
        # Under WSGI, Django itself takes a body without a length for empty.
        is_chunked = not self._is_asgi and "HTTP_TRANSFER_ENCODING" in request.META
        stream = request.META["wsgi.input"] if is_chunked else request
        try:
            while piece := stream.read(PIECE_BYTES):
                if not body.add(piece):
                    return True
        except OSError:
            return False
        length = request.META.get("CONTENT_LENGTH") or ""
        return not length.isdecimal() or body.size >= int(length)

    def hand_over(self, body: Body) -> None:
        request = self._request
        if hasattr(request, "_body"):
            request._body = body.file.read()
            request._stream = io.BytesIO(request._body)
        else:
            request._stream, request._read_started = body.file, False
        if body.size:
            request.META["CONTENT_LENGTH"] = str(body.size)
        if self.flags & ANSWER_MEASURED:
            request.META["HTTP_ACCEPT_ENCODING"] = "identity"
        vars(request).pop("headers", None)

    def publish_decision(self) -> None:
        self._request.penstock = self.state.get(DECISION, NO_DECISION)

    def admit(self) -> None:
        """Once the file's rules have decided. Under ASGI, Django has the whole body by then."""
        self.publish_decision()
        if self.flags & ANSWER_AUTO and not self._is_asgi and not self.body:
            self._request._stream = ReportingInput(self._request._stream, self.transactions[0])

    def _streamed(
        self, parts: Iterator[bytes], status: int, headers: list[object]
    ) -> Iterator[bytes]:
        try:
            for part in parts:
                yield self.passed(part)
            rest = self.passed(b"", is_last=True)
        finally:
            self.settle(status, headers)
        if rest:
            yield rest

    async def _streamed_async(
        self, parts: AsyncIterator[bytes], status: int, headers: list[object]
    ) -> AsyncIterator[bytes]:
        try:
            async for part in parts:
                yield self.passed(part)
            rest = self.passed(b"", is_last=True)
        finally:
            self.settle(status, headers)
        if rest:
            yield rest

    def finish(self, response: HttpResponse) -> HttpResponse:
        """Adds our headers, and settles the request once the response has all of its body."""
        if not (self.transactions or self.is_refused):
            return response
        status = response.status_code
        self.report(status)
        for name, value in self.headers_for(list(response.headers)):
            is_joined = name in LIST_FIELDS and name in response
            response[name] = f"{response[name]}, {value}" if is_joined else value
        if self.body and self.body.is_edited:
            del response["Content-Length"]
        headers, is_measured = list(response.items()), self.flags & ANSWER_MEASURED
        if not response.streaming:
            if is_measured and self.transactions:
                response.content = self.passed(response.content, is_last=True)
            self.settle(status, headers)
            return response
        # A stream that is never begun is only closed. So is a file, which may go by sendfile().
        response._resource_closers.append(lambda: self.settle(status, headers))
        if is_measured or getattr(response, "file_to_stream", None) is None:
            wrap = self._streamed_async if getattr(response, "is_async", False) else self._streamed
            response.streaming_content = wrap(response.streaming_content, status, headers)
        return response
