"""The two apps that overload_apps.py runs in gunicorn."""

import json
import os
import queue
from collections.abc import Callable, Iterable
from typing import Any

import psycopg2  # type: ignore[import-untyped, import-not-found, unused-ignore]

StartResponse = Callable[[str, list[tuple[str, str]]], object]

POOL: "queue.Queue[Any]" = queue.Queue()
for _ in range(int(os.environ.get("POOL_SIZE", "0"))):
    POOL.put(psycopg2.connect(""))


def answer(start_response: StartResponse, value: object) -> Iterable[bytes]:
    body = json.dumps(value).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


def computing(_: object, start_response: StartResponse) -> Iterable[bytes]:
    rows = [{"id": i, "name": f"item {i * 7919 % 10007}"} for i in range(10_000)]
    rows = sorted(json.loads(json.dumps(rows)), key=lambda row: str(row["name"]))
    return answer(start_response, rows[:3])


def querying(_: object, start_response: StartResponse) -> Iterable[bytes]:
    """The sleep stands for the database's own disks and processors."""
    connection = POOL.get()
    try:
        with connection, connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_class, pg_sleep(0.02 + random() * 0.04)")
            return answer(start_response, cursor.fetchone())
    finally:
        POOL.put(connection)
