"""Follows a page of the manual as a reader would: in one shell, from top to bottom.

A fenced block whose first line is a comment with only a file's name is saved as that file. In a
`console` block, a line that starts with "$ " is a command, and the lines after it are its output.
"""

import os
import re
import shlex
import subprocess

from serving import ServerCase, accepts, eventually, free_port
from support import BUILD, PENSTOCK, ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"(?:#|//|/\*) ([\w-]+\.\w+)(?: \*/)?\n")
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)

# The port that shows that a program in the background is ready.
SERVERS = {"penstock": "4291", "nginx": "8080", "redis-server": "6379", "./server": "8080"}
SERVERS |= dict.fromkeys(["gunicorn", "node"], "8080")

# These commands change nothing, and what they read may lag, so they are repeated until they match.
OBSERVERS = re.compile(
    r"^(cat|grep|tail|penstock top|penstock usage|penstock events) |/healthz|/metrics"
)

# What differs from run to run: times, a bucket that refills each second, hashes and the machine.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:]+Z|(?<=^Date: ).*|(?<=^Server: ).*|(?<=^Retry-After: )\d+|(?<=;t=)\d+"
    r'|(?<="per-client";r=)\d+|\b\d+\.(?!0{9})\d{4,}|\b[0-9a-f]{16}\b|(?<=threads=)\d+',
    re.M,
)


# In an operator's tables the time left varies, and with it the columns' widths.
TIME_LEFT = re.compile(
    r"(?:(?<=for )|(?<= in )|(?<=last )|(?<=  ))\d+(d|h|min|s)\b( \d+(h|min|s))?"
)


def stable(output):
    if re.search("^RULE ", output, re.M):
        output = re.sub(" +", " ", TIME_LEFT.sub("*", output))
    return VARYING.sub("*", output)


class TranscriptCase(ServerCase):
    """The shell starts in a stand-in for the checkout. The manual's ports are replaced by free ones
    on loopback in all that goes in, and put back in all that comes out."""

    maxDiff = None

    def setUp(self):
        super().setUp()
        self.ports = {
            port: str(free_port()) for port in ("3000", "4290", "4291", "4293", "6379", "8080")
        }
        self.folder.chmod(0o755)
        for name in ("build/default", "proxies"):
            (self.folder / name).mkdir(parents=True)
        for name in ("examples", "tools"):
            (self.folder / name).symlink_to(ROOT / name)
        (self.folder / "build/nginx").symlink_to(BUILD / "nginx")
        nginx = (ROOT / "proxies/nginx.conf").read_text()
        nginx = nginx.replace("listen 8080", "listen 127.0.0.1:8080")
        self.write("proxies/nginx.conf", self.with_free_ports(nginx))
        listeners = self.with_free_ports("--listen 127.0.0.1:4290 --api 127.0.0.1:4291")
        self.write(
            "build/default/penstock",
            f'#!/bin/sh\n[ "$1" = serve ] && set -- "$@" {listeners}\nexec "{PENSTOCK}" "$@"\n',
        ).chmod(0o755)
        self.env = {
            "PATH": f"{self.folder}/build/default:{os.environ['PATH']}:/usr/sbin",
            "HOME": str(self.folder),
            "STATE_DIRECTORY": f"{self.folder}/.local/state/penstock",
            "LC_ALL": "C.UTF-8",
        }

    def with_free_ports(self, text):
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], text)

    def with_manuals_ports(self, text):
        for documented, free in self.ports.items():
            text = re.sub(rf"(?<=:){free}\b", documented, text)
        return text.replace(f"{self.folder}/.local", "/home/you/.local")

    def enter(self, command):
        """Types a command into the shell, and returns what it printed. `$?` is kept."""
        start, end = self.screen.stat().st_size, "\0"
        typed = f"{{ {self.with_free_ports(command)}\n}} < /dev/null\n"
        self.shell.stdin.write(f"{typed}status=$?; printf '\\0'; (exit $status)\n".encode())

        def printed():
            return self.screen.read_bytes()[start:].decode(errors="replace")

        eventually(lambda: end in printed(), command, seconds=120)
        lines = self.with_manuals_ports(printed().partition(end)[0]).splitlines()
        return "".join(f"{line.rstrip()}\n" for line in lines)

    def start_server(self, command):
        """A page that starts a server again expects its reader to stop the earlier one."""
        program = next(word for word in command.split() if word in SERVERS)
        self.enter(f"kill %?'{program} ' && wait %?'{program} '")
        self.enter(command)
        eventually(lambda: accepts(int(self.ports[SERVERS[program]])), command)

    def expect(self, command, output):
        def matches():
            return stable(self.enter(command)) == stable(output)

        if OBSERVERS.search(command):
            try:
                eventually(matches, command)
                return
            except AssertionError:
                pass  # The comparison below shows the difference.
        self.assertEqual(stable(self.enter(command)), stable(output), command)

    def follow(self, page):
        self.shell, self.screen = self.start("bash", stdin=subprocess.PIPE, bufsize=0, env=self.env)
        # At the end of its input, the shell stops the servers. Terminating it would cut that short.
        self.addCleanup(self.shell.communicate, timeout=30)
        self.enter("trap 'kill $(jobs -p); wait' EXIT")
        commands = 0
        for language, text in BLOCK.findall((ROOT / page).read_text()):
            if name := FILE_NAME.match(text):
                self.enter(f"printf %s {shlex.quote(text)} > {name[1]}")
            for command, output in COMMAND.findall(text) if language == "console" else []:
                commands += 1
                if command.endswith("&"):
                    self.start_server(command)
                else:
                    self.expect(command, output)
        self.assertGreater(commands, 0, f"{page} has no transcript")
