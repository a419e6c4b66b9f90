"""A relay on loopback that makes a Redis distant or slow."""

import contextlib
import queue
import socket
import threading
import time


class Relay:
    """Requests pass at once, through `alter_request`. Replies wait for `delay` seconds and for `is_open`, and then flow at
    `bytes_per_second` at most. Each is passed through `alter`. All these may be changed at any time."""

    def __init__(self, port, delay=0):
        self.redis_port, self.delay, self.bytes_per_second = port, delay, None
        self.alter = self.alter_request = bytes
        self.is_open = threading.Event()
        self.is_open.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets, self.threads = [], []

    def __enter__(self):
        self.spawn(self.accept)
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.threads[0].join()
        self.is_open.set()
        self.hang_up(*self.sockets)
        for thread in self.threads:
            thread.join()
        for end in (self.listener, *self.sockets):
            end.close()

    def slow_down(self, seconds_a_record):
        """Makes Redis seem to take that long for each record in a call of the script."""

        def slowly(request):
            time.sleep(request.count(b":1:{") * seconds_a_record * (b"EVALSHA" in request))
            return request

        self.alter_request = slowly

    def spawn(self, run, *ends):
        def guarded():
            with contextlib.suppress(OSError):
                run(*ends)

        self.threads.append(threading.Thread(target=guarded))
        self.threads[-1].start()

    def hang_up(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept(self):
        while True:
            self.sockets.append(near := self.listener.accept()[0])
            self.sockets.append(far := socket.create_connection(("127.0.0.1", self.redis_port)))
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = queue.SimpleQueue()
            self.spawn(self.pass_requests, near, far)
            self.spawn(self.read_replies, far, replies)
            self.spawn(self.write_replies, replies, near)

    def pass_requests(self, near, far):
        try:
            while data := near.recv(1 << 16):
                far.sendall(self.alter_request(data) or b"")
        finally:
            self.hang_up(far)

    def read_replies(self, far, replies):
        try:
            while data := far.recv(1 << 16):
                replies.put((time.monotonic() + self.delay, self.alter(data)))
        finally:
            replies.put(None)

    def write_replies(self, replies, near):
        for due, data in iter(replies.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            self.is_open.wait()
            rate = self.bytes_per_second
            step = 1024 if rate else len(data)
            began = time.monotonic()
            for start in range(0, len(data), step):
                near.sendall(data[start : start + step])
                if rate:
                    time.sleep(max(began + (start + step) / rate - time.monotonic(), 0))
        self.hang_up(near)
