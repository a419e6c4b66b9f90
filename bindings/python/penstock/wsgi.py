"""Middleware that enforces a rules file in a WSGI app, such as Flask's or Django's."""

import os
from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from typing import Any
from urllib.parse import quote

from ._native import Transaction
from ._pending import block
from ._rules import VARIABLES, Rules, Variables, encoded

__all__ = ["PenstockMiddleware"]

Environ = dict[str, Any]
Headers = list[tuple[str, str]]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, StartResponse], Iterable[bytes]]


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


class _Response:
    """Passes the app's response on, and reports its end when the server closes it."""

    __slots__ = ("body", "headers", "ours", "start_response", "status", "transaction", "variables")

    def __init__(
        self,
        transaction: Transaction,
        ours: Headers,
        start_response: StartResponse,
        variables: Variables,
    ) -> None:
        self.transaction, self.ours = transaction, ours
        self.start_response, self.variables = start_response, variables
        self.body: Iterable[bytes] = ()
        self.headers: Headers = []
        self.status = 500  # what the server sends if the app fails before it responds

    def start(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], object]:
        self.headers = [*headers, *self.ours]
        write = self.start_response(status, self.headers, exc_info)
        self.status = int(status[:3])
        return write

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.body)

    def close(self) -> None:
        try:
            if hasattr(self.body, "close"):
                self.body.close()
        finally:
            variables = encoded(self.variables) if self.variables else []
            self.transaction.finish(self.status, self.headers, variables)


class PenstockMiddleware:
    """`variables` gets the environ, and returns the values of the rules' var:NAME sources.

    The app can add to those in environ["penstock.variables"], such as for a final_cost.
    """

    def __init__(
        self,
        app: App,
        rules: Rules | str | os.PathLike[str],
        *,
        variables: Callable[[Environ], Variables] | None = None,
    ) -> None:
        self.app = app
        self.rules = rules if isinstance(rules, Rules) else Rules(rules)
        self.variables = variables

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if self.rules._serving_pid != os.getpid():
            self.rules._begin_serving(bool(environ.get("wsgi.multiprocess")))
        variables = environ.setdefault(VARIABLES, {})
        if self.variables:
            variables.update(self.variables(environ))
        transaction = self.rules._engine.start(
            environ["REQUEST_METHOD"],
            environ.get("HTTP_HOST") or environ.get("SERVER_NAME", ""),
            _target(environ),
            environ.get("REMOTE_ADDR") or "",
            environ,
            encoded(variables) if variables else [],
        )
        try:
            status, headers, body = block(transaction)
        except BaseException:
            transaction.finish(0, [], [])
            raise
        if status != 200:
            transaction.finish(status, [], [])
            headers.append(("Content-Length", str(len(body))))
            start_response(f"{status} {responses.get(status, 'Refused')}", headers)
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
        response = _Response(transaction, headers, start_response, variables)
        try:
            response.body = self.app(environ, response.start)
        except BaseException:
            response.status = 500
            response.close()
            raise
        return response
