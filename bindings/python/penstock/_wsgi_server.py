"""What the middleware needs to know of a WSGI server, beyond what WSGI itself says."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._native import Transaction, has_hung_up


def is_from_test_client(environ: dict[str, Any]) -> bool:
    """Flask's and Werkzeug's test client makes a request object before the app does. So may other
    middleware, but then the server has left its marks."""
    marks = ("SERVER_SOFTWARE", "wsgi.file_wrapper", "wsgi.multithread", "wsgi.multiprocess")
    return "werkzeug.request" in environ and not any(map(environ.get, marks))


def can_queue(environ: dict[str, Any]) -> bool:
    """Whether the worker goes on with other requests while one waits."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(environ.get("wsgi.multithread") or (monkey and monkey.is_module_patched("select")))


def socket_of(environ: dict[str, Any]) -> Any:
    return environ.get("gunicorn.socket") or environ.get("werkzeug.socket")


def has_client_left(environ: dict[str, Any]) -> bool:
    """False if the server does not let us see the connection."""
    if connection := socket_of(environ):
        return has_hung_up(connection.fileno())
    if "waitress.client_disconnected" in environ:
        return bool(environ["waitress.client_disconnected"]())
    return "uwsgi.version" in environ and has_hung_up(sys.modules["uwsgi"].connection_fd())


class ReportingInput:
    """A request's body, which reports the time that the app waits for it as an upload."""

    __slots__ = ("_stream", "_transaction")

    def __init__(self, stream: Any, transaction: Transaction) -> None:
        self._stream, self._transaction = stream, transaction

    def _reported(self, read: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            self._transaction.report_upload(True)
            try:
                return read(*arguments, **keywords)
            finally:
                self._transaction.report_upload(False)

        return call

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._stream, name)
        return self._reported(member) if name.startswith("read") and callable(member) else member

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")


def report_waits_for_client(environ: dict[str, Any], transaction: Transaction) -> None:
    """An app takes a WebSocket over without start_response, so its slot has to end here."""
    if environ.get("CONTENT_LENGTH") or "HTTP_TRANSFER_ENCODING" in environ:
        environ["wsgi.input"] = ReportingInput(environ["wsgi.input"], transaction)
    if (
        environ["REQUEST_METHOD"] == "GET"
        and environ.get("HTTP_UPGRADE", "").lower() == "websocket"
        and "HTTP_SEC_WEBSOCKET_KEY" in environ
    ):
        transaction.report_status(0)
