"""Stores, and the one that each URL has in this process."""

import os
import sys
import threading
import weakref

from . import _native


class Store(_native.Store):
    """Where limiters keep their counts: "memory:", "file:PATH" or a Redis URL."""

    def __init__(self, url: str) -> None:
        self._is_in_memory, _ = _native.describe_url(url)


_by_url: weakref.WeakValueDictionary[tuple[str, str], Store] = weakref.WeakValueDictionary()
_lock = threading.Lock()
if _native.IS_BUILT:
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
    os.register_at_fork(before=_native.before_fork, after_in_parent=_native.after_fork_in_parent)


def store_for(url: str) -> Store:
    """Limiters that name one URL get one Store, so that they can form a group."""
    if not isinstance(url, str):
        raise TypeError(f"a store is a URL or a Store, not {type(url)}")
    _, is_relative = _native.describe_url(url)
    place = (url, os.getcwd() if is_relative else "")
    with _lock:
        store = _by_url.get(place)
        if store is None:
            store = _by_url[place] = Store(url)
        return store


def is_worker() -> bool:
    """Whether gunicorn or multiprocessing, which uvicorn uses, has started this process."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return True
    return os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn")
