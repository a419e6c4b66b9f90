"""A backend whose requests a test can count, keep waiting and let go."""

import contextlib
import http.server
import threading
import time

from serving import eventually


class Handler(http.server.BaseHTTPRequestHandler):
    """/wait… answers when it is let go, and /stream sends its header first. /work needs a worker."""

    def do_GET(self):
        backend = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        backend.seen.append(self.path)
        if self.path.startswith("/wait"):
            backend.go.acquire(timeout=60)
        if self.path == "/work":
            with backend.workers:
                time.sleep(0.05)
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            if self.path == "/stream":
                self.wfile.write(b"first")
                backend.go.acquire(timeout=60)

    do_POST = do_GET

    def log_message(self, *words):
        pass


class Backend(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, case, workers=4):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen, self.go, self.workers = [], threading.Semaphore(0), threading.Semaphore(workers)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        case.addCleanup(self.server_close)
        case.addCleanup(self.shutdown)

    def await_seen(self, count):
        eventually(lambda: len(self.seen) >= count, f"{count} requests")
