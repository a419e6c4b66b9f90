"""A small client of the Redis protocol, which shows the replies' types."""

import re
import socket


class Error(str):
    pass


def encode(*words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def port_of(server, listener):
    return int(re.search(rf"started .* {listener}=\S+:(\d+)", server.log())[1])


class Client:
    def __init__(self, port, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=20)
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_hostname="localhost", suppress_ragged_eofs=False
            )
        self.stream = self.socket.makefile("rb")

    def close(self):
        self.stream.close()
        self.socket.close()

    def __call__(self, *words):
        return self.pipeline([words])[0]

    def pipeline(self, commands):
        self.socket.sendall(b"".join(encode(*words) for words in commands))
        return [self.read() for _ in commands]

    def read(self):
        line = self.stream.readline().decode()
        kind, rest = line[0], line[1:-2]
        if kind in "+-":
            return rest if kind == "+" else Error(rest)
        if kind == ":":
            return int(rest)
        if kind == "_" or rest == "-1":
            return None
        if kind == "*":
            return [self.read() for _ in range(int(rest))]
        if kind == "%":
            return {self.read(): self.read() for _ in range(int(rest))}
        return self.stream.read(int(rest) + 2)[:-2].decode("latin-1")
