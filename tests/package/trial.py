"""What the trials of the packages share. Each trial runs in a folder outside the checkout."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from fleet import FleetCase
from serving import free_port
from support import ROOT
from transcripts import BLOCK, TranscriptCase

PACKAGES = ROOT / "build/packages"
RUNTIMES = ROOT / "build/runtimes"
TARGETS = ROOT / "build/targets"
MODULES = ROOT / "build/npm/node_modules"

# The oldest and the newest that the packages name.
PYTHONS = ["python-3.10", "python-3.15"]
NODES = ["node-18.18", "node-26"]

RULES = """\
store: 'memory:'
customers: {file: customers.csv, by: bearer}
rules: [{name: quota, key: 'customer:id', if_missing: deny, limit: 1/h}]
"""


class Trial(TranscriptCase, FleetCase):
    def build(self, *words, **options):
        """Like `command`, but it may take as long as a compilation does."""
        words = [str(word) for word in words]
        done = subprocess.run(words, capture_output=True, text=True, timeout=1200, **options)
        self.assertEqual(done.returncode, 0, f"{done.stdout[-3000:]}{done.stderr[-3000:]}")

    def runtime(self, name, program):
        self.build(ROOT / "tools/packages/need-runtimes", name)
        return RUNTIMES / name / "bin" / program

    def on_glibc_2_28(self, cpu):
        """The words that run a program with the loader and the libraries of the sysroot."""
        libraries = (TARGETS / f"{cpu}-glibc/sysroot/lib64").resolve()
        emulator = ["qemu-aarch64"] if cpu == "aarch64" else []
        return [*emulator, libraries / "ld-2.28.so", "--library-path", libraries]

    def tls_redis(self):
        """Returns the URL of a Redis whose certificate is signed by ca.pem."""
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
        self.command(
            *new, *["-keyout", "ca.key", "-out", "ca.pem", "-subj", "/CN=ca"], cwd=self.folder
        )
        signed = "-keyout redis.key -out redis.pem -subj /CN=redis -CA ca.pem -CAkey ca.key"
        names = "subjectAltName=DNS:redis.test"
        self.command(*new, *signed.split(), "-addext", names, cwd=self.folder)
        port = free_port()
        flags = ["--tls-port", port, "--tls-auth-clients", "no"]
        flags += ["--tls-cert-file", self.folder / "redis.pem"]
        self.redis(*flags, "--tls-key-file", self.folder / "redis.key")
        return f"rediss://127.0.0.1:{port}?timeout=5s&tls_name=redis.test"

    def run_calls(self, words, program, *stores, **options):
        digest = hashlib.sha256(b"alice's key").hexdigest()
        self.write("customers.csv", f"key_sha256,id\n{digest},alice\n")
        words = [*words, shutil.copy(Path(__file__).with_name(program), self.folder)]
        rules = self.write("customers.yaml", RULES)
        return self.command(*words, rules, *stores, env=self.env, cwd=self.folder, **options)

    def check_calls(self, words, program):
        tls = f"{self.tls_redis()}&tls_ca={self.folder}/ca.pem"
        stores = ["memory:", f"file:{self.folder}/state", f"{self.redis().url}?timeout=5s", tls]
        self.assertEqual(self.run_calls(words, program, *stores).stdout, "200 429 403\n")

    def provide(self, name, *words):
        """Makes `name` run these words in the README's shell."""
        script = f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n'
        self.write(f"build/default/{name}", script).chmod(0o755)

    def expect(self, command, output):
        super().expect(command, output)
        if command.startswith("penstock ") and "PENSTOCK_STORE" in self.env:
            time.sleep(1.1)  # The app remembers Redis's refusals for a second.

    def check_first_example(self, language):
        """Follows the README to the end of its first transcript, as it is and then with Redis."""
        readme = (ROOT / f"bindings/{language}/README.md").read_text()
        end = next(block for block in BLOCK.finditer(readme) if block[1] == "console").end()
        page, redis = self.write("first-example.md", readme[:end]), self.redis()
        plain = self.env
        for store in ({}, {"PENSTOCK_STORE": f"{redis.url}?timeout=5s"}):
            self.env = plain | store | {"STATE_DIRECTORY": tempfile.mkdtemp(dir=self.folder)}
            self.follow(page)
            self.shell.communicate(timeout=30)
        self.env = plain
        self.assertTrue(redis.records())


def for_each(**cases):
    """Makes a test of a method for each named tuple of its arguments."""

    class Tests:
        def __init__(self, method):
            self.method = method

        def __set_name__(self, owner, name):
            delattr(owner, name)
            for case, words in cases.items():
                setattr(owner, f"{name}_{case}", lambda test, w=words: self.method(test, *w))

    return Tests
