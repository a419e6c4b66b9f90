"""A Redis store that is opened before fork(), on each topology. The cases are in C."""

import os
import unittest

from fleet import FleetCase
from serving import free_port
from support import BUILD, SANITIZED

PROGRAM = BUILD / "tests/test_redis_fork"


@unittest.skipIf(SANITIZED, "a sanitizer's own locks do not survive a fork beside busy threads")
class Fork(FleetCase):
    def run_cases(self, url, options=""):
        env = os.environ | {"TEST_IN_REDIS": f"{url}?timeout=10s{options}"}
        self.assertIn("PASSED", self.command(PROGRAM, env=env).stderr)

    def test_one_redis(self):
        self.run_cases(self.redis().url)

    def test_tls(self):
        port, key, certificate = free_port(), self.folder / "key.pem", self.folder / "cert.pem"
        words = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=r"]
        words += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        self.command("openssl", "req", "-x509", *words)
        files = ["--tls-cert-file", certificate, "--tls-key-file", key]
        self.redis("--tls-port", port, "--tls-auth-clients", "no", *files)
        self.run_cases(f"rediss://127.0.0.1:{port}", f"&tls_ca={certificate}")

    def test_sentinel(self):
        text = f"sentinel monitor main 127.0.0.1 {self.redis().port} 1\n"
        sentinel = self.redis(program="redis-sentinel", config=self.write("sentinel.conf", text))
        self.run_cases(f"redis+sentinel://127.0.0.1:{sentinel.port}/main")

    def test_cluster(self):
        nodes, _ = self.cluster()
        self.run_cases(f"redis+cluster://127.0.0.1:{nodes[0].port}")
