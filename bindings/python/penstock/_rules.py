"""A rules file, as the middleware and the frameworks share it."""

import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from . import _native
from ._checks import Checks
from ._gunicorn import spare_the_other_workers
from ._store import is_worker
from ._variables import logger

# Under this key, a WSGI environ or an ASGI scope lists the rules that are deciding its request.
APPLIED = "penstock.applied"

# What ASGI middleware has under that key, the variables' and the decision's, until the response
# ends. A WSGI app that is mounted in an ASGI app gets a new environ, but runs in the same context.
asgi_request: ContextVar[dict[str, Any]] = ContextVar("penstock.asgi_request")

# Middleware that sheds a request sets this variable, which tells those further out to undo it.
SHED = "penstock.shed"

# Likewise for a limit beside a route that refuses a request, whatever the app then answers.
REFUSED = "penstock.refused"

# For the engine's notices, refusals, warnings and errors.
LOG_LEVELS = [logging.INFO, logging.INFO, logging.WARNING, logging.ERROR]


def _log(level: int, line: bytes) -> None:
    logger.log(LOG_LEVELS[level], "%s", line.decode(errors="backslashreplace"))


def _deliver_log() -> None:
    while True:
        time.sleep(0.2)
        _native.deliver_log(_log)


_logging_pid = 0
_opening = threading.Lock()


def _start_logging() -> None:
    """Each request passes on what the timers have logged. This thread does so between requests."""
    global _logging_pid
    if _logging_pid != os.getpid():
        _logging_pid = os.getpid()
        threading.Thread(target=_deliver_log, name="penstock-log", daemon=True).start()


def _is_before_uwsgi_forks() -> bool:
    """uWSGI forks without Python's hooks, so it would not wait for our threads."""
    worker_id = getattr(sys.modules.get("uwsgi"), "worker_id", None)
    return worker_id is not None and worker_id() == 0


def is_enabled_by_default() -> bool:
    text = os.environ.get("PENSTOCK_ENABLED", "")
    if text.lower() not in ("", "1", "true", "0", "false"):
        raise ValueError(f"the environment variable PENSTOCK_ENABLED is 1 or 0, not {text!r}")
    return text.lower() not in ("0", "false")


class Rules(Checks):
    """A rules file and its open store. `store` is a URL that replaces the file's own.

    An app that has only limits beside its routes gives its `name` in place of a file. While
    `enabled` is false, everything is allowed and nothing is counted. It defaults to the environment
    variable PENSTOCK_ENABLED, or else to true.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        store: str | None = None,
        name: str | None = None,
        enabled: bool | None = None,
    ) -> None:
        if (path is None) == (name is None):
            raise TypeError("give the path of a rules file, or else the name of an app")
        self.enabled = is_enabled_by_default() if enabled is None else enabled
        self._has_file, self._store = path is not None, store
        self._source = os.fsencode(str(name) if path is None else os.path.abspath(path))
        self._identity = (name if path is None else os.path.realpath(path), store)
        self._opened: _native.Rules | None = None
        self._opening_pid = os.getpid()
        self._named_routes: list[tuple[str, str, bool]] = []
        self._began_with_user = False  # whether the file, as it was first loaded, reads var:user
        self._can_queue: bool | None = None  # until a WSGI server has sent a request
        if self.enabled and _native.IS_BUILT:
            self._open()

    def _open(self) -> _native.Rules:
        try:
            engine = _native.Rules(self._source, not self._has_file, self._store, _log)
        except Exception:
            spare_the_other_workers()
            raise
        self._began_with_user = engine.reads_user()
        for name, fields, has_key in self._named_routes:
            engine.add_route("", "", name, fields, has_key)
        with _opening:  # If several threads have come here, all go on with the first one's.
            self._opening_pid = os.getpid()
            self._opened = engine = self._opened or engine
        _not_serving.add(self)
        if not _is_before_uwsgi_forks():
            engine.start_watching()
        return engine

    @property
    def _engine(self) -> _native.Rules:
        """Rules that began with limiting off are opened when they are first needed."""
        return self._opened or self._open()

    def _add_named_route(self, name: str, fields: str, has_key: bool) -> None:
        """It is known by its name before any request has met it."""
        if (name, fields, has_key) in self._named_routes:
            return
        if self._opened:
            self._opened.add_route("", "", name, fields, has_key)
        self._named_routes.append((name, fields, has_key))

    def reload(self) -> None:
        """Reads the file again, in this process. If it is wrong, the old rules stay in force."""
        self._engine.reload()

    def metrics(self) -> str:
        """This process's counters and the store's, in Prometheus's text format."""
        return self._engine.metrics()

    def clear(self) -> None:
        """For a test suite: forgets all counts and bans, in every process that shares the store."""
        if self.enabled or _native.IS_BUILT:
            self._engine.clear()

    def _serving_engine(self, is_one_of_several: Callable[[], bool] = is_worker) -> _native.Rules:
        """The tick starts at a process's first request, so that a pre-fork parent has none."""
        engine = self._engine
        if engine.is_serving() or _is_before_uwsgi_forks():
            return engine
        _not_serving.discard(self)
        self._can_queue = None
        engine.start_timers()
        _start_logging()
        if engine.is_in_memory() and self._opening_pid == os.getpid() and is_one_of_several():
            logger.warning(
                "the rules count in this worker's memory, so each worker allows the whole limit; "
                "leave the store out, or give one such as file:PATH, to share it"
            )
        return engine


# A process that forks before its first request is a master, and leaves the watching to its workers.
# They must not wait for a request to begin, or that request would wait for the files.
_not_serving: weakref.WeakSet[Rules] = weakref.WeakSet()


def _stop_watching() -> None:
    for rules in list(_not_serving):
        rules._engine.stop_watching()


def _start_watching() -> None:
    for rules in list(_not_serving):
        rules._engine.start_watching()


if _native.IS_BUILT:
    os.register_at_fork(after_in_parent=_stop_watching, after_in_child=_start_watching)
