"""Envoy's rate limit service, against peers that misuse HTTP/2."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

from google.protobuf import json_format

from fleet import PATIENT
from serving import frozen
from test_envoy import METHOD, OK, EnvoyCase, Request, request


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0)
MESSAGE = json_format.ParseDict(request("k=raw"), Request()).SerializeToString()
BODY = struct.pack(">BI", 0, len(MESSAGE)) + MESSAGE


def opening(stream):
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": "a",
        ":path": f"/{METHOD}",
        "content-type": "application/grpc",
    }
    return frame(
        1,
        4,
        stream,
        b"".join(
            b"\0%c%s%c%s" % (len(n), n.encode(), len(v), v.encode()) for n, v in fields.items()
        ),
    )


def frames_until(connection, is_last):
    """Returns each frame's kind, stream and payload, up to the last or the end of the connection."""
    frames, stream = [], connection.makefile("rb")
    while not (frames and is_last(*frames[-1])) and (head := stream.read(9)):
        frames.append((head[3], int.from_bytes(head[5:]), stream.read(int.from_bytes(head[:3]))))
    return frames


class HostilePeers(EnvoyCase):
    def connect(self):
        return self.enterContext(self.server.raw(self.server.grpc))

    def tearDown(self):
        self.assertEqual(self.call("k=well"), [(OK, 2, 1)])

    def test_garbled_and_cut_off_frames(self):
        self.begin()
        for garbage in (
            b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n",
            PREFACE + frame(1, 4, 1, b"\xff" * 9),
            PREFACE + b"\xff" * 99,
        ):
            connection = self.connect()
            connection.sendall(garbage)
            frames_until(connection, lambda *_: False)
        self.connect().sendall(PREFACE + opening(1) + frame(0, 1, 1, BODY)[:-3])
        connection = self.connect()
        connection.sendall(
            PREFACE + opening(1) + frame(0, 1, 1, BODY[:-1]) + opening(3) + frame(0, 1, 3, BODY)
        )
        frames = frames_until(connection, lambda kind, stream, _: (kind, stream) == (0, 3))
        self.assertEqual([kind for kind, stream, _ in frames if stream == 1], [1])

    def test_too_many_streams(self):
        self.begin()
        connection = self.connect()
        connection.sendall(PREFACE + b"".join(opening(i) for i in range(1, 2051, 2)))
        refused = frames_until(connection, lambda kind, *_: kind == 3)[-1]
        self.assertEqual(refused, (3, 2049, struct.pack(">I", 7)))

    def test_streams_that_are_reset_while_redis_is_asked(self):
        redis = self.redis()
        self.begin("--store", f"{redis.url}?{PATIENT}")
        with frozen(redis.process):
            connection = self.connect()
            calls = [
                opening(i) + frame(0, 1, i, BODY) + frame(3, 0, i, struct.pack(">I", 8))
                for i in range(1, 1601, 2)
            ]
            connection.sendall(
                PREFACE
                + b"".join(calls)
                + opening(1601)
                + frame(0, 1, 1601, BODY)
                + frame(6, 0, 0, bytes(8))
            )
            self.assertEqual(frames_until(connection, lambda kind, *_: kind == 6)[-1][0], 6)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()

    def test_cancelled_calls_do_not_cost_the_connection(self):
        self.begin()
        connection, cancel = self.connect(), struct.pack(">I", 8)
        calls = [
            opening(i) + frame(0, 1, i, BODY) + frame(3, 0, i, cancel) for i in range(1, 40_001, 2)
        ]
        with ThreadPoolExecutor(1) as pool:
            last = opening(40_001) + frame(0, 1, 40_001, BODY)
            pool.submit(connection.sendall, PREFACE + b"".join(calls) + last)
            frames = frames_until(connection, lambda kind, stream, _: (kind, stream) == (0, 40_001))
        self.assertNotIn(7, {kind for kind, *_ in frames})
        self.assertEqual(frames[-1][:2], (0, 40_001))

    def test_a_flood_of_resets_ends_the_connection(self):
        self.begin()
        connection = self.connect()
        resets = frame(3, 0, 3, struct.pack(">I", 8)) * 500_000
        connection.sendall(PREFACE + opening(1) + opening(3) + resets)
        self.assertEqual(frames_until(connection, lambda *_: False)[-1][0], 7)

    def test_a_peer_that_never_reads_is_dropped(self):
        self.begin(rules="request_timeout: 500ms\nrules: []")
        connection = self.connect()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sendall(PREFACE)
        with self.assertRaises(ConnectionError):
            for start in range(1, 8_000_000, 1000):
                connection.sendall(
                    b"".join(
                        opening(i) + frame(0, 1, i, BODY) for i in range(start, start + 1000, 2)
                    )
                )
