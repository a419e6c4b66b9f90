"""A rules file, as the WSGI and the ASGI middleware share it."""

import logging
import os
from collections.abc import Mapping

from . import _native
from ._timers import reloads, renewals

Variables = Mapping[str, object]

# Under this key, a WSGI environ or an ASGI scope has the values of the rules' var:NAME sources.
VARIABLES = "penstock.variables"

# For the engine's notices, refusals, warnings and errors.
LOG_LEVELS = [logging.INFO, logging.INFO, logging.WARNING, logging.ERROR]

logger = logging.getLogger("penstock")


def _log(level: int, line: bytes) -> None:
    logger.log(LOG_LEVELS[level], "%s", line.decode(errors="backslashreplace"))


def encoded(variables: Variables) -> list[tuple[bytes, bytes]]:
    return [
        (
            name.encode(),
            value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace"),
        )
        for name, value in variables.items()
        if value is not None
    ]


class Rules:
    """A rules file and its open store. `store` is a URL that replaces the file's own."""

    def __init__(self, path: str | os.PathLike[str], *, store: str | None = None) -> None:
        self._engine = _native.Rules(os.fsencode(os.path.abspath(path)), store, _log)
        self._opening_pid = os.getpid()
        self._serving_pid = 0

    def reload(self) -> None:
        """Reads the file again, in this process. If it is wrong, the old rules stay in force."""
        self._engine.reload()

    def metrics(self) -> str:
        """This process's counters and the store's, in Prometheus's text format."""
        return self._engine.metrics()

    def _tick(self) -> float:
        return self._engine.tick() / 1000

    def _watch(self) -> float:
        self._engine.reload_if_changed()
        return 0.2

    def _begin_serving(self, is_one_of_several: bool) -> None:
        """The threads start at a process's first request, so that a pre-fork parent has none."""
        self._serving_pid = os.getpid()
        renewals.add(self, Rules._tick, 0)
        reloads.add(self, Rules._watch, 0)
        if is_one_of_several and self._engine.is_in_memory() and self._opening_pid == os.getpid():
            logger.warning(
                "the rules count in this worker's memory, so each worker allows the whole limit; "
                'put "store: file:PATH" in the rules to share it'
            )
