"""An operator's view of a fleet under a flood. Prints what it measured."""

import os
import re
import sys
import time
from pathlib import Path

import test_on_call as on_call
from nginx_host import REAL_IP, site
from serving import accepts, eventually, fetch, free_port
from support import BUILD

APP = """
import sys
from wsgiref.simple_server import make_server
from penstock.wsgi import PenstockMiddleware

def app(environ, start_response):
    start_response("200 OK", [])
    return [b""]

make_server("127.0.0.1", int(sys.argv[2]), PenstockMiddleware(app, sys.argv[1])).serve_forever()
"""


def resident_kib(process):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def seconds_until(probe, what):
    start = time.monotonic()
    eventually(probe, what)
    return time.monotonic() - start


class Flood(on_call.OnCallCase):
    def test_a_million_refused_clients_hide_none_with_one_percent(self):
        server = self.node(f"file:{self.folder}/state")
        clients = on_call.crowd(1_010_000, "203.0.113.7", 100)
        on_call.flood(server.port, clients[:100_000])
        before_kib = resident_kib(server.process)
        on_call.flood(server.port, clients[100_000:])
        eventually(lambda: self.json("top")["rules"][0]["refused"] == len(clients), "all of them")
        (top,) = self.rows("top")
        size, grown_kib = (
            (self.folder / "state.activity").stat().st_size,
            resident_kib(server.process) - before_kib,
        )
        print(f"\n{top}; the record has {size} bytes, and the server grew by {grown_kib} KiB.")
        self.assertEqual(top["client"], "203.0.113.7")
        self.assertTrue(top["at_least"] <= 10_100 <= top["refused"])
        self.assertLess(size, 1 << 20)
        self.assertLess(grown_kib, 4096)

    def test_two_nginx_an_app_and_a_server(self):
        for store in (f"{self.redis().url}?timeout=5s", f"file:{self.folder}/state"):
            server, app = self.node(store), free_port()
            http = site(f"{REAL_IP} penstock {server.rules_path}; location /v1 {{ empty_gif; }}")
            first, second = self.nginx(http, workers=2), self.nginx(http, workers=2)
            environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
            self.start(
                sys.executable, self.write("app.py", APP), server.rules_path, app, env=environment
            )
            eventually(lambda app=app: accepts(app), "the app")
            ports = [first.port, second.port, app, server.port]
            on_call.flood(second.port, on_call.crowd(100_000, "10.9.9.9", 100_000), "X-Real-IP")
            on_call.flood(first.port, ["203.0.113.7"] * 1100, "X-Real-IP")
            named_s = seconds_until(lambda: "203.0.113.7" in self.run_command("top"), "the flooder")

            def statuses(ports=ports):
                return [fetch(port, "/v1/a", headers=on_call.ALICE).status for port in ports]

            self.assertEqual(statuses(), [200, 200, 200, 429])
            self.run_command("grant", "--key", "alice", "--plan", "pro", "--for", "4s")
            granted_s = seconds_until(
                lambda: statuses() == [200] * 4 or time.sleep(0.1), "the grant"
            )
            eventually(lambda: statuses() == [429] * 4 or time.sleep(0.5), "its end")
            print(f"\nOn {store[:5]} named after {named_s:.2f} s, granted after {granted_s:.2f} s.")
            self.assertLess(named_s, 3)
            self.assertLess(granted_s, 2)
