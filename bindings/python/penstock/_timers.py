"""Threads for what has to be done again and again, whatever the app is busy with."""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Owner = TypeVar("Owner")


class Timers:
    """One daemon thread, which starts when it is first needed. A child of fork() starts afresh."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._tasks: dict[weakref.ref[Any], tuple[float, Callable[[Any], float]]] = {}
        self._wakes_at = math.inf
        self._has_thread = False

    def add(self, owner: Owner, task: Callable[[Owner], float], seconds: float) -> None:
        """Calls task(owner) after that time, and again after the time that the task returns, until
        the owner is removed or collected."""
        due = time.monotonic() + seconds
        with self._changed:
            self._tasks[weakref.ref(owner)] = due, task
            if not self._has_thread:
                threading.Thread(target=self._run, name=self._name, daemon=True).start()
                self._has_thread = True
            elif due < self._wakes_at:
                self._wakes_at = due
                self._changed.notify()

    def remove(self, owner: object) -> None:
        with self._changed:
            self._tasks.pop(weakref.ref(owner), None)

    def _await_due(self) -> list[tuple[weakref.ref[Any], Callable[[Any], float]]]:
        with self._changed:
            self._wakes_at = min((due for due, _ in self._tasks.values()), default=math.inf)
            self._changed.wait(min(self._wakes_at - time.monotonic(), threading.TIMEOUT_MAX))
            # Tasks that are nearly due run too, so that many of them do not take a pass each.
            soon = time.monotonic() + 0.02
            return [(owner, task) for owner, (due, task) in self._tasks.items() if due <= soon]

    def _call(self, reference: weakref.ref[Any], task: Callable[[Any], float]) -> None:
        owner = reference()
        seconds = None if owner is None else task(owner)
        with self._changed:
            if seconds is None:
                self._tasks.pop(reference, None)
            elif reference in self._tasks:
                self._tasks[reference] = time.monotonic() + seconds, task

    def _run(self) -> None:
        while True:
            for reference, task in self._await_due():
                self._call(reference, task)


# A reload can take seconds, and must not delay a renewal.
renewals, reloads = Timers("penstock-renewals"), Timers("penstock-reloads")
