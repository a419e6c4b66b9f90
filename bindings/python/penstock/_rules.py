"""A rules file, as the WSGI and the ASGI middleware share it."""

import logging
import os
import sys
import threading
import time
import weakref
from contextvars import ContextVar
from typing import Any

from . import _native

# Under this key, a WSGI environ or an ASGI scope lists the rules that are deciding its request.
APPLIED = "penstock.applied"

# What ASGI middleware has under that key, the variables' and the decision's, until the response
# ends. A WSGI app that is mounted in an ASGI app gets a new environ, but runs in the same context.
asgi_request: ContextVar[dict[str, Any]] = ContextVar("penstock.asgi_request")

# Middleware that sheds a request sets this variable, which tells those further out to undo it.
SHED = "penstock.shed"

# For the engine's notices, refusals, warnings and errors.
LOG_LEVELS = [logging.INFO, logging.INFO, logging.WARNING, logging.ERROR]

logger = logging.getLogger("penstock")


def _log(level: int, line: bytes) -> None:
    logger.log(LOG_LEVELS[level], "%s", line.decode(errors="backslashreplace"))


def _deliver_log() -> None:
    while True:
        time.sleep(0.2)
        _native.deliver_log(_log)


_logging_pid = 0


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


class Rules:
    """A rules file and its open store. `store` is a URL that replaces the file's own."""

    def __init__(self, path: str | os.PathLike[str], *, store: str | None = None) -> None:
        self._engine = _native.Rules(os.fsencode(os.path.abspath(path)), store, _log)
        self._identity = (os.path.realpath(path), store)
        self._opening_pid = os.getpid()
        self._serving_pid = 0
        _not_serving.add(self)
        if not _is_before_uwsgi_forks():
            self._engine.start_watching()

    def reload(self) -> None:
        """Reads the file again, in this process. If it is wrong, the old rules stay in force."""
        self._engine.reload()

    def metrics(self) -> str:
        """This process's counters and the store's, in Prometheus's text format."""
        return self._engine.metrics()

    def _begin_serving(self, is_one_of_several: bool) -> None:
        """The tick starts at a process's first request, so that a pre-fork parent has none."""
        if _is_before_uwsgi_forks():
            return
        _not_serving.discard(self)
        self._engine.start_timers()
        self._serving_pid = os.getpid()
        _start_logging()
        if is_one_of_several and self._engine.is_in_memory() and self._opening_pid == os.getpid():
            logger.warning(
                "the rules count in this worker's memory, so each worker allows the whole limit; "
                "leave the store out, or give one such as file:PATH, to share it"
            )


# A process that forks before its first request is a master, and leaves the watching to its workers.
# They must not wait for a request to begin, or that request would wait for the files.
_not_serving: weakref.WeakSet[Rules] = weakref.WeakSet()


def _stop_watching() -> None:
    for rules in list(_not_serving):
        rules._engine.stop_watching()


def _start_watching() -> None:
    for rules in list(_not_serving):
        rules._engine.start_watching()


os.register_at_fork(after_in_parent=_stop_watching, after_in_child=_start_watching)
