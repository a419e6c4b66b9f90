"""libpenstock-rules as a program outside the checkout finds it, and the layers that it rests on."""

import re
import shutil
import unittest

from serving import ServerCase, accepts, eventually, fetch, free_port
from support import BUILD, ROOT, SANITIZED, Case

RULES = """
x_ratelimit_headers: true
unless: {path: /free}
rules:
  - {name: site, limit: [4/h, 100/d]}
  - {name: login, match: {method: POST, path: /login}, limit: 1/h ban 1d}
  - {name: keyed, match: {path: /keyed}, key: 'query:k', if_missing: deny, limit: 5/h}
"""
REQUESTS = [("GET", "/free"), ("POST", "/login"), ("POST", "/LOGIN/"), ("GET", "/keyed")]
REQUESTS += [("GET", "/keyed?k=1"), ("GET", "/"), ("GET", "/"), ("GET", "/")]
HEADERS = ["RateLimit-Policy", "X-RateLimit-Remaining"]


def essence(response):
    """All of an answer but the seconds that are left, which may tick."""
    refusal = [response.headers["Content-Type"], response.headers["Cache-Control"], response.text]
    return (
        response.status,
        [response.headers[name] for name in HEADERS],
        re.sub(r";t=\d+", "", response.headers["RateLimit"] or ""),
        round(int(response.headers["Retry-After"] or 0), -2),
        refusal if response.status != 200 else None,
    )


@unittest.skipIf(SANITIZED, "a sanitized library needs its runtime")
class Installed(ServerCase):
    def setUp(self):
        super().setUp()
        self.prefix = self.folder / "prefix"
        self.command("cmake", "--install", BUILD, "--prefix", self.prefix)
        self.lib = next(self.prefix.rglob("libpenstock.so")).parent
        self.env = {"PATH": "/usr/bin:/bin", "PKG_CONFIG_PATH": f"{self.lib}/pkgconfig"}
        self.source = shutil.copy(ROOT / "examples/server.c", self.folder)

    def flags(self, *words):
        words = ["pkg-config", "--cflags", "--libs", *words, "penstock-rules"]
        return self.command(*words, env=self.env).stdout.split()

    def assert_answers_as_the_server(self, program, **options):
        server, port = self.serve(RULES, "--store", "memory:"), free_port()
        self.start(program, server.rules_path, port, **options)
        eventually(lambda: accepts(port), "the example")
        ours, theirs = (
            [essence(fetch(each, path, method)) for method, path in REQUESTS]
            for each in (port, server.port)
        )
        self.assertEqual(ours, theirs)
        self.assertEqual([answer[0] for answer in ours], [200, 200, 429, 403, 200, 200, 200, 429])

    def test_pkg_config(self):
        self.command("cc", "-Wall", "-Werror", self.source, *self.flags(), cwd=self.folder)
        self.assert_answers_as_the_server("./a.out", env={"LD_LIBRARY_PATH": str(self.lib)})

    def test_the_static_libraries_bring_no_name_that_could_clash(self):
        archive = self.lib / "libpenstock-rules.a"
        symbols = self.command("nm", "-gj", "--defined-only", archive).stdout.split()
        self.assertEqual(
            {name.partition("_")[0] for name in symbols if ".o" not in name}, {"penstock"}
        )
        for shared in self.lib.glob("*.so*"):
            shared.unlink()
        self.command("cc", self.source, *self.flags("--static"), cwd=self.folder)
        self.assert_answers_as_the_server("./a.out")

    def test_cmake(self):
        self.write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)\nproject(app C)\nfind_package(penstock REQUIRED)\n"
            "add_executable(app server.c)\ntarget_link_libraries(app penstock::rules)\n",
        )
        out = self.folder / "out"
        self.command("cmake", "-S", self.folder, "-B", out, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.command("cmake", "--build", out)
        self.assert_answers_as_the_server(out / "app", env={"LD_LIBRARY_PATH": str(self.lib)})

    def test_it_exports_just_its_header_which_is_c99_and_cpp(self):
        header = self.prefix / "include/penstock-rules.h"
        for compiler in (["cc", "-std=c99"], ["c++", "-std=c++11", "-xc++"]):
            strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
            self.command(*compiler, *strict, f"-I{header.parent}", header)
        calls = re.sub(r"/\*.*?\*/|typedef (void|bool).*?;", "", header.read_text(), flags=re.S)
        symbols = self.command("nm", "-Dj", self.lib / "libpenstock-rules.so").stdout
        self.assertEqual(
            set(re.findall(r"(\w+)@@", symbols)) - {"PENSTOCK_RULES_1", "1"},
            set(re.findall(r"(penstock_\w+)\(", calls)),
        )
        forbidden = r"^(_?exit|abort|signal|sigaction|setlocale|puts|stdout|stderr)@"
        self.assertEqual(re.findall(forbidden, symbols, re.M), [])


class Layers(Case):
    def check(self, root, status):
        return self.command("python3", ROOT / "tools/check-layers.py", root, status=status).stderr

    def test_an_include_against_the_layers_or_in_a_circle_is_found(self):
        files = {
            "src/core/a.h": "",
            "src/rules/a.c": '#include "core/a.h"',
            "src/server/a.h": '#include "server/http/a.h"',
            "src/server/http/a.h": '#include "../a.h"',
            "src/rules/config/loader.h": "",
            "src/cli/a.c": '#include "rules/config/loader.h"\nvoid a(void)\n{ b(); }',
            "src/cli/b.c": "void b(void)\n{ a(); }",
            "examples/a.c": '#include "../src/core/a.h"',
        }
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            self.write(name, content)
        found = self.check(self.folder, 1)
        self.assertIn("src/rules/a.c:1: rules may not use core", found)
        self.assertRegex(found, "circle: .*src/server/http")
        self.assertRegex(found, "circle: .*src/cli/b.c")
        self.assertIn("src/cli/a.c:1: of rules/config, others may include only config.h", found)
        self.assertIn("examples/a.c:1: examples may use only the public headers", found)
