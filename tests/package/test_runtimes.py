"""The modules that `make test` has built, on the oldest and the newest runtimes. CI runs this."""

import re
import shutil

from trial import NODES, PYTHONS, Trial, for_each

from support import BUILD, ROOT

OPENSSL_NAME = re.compile(r"\b(BIO|ERR|EVP|OPENSSL|SSL|X509)_")


class Runtimes(Trial):
    @for_each(oldest=[PYTHONS[0]], newest=[PYTHONS[-1]])
    def test_python(self, name):
        self.env["PYTHONPATH"] = str(BUILD / "python")
        self.check_calls([self.runtime(name, "python"), "-B", "-W", "error"], "calls.py")

    @for_each(oldest=[NODES[0]], newest=[NODES[-1]])
    def test_node(self, name):
        node = self.runtime(name, "node")
        shutil.copytree(BUILD / "node", self.folder / "node_modules")
        self.check_calls([node], "calls.mjs")
        self.env["TEST_IN_REDIS"] = f"{self.redis().url}?timeout=5s"
        self.env["NODE_PATH"] = str(BUILD / "node")
        self.command(node, "--expose-gc", ROOT / "tests/node/limiter.test.js", env=self.env)

    def test_the_libraries_compile_without_a_warning_against_openssl_4(self):
        headers = self.runtime("openssl-4", "openssl").parents[1] / "include"
        folders = [ROOT / "src" / name for name in ("base", "redis", "rules")]
        sources = [path for folder in folders for path in folder.rglob("*.c")]
        users = [path for path in sources if OPENSSL_NAME.search(path.read_text())]
        self.assertIn(ROOT / "src/redis/connection.c", users)
        flags = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        flags += ["-isystem", headers, "-Iinclude", "-Isrc", "-fsyntax-only"]
        self.command("cc", *flags, *users, cwd=ROOT)
