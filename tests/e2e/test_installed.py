"""Programs outside the checkout, and the README's own code and commands."""

import os
import re
import unittest

from serving import ServerCase, free_port
from support import BUILD, ROOT, SANITIZED, Case

README = (ROOT / "README.md").read_text()
PROGRAM = f"""
#include <penstock.h>
#include <stdio.h>
#include <string.h>
static void serve(void) {{ puts("served"); }}
static void refuse(void) {{ puts("refused"); }}
int main(void) {{
const char *client = "alice";
{re.search(r"```c$(.*?)```", README, re.S | re.M)[1]}
return 0;
}}
"""


@unittest.skipIf(SANITIZED, "a sanitized library needs its runtime")
class Installed(Case):
    def setUp(self):
        super().setUp()
        self.prefix = self.folder / "prefix"
        self.command("cmake", "--install", BUILD, "--prefix", self.prefix)
        self.lib = next(self.prefix.rglob("libpenstock.so")).parent
        self.env = {
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "PKG_CONFIG_PATH": f"{self.lib}/pkgconfig",
            "LD_LIBRARY_PATH": str(self.lib),
        }
        self.source = self.write("app.c", PROGRAM)

    def compile_and_run(self, *compiler, package=("penstock",)):
        flags = self.command(
            "pkg-config", "--cflags", "--libs", *package, env=self.env
        ).stdout.split()
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        self.command(
            *compiler, *strict, self.source, "-o", self.folder / "app", *flags, env=self.env
        )
        return self.command(self.folder / "app", env=self.env).stdout

    def test_pkg_config_as_c99_as_cpp_and_static(self):
        self.assertEqual(self.compile_and_run("cc", "-std=c99"), "served\n")
        self.assertEqual(self.compile_and_run("c++", "-std=c++11", "-xc++"), "served\n")
        self.assertEqual(
            self.compile_and_run("cc", "-static", package=["--static", "penstock"]), "served\n"
        )

    def test_the_redis_library_without_a_redis(self):
        opening = f'penstock_options o; memset(&o, 0, sizeof o); o.store = penstock_redis_open("redis://127.0.0.1:{free_port()}", NULL, NULL); if (!o.store) return 1;'
        text = PROGRAM.replace("<penstock.h>", "<penstock-redis.h>").replace(
            "penstock_error error;", f"penstock_error error; {opening}"
        )
        self.source.write_text(text.replace('20", NULL', '20", &o'))
        for compiler in (["cc", "-std=c99"], ["c++", "-xc++"]):
            self.assertEqual(
                self.compile_and_run(*compiler, package=["penstock-redis"]), "served\n"
            )

    def with_cmake(self, finding, *flags):
        self.write(
            "CMakeLists.txt",
            f"cmake_minimum_required(VERSION 3.21)\nproject(app C)\n{finding}\nadd_executable(app app.c)\ntarget_link_libraries(app penstock::penstock)\n",
        )
        self.command("cmake", "-S", self.folder, "-B", self.folder / "out", *flags)
        self.command("cmake", "--build", self.folder / "out", "--target", "app")
        self.assertEqual(self.command(self.folder / "out/app").stdout, "served\n")

    def test_find_package(self):
        self.with_cmake("find_package(penstock 1.0 REQUIRED)", f"-DCMAKE_PREFIX_PATH={self.prefix}")

    @unittest.skipUnless((ROOT / ".git").exists(), "this is no git checkout")
    def test_fetch_content_needs_no_other_library(self):
        commit = self.command("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
        fetching = f"include(FetchContent)\nFetchContent_Declare(penstock GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})\nFetchContent_MakeAvailable(penstock)"
        self.with_cmake(fetching, "-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON")

    def test_the_libraries_export_just_their_headers_calls_and_the_core_needs_only_libc(self):
        for name in ("penstock", "penstock-redis"):
            header = re.sub(
                r"/\*.*?\*/|typedef void.*?;|static inline.*?}",
                "",
                (ROOT / f"include/{name}.h").read_text(),
                flags=re.S,
            )
            symbols = self.command("nm", "-Dj", "--defined-only", self.lib / f"lib{name}.so").stdout
            self.assertEqual(
                set(re.findall(r"(\w+)@@PENSTOCK_", symbols)),
                set(re.findall(r"(penstock_\w+)\(", header)),
            )
        needed = re.findall(
            r"NEEDED.*\[(.*)\]", self.command("readelf", "-d", self.lib / "libpenstock.so").stdout
        )
        self.assertEqual([name for name in needed if not name.startswith("ld-")], ["libc.so.6"])

    def test_the_manual_page_has_every_option(self):
        page = (self.prefix / "share/man/man1/penstock.1").read_text().replace("\\", "")
        for command in re.findall(r"^  (\w+)", self.penstock("--help").stdout, re.M):
            for option in re.findall(r"--\w+", self.penstock(command, "--help").stdout):
                self.assertIn(option, page)

    def test_completion(self):
        script = '. share/bash-completion/completions/penstock; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _penstock penstock; echo "${COMPREPLY[@]}"'
        for words, expected in (
            (["re"], "replay reset restore\n"),
            (["replay", "--s"], "--store --suggest\n"),
            (["serve", "--en"], "--envoy-config\n"),
        ):
            self.assertEqual(
                self.command(
                    "bash", "-c", script, "bash", "penstock", *words, cwd=self.prefix, env=self.env
                ).stdout,
                expected,
            )
        script = "_describe() { print -l ${(P)2} }; words=(penstock '') CURRENT=2; . share/zsh/site-functions/_penstock"
        self.assertIn(
            "pace:copy lines",
            self.command("zsh", "-fc", script, cwd=self.prefix, env=self.env).stdout,
        )


class Readme(ServerCase):
    def test_its_commands_work(self):
        """test_manual.py runs its transcript. These are the commands that it shows no output of."""
        port = self.serve(None, "--limit", "3/h").port
        env = {"PATH": f"{BUILD}:{os.environ['PATH']}", "XDG_STATE_HOME": str(self.folder)}
        self.write("access.log", self.command("python3", ROOT / "tools/sample_log.py").stdout)
        lines = re.findall(r"^(?:penstock|curl) .*", README, re.M)
        replay, wait = (
            line.replace("4290", str(port)).replace("/var/log/nginx/", "") for line in lines
        )
        self.command("sh", "-c", wait, env=env)
        self.assertIn(
            "Suggested limits", self.command("sh", "-c", replay, env=env, cwd=self.folder).stdout
        )
        self.assertIn("<table", (self.folder / "report.html").read_text())
