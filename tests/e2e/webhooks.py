"""A webhook's receiver on loopback, and events that are written into Redis as docs/formats.md says."""

import http.server
import json
import struct
import threading
import time

SECRET = "whsec_c2l4dGVlbiBieXRlcyBhbmQgc2l4dGVlbiBtb3JlISE="
DAY = 86400


class Receiver(http.server.ThreadingHTTPServer):
    """`answer` gives the status for an event, and may take its time."""

    def __init__(self, case, answer=lambda event: 204):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.posts, self.accepted = answer, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        case.addCleanup(self.server_close)
        case.addCleanup(self.shutdown)

    def handle_error(self, request, client_address):
        """A server that is killed breaks its connections."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.posts.append({"path": self.path, "headers": dict(self.headers), "body": body})
        status = self.server.answer(json.loads(body))
        if status < 300:
            self.server.accepted.append(json.loads(body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *words):
        pass


def checksum(data):
    """The low half of SipHash-1-3 under a key of zeros."""
    v = list(struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes"))

    def rotated(word, bits):
        return (word << bits | word >> 64 - bits) % 2**64

    def mix():
        for a, b, bits, turn in ((0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)):
            v[a] = (v[a] + v[b]) % 2**64
            v[b] = rotated(v[b], bits) ^ v[a]
            v[a] = rotated(v[a], turn)

    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        mix()
        v[0] ^= word
    v[2] ^= 0xFF
    for _ in range(3):
        mix()
    return (v[0] ^ v[1] ^ v[2] ^ v[3]) % 2**32


def packed(field):
    if isinstance(field, str):
        return packed(len(field.encode())) + field.encode()
    return bytes([field]) if field < 128 else bytes([field % 128 + 128]) + packed(field // 128)


def entry(kind, *fields):
    body = b"".join(map(packed, fields))
    return struct.pack("<HH", kind, len(body)) + body


def message(*entries):
    body = b"".join(entries)
    front = struct.pack("<II", len(body), checksum(body))
    return front + struct.pack("<I", checksum(front)) + body


def alert(number, client, age=0, has_webhook=True):
    now = int(time.time())
    head = (number, (now - age) * 1000, int(has_webhook), "budget", client)
    return entry(1, *head, 8000, 40_500_000, 50_000_000, "USD", now - 9 * DAY, now + DAY)


def first_failure(number, age):
    return entry(5, number, (int(time.time()) - age) * 1000, 4)


def key_of(topic):
    return f"penstock:1:{topic}:{{{0:016x}}}"


def write_alerts(redis, *entries):
    stamp, body = time.time_ns() // 1000, message(*entries)
    piece = struct.pack("<QII", stamp, len(body), 0) + body
    redis("RPUSH", key_of("alertlog"), f"{stamp} {len(piece)} {stamp} 0", piece)


def write_notice(redis, age):
    body = message(entry(1, time.time_ns() - age * 10**9))
    redis("RPUSH", key_of("webhook"), f"{time.time_ns() // 1000} 0 {len(body)}", body)
