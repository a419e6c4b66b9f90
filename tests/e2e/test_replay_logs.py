"""Replay on the logs of real programs, with rules, comparisons, suggestions and the page."""

import gzip
import html
import json
import os
import pty
import random
import re
import subprocess
import sys

from proxying import ProxyCase
from serving import accepts, eventually, fetch, free_port
from support import PENSTOCK, ROOT

SAMPLE = subprocess.run(
    [sys.executable, ROOT / "tools/sample_log.py"], check=True, capture_output=True
).stdout
RULES = """
unless: {path: /free}
rules:
  - {name: all, limit: [9/d, 12/366d sliding-log], overrides: {keys: 127.0.0.4, limit: unlimited}}
  - {name: login, limit: 2/d sliding-log ban 1d, match: {method: POST, path: /login}}
  - {name: search, limit: 3/d, key: "query:q", if_missing: deny, match: {path: /search}}
  - {name: bots, limit: 4/d, key: "header:User-Agent", match: {header: {User-Agent: 'b"ot*'}}}
  - {name: trial, limit: 1/d, shadow: true}
"""


class ReplayCase(ProxyCase):
    def report(self, *words, **options):
        return json.loads(self.penstock("replay", "--json", *words, **options).stdout)

    def rows(self, *words, **options):
        return [
            row.split("\t")
            for row in self.penstock("replay", "--decisions", *words, **options).stdout.splitlines()
        ]


class RealPrograms(ReplayCase):
    def drive(self, port, log):
        """Sends seeded traffic, and returns whether each request passed."""
        rng = random.Random(1)
        targets = [
            ("GET", "/"),
            ("GET", "/free"),
            ("POST", "/x/../L%6fgin"),
            ("GET", "/search?q=a+b"),
            ("GET", "/search?q=a%20b"),
            ("GET", "/search"),
        ]
        before = len(log.read_text().splitlines()) if log.exists() else 0
        passed = []
        for _ in range(80):
            method, path = rng.choice(targets)
            agent = {"User-Agent": rng.choice(['b"ot/1', "curl", "curl"])}
            passed.append(
                fetch(port, path, method, agent, source=f"127.0.0.{rng.randint(2, 6)}").status
                == 200
            )
            eventually(lambda: len(log.read_text().splitlines()) == before + len(passed), "the log")
        return passed

    def assert_predicts(self, name, edit, *flags):
        server = self.serve(RULES)
        port, _ = self.proxy(name, server, edit=edit)
        log = self.folder / "access.log"
        eventually(lambda: fetch(port, "/free").status == 200, "the proxy")
        fetch(port, "/free?last-probe")
        eventually(lambda: log.exists() and "last-probe" in log.read_text(), "the probes' lines")
        passed = self.drive(port, log)
        rows = self.rows("--rules", server.rules_path, *flags, log)
        self.assertEqual([row[3] == "allow" for row in rows[-80:]], passed)
        self.assertIn(sum(passed), range(20, 60))
        report = self.report("--rules", server.rules_path, *flags, log)
        self.assertEqual(report["skipped"], 0)
        self.assertEqual(
            report["rules"][4]["denied"],
            server.metric('decisions_total{rule="trial",verdict="deny",shadow="true"}'),
        )

    def test_nginx(self):
        self.assert_predicts("nginx", lambda text: text)

    def test_nginx_with_a_format(self):
        form = "$time_iso8601 $msec ${request_time}s $http_x_forwarded_for $remote_addr|$host|$request_method $request_uri|$http_user_agent"
        own = f"log_format own '{form}'; server {{ access_log access.log own;"
        self.assert_predicts(
            "nginx", lambda text: text.replace("\nserver {", "\n" + own), "--format", form
        )

    def test_caddy(self):
        self.assert_predicts(
            "caddy",
            lambda text: text.replace("\troute {", "log {\noutput file access.log\n}\nroute {"),
        )

    def test_traefik(self):
        own = "accessLog: {filePath: access.log, format: json, fields: {headers: {defaultMode: keep}}}\nping:"
        self.assert_predicts("traefik", lambda text: text.replace("\nping:", "\n" + own))

    def test_apache_with_a_virtual_host(self):
        port = free_port()
        self.folder.chmod(0o755)
        modules = "".join(
            f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so\n"
            for m in ("mpm_event", "authz_core")
        )
        form = r"%v:%p %h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\" %D"
        config = self.write(
            "httpd.conf",
            f'{modules}ServerName shop.test\nListen 127.0.0.1:{port}\nPidFile pid\nErrorLog error\nCustomLog access.log "{form}"\n',
        )
        self.start(
            self.program("apache2"), "-X", "-d", self.folder, "-f", config, start_new_session=True
        )
        eventually(lambda: accepts(port), "Apache")
        for _ in range(3):
            fetch(port, '/a"b', headers={"User-Agent": 'say "hi"'}, source="127.0.0.2")
        log = self.folder / "access.log"
        eventually(lambda: log.read_text().count("127.0.0.2") == 3, "the log")
        rules = self.write(
            "r.yaml",
            """rules: [{name: r, limit: 2/d, match: {host: shop.test, path: '/a"b', header: {User-Agent: 'say "hi"'}}}]""",
        )
        self.assertEqual(
            self.report("--rules", rules, log)["most_denied_clients"],
            [{"client": "127.0.0.2", "requests": 3, "denied": 1}],
        )


class Input(ReplayCase):
    def test_the_same_totals_however_the_log_is_kept(self):
        lines = SAMPLE.splitlines(keepends=True)
        shuffled = random.Random(1).sample(lines, len(lines))
        parts = [
            self.write(f"log.{i}", (gzip.compress if i else bytes)(b"".join(shuffled[i::3])))
            for i in range(3)
        ]
        forms = [
            parts,
            [self.write("crlf", b"\xef\xbb\xbf" + SAMPLE.replace(b"\n", b"\r\n\r\n").rstrip())],
            ["-"],
        ]
        expected = self.report("--limit", "10/min sliding-log", self.write("log", SAMPLE))
        for files in forms:
            got = self.report(
                "--limit", "10/min sliding-log", *files, input=gzip.compress(SAMPLE), text=False
            )
            for name in ("requests", "denied", "skipped", "clients", "clients_denied", "timeline"):
                self.assertEqual(got[name], expected[name])

    def test_a_cut_off_gzip_file_is_an_error(self):
        for size in (5000, -4):
            done = self.penstock(
                "replay",
                "--limit",
                "1/s",
                self.write("log.gz", gzip.compress(SAMPLE)[:size]),
                status=2,
            )
            self.assertIn("the gzip data is cut off", done.stderr)

    def test_a_client_in_x_forwarded_for(self):
        form = '$remote_addr [$time_local] "$request" "$http_x_forwarded_for" $status'
        rows = [
            ("10.0.0.1", "1.1.1.1, 192.0.2.1, 10.0.0.2"),
            ("192.0.2.2", "1.1.1.1"),
            ("10.0.0.1", "-"),
        ]
        log = "".join(
            f'{peer} [25/Dec/2026:10:00:00 +0000] "GET /\\" HTTP/1.1" "{hops}" 200\n'
            for peer, hops in rows
        )

        def clients(*flags):
            return [row[1] for row in self.rows("--limit", "1/h", *flags, "-", input=log)]

        self.assertEqual(clients("--format", form), ["192.0.2.1", "192.0.2.2", "10.0.0.1"])
        self.assertEqual(
            clients("--format", form, "--trust", "192.0.2.2"), ["10.0.0.1", "1.1.1.1", "10.0.0.1"]
        )
        self.assertIn(
            "single quotes",
            self.penstock("replay", "--limit", "1/h", "--format", " [] ", "-", status=2).stderr,
        )

    def test_warnings(self):
        log = self.write(
            "log", b"".join(SAMPLE.splitlines(keepends=True)[:20]) + b"own|\x1b[2J|format\n" * 5
        )
        text = self.penstock("replay", "--limit", "5/s", "--limit", "100/min", log).stdout
        self.assertIn(
            "Warning: 5 of 25 lines (20.0%) could not be read. If the log has a format of its own, give it with --format. The first was: own|\\x1b[2J|format\n",
            text,
        )
        self.assertEqual(re.findall("too coarse to judge (.*) well", text), ["5/s"])
        report = self.report("--rules", ROOT / "examples/rules.yaml", log)
        self.assertEqual(
            [rule["mode"] for rule in report["rules"]],
            ["enforced", "enforced", "not judged", "shadow", "not judged"],
        )
        self.assertIn(
            "Rule api was not judged for 100% of the requests: the log lacks the header X-Api-Key.",
            report["warnings"],
        )

    def test_held_requests(self):
        rules = self.write(
            "r.yaml", "max_held_per_key: 3\nrules: [{name: r, limit: 1/s, wait: 2500ms}]"
        )
        trace = "0 a\n" * 5 + "0.5 b\n0.6 a\n0.7 a\n9 a\n9 a\n"
        verdicts = [row[3] for row in self.rows("--rules", rules, "-", input=trace)]
        self.assertEqual(
            verdicts,
            ["allow", "allow", "allow", "deny", "deny", "allow", "allow", "deny", "allow", "allow"],
        )
        self.assertEqual(self.report("--rules", rules, "-", input=trace)["held"], 4)


class Findings(ReplayCase):
    def test_compare(self):
        rows = self.report(
            "--limit", "3/s", "--compare", "-", input="0.9 a\n" * 4 + "1.1 a\n" * 4 + "1.7 a\n"
        )["comparison"]
        self.assertEqual(
            [
                (row["algorithm"], row["denied"], row["most_in_a_period"], row["differences"])
                for row in rows
            ],
            [
                ("token-bucket", 5, 4, 1),
                ("fixed-window", 3, 6, 3),
                ("sliding-log", 6, 3, 0),
                ("sliding-counter", 5, 4, 1),
            ],
        )

    def test_each_suggestion_keeps_its_claim_and_a_smaller_burst_does_not(self):
        log = self.write("log", SAMPLE)
        report = self.report("--suggest", log)
        for row, spared in zip(report["suggestions"], (990, 999, 1000), strict=True):
            most = report["clients"] * (1000 - spared) // 1000
            rate, burst = row["limit"].split(" burst ")
            replayed = self.report("--limit", row["limit"], log)
            self.assertEqual(
                (replayed["denied"], replayed["clients_denied"]),
                (row["denied"], row["clients_denied"]),
            )
            self.assertLessEqual(replayed["clients_denied"], most)
            self.assertGreater(
                self.report("--limit", f"{rate} burst {int(burst) - 1}", log)["clients_denied"],
                most,
            )

    def on_a_terminal(self, env):
        ours, theirs = pty.openpty()
        process, _ = self.start(
            PENSTOCK,
            "replay",
            "--limit",
            "1/s",
            "-",
            stdin=subprocess.PIPE,
            stdout=theirs,
            stderr=theirs,
            env=env,
        )
        with process.stdin:
            for _ in range(2):
                process.stdin.write(b"0 a\n" * 200_000)
                self.assertRaises(subprocess.TimeoutExpired, process.wait, 0.4)
        self.assertEqual(process.wait(60), 0)
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            return terminal.read(65536).decode()

    def test_colour_and_progress_on_a_terminal(self):
        self.assertRegex(self.on_a_terminal({}), "(?s)\rreading .*\x1b\\[31m█")
        self.assertNotIn("\x1b", self.on_a_terminal({"NO_COLOR": "1"}))

    def test_the_page_in_a_browser(self):
        nasty = "</td><script>document.write(1)</script>" + "x" * 120
        log = self.write(
            "log",
            SAMPLE
            + f'{nasty} - - [25/Dec/2026:10:00:00 +0000] "GET /{nasty} HTTP/1.1" 200 1\n'.encode()
            * 5000,
        )
        page = self.folder / "page.html"
        self.penstock(
            "replay", "--limit", "60/min burst 20", "--compare", "--suggest", "--html", page, log
        )
        self.assertNotRegex(page.read_text(), "<script|src=|href=|url\\(")
        probe = """<iframe width=%d src=page.html onload="const page = this.contentDocument, all = (s) => [...page.querySelectorAll(s)];
            document.body.textContent = JSON.stringify({overflow: page.documentElement.scrollWidth > %d,
              bars: all('.timeline i.bad').filter((i) => i.offsetHeight > 0 && i.offsetWidth > 0).length, tables: all('table').map((t) => t.id),
              mark: all('div.limit')[0].textContent, client: all('td.client')[0].textContent, path: all('td.path')[0].textContent})"></iframe>"""
        for width in (1200, 360):
            dom = self.browse(
                self.write("probe.html", probe % (width, width)).as_uri(),
                "--allow-file-access-from-files",
            )
            seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
            self.assertEqual(
                [seen[k] for k in ("overflow", "client", "path", "mark")],
                [False, nasty, f"/{nasty}", "the limit: 60/min burst 20"],
            )
            self.assertEqual(
                seen["tables"],
                ["suggestions", "comparison", "most_denied_clients", "most_denied_paths"],
            )
            self.assertGreaterEqual(seen["bars"], 4)
        self.assertIn(
            "would overwrite",
            self.penstock("replay", "--suggest", "--html", log, log, status=2).stderr,
        )


class Shapes(ReplayCase):
    LINE = '{} - - [25/Dec/2026:19:30:00 +0000] "GET /a?k=1 HTTP/1.1" 200 1 "-" "{}"{}\n'

    def test_the_client_among_what_comes_in_front_and_behind(self):
        for front, agent, behind in (
            ("web-1  | 192.0.2.1", "curl", ""),
            ("Dec 25 19:30:00 10.0.0.9 nginx: 192.0.2.1", "curl", ""),
            ("<190>1 2026-12-25T19:30:00Z web1 nginx - - - 192.0.2.1", "curl", ""),
            ("2026-12-25T19:30:00Z stdout F 192.0.2.1", "curl", ""),
            ("192.0.2.1 example.com", "curl", ""),
            ("example.com:80 192.0.2.1, 10.0.0.5", "curl", ""),
            ("\0\0\x00192.0.2.1", "curl", ""),
            ("10.0.0.5", "curl", ' "junk,192.0.2.1"'),
            ("192.0.2.1", "curl", ' "198.51.100.1"'),
            ("192.0.2.1", "curl", ' "-"'),
        ):
            rows = self.rows("--limit", "1/h", "-", input=self.LINE.format(front, agent, behind))
            self.assertEqual(rows[0][1], "192.0.2.1", front)
        line = self.LINE.format("10.0.0.5", "192.0.2.1", "")
        self.assertEqual(self.rows("--limit", "1/h", "-", input=line)[0][1], "10.0.0.5")
        request = {"remote_ip": "10.0.0.5", "headers": {"X-Forwarded-For": ["192.0.2.1"]}}
        line = json.dumps({"ts": 1798227000500, "request": request})
        self.assertEqual(
            self.rows("--limit", "1/h", "-", input=line)[0][:2],
            ["1798227000.500000000", "192.0.2.1"],
        )

    def test_a_rule_gets_the_best_field_or_is_not_judged(self):
        rules = self.write(
            "rules.yaml",
            """rules:
              - {name: query, limit: 9/h, key: "query:k", if_missing: deny}
              - {name: post, limit: 9/h, match: {method: POST}}
              - {name: host, limit: 9/h, match: {host: api.example.com}}
              - {name: real, limit: 9/h, key: "header:X-Real-IP"}
              - {name: most, limit: 9/h, unless: {method: OPTIONS, header: {Origin: "*"}}}""",
        )
        form = "$msec $http_x_real_ip $host $server_name $uri $request_uri"
        line = "1 192.0.2.1 api.example.com _ /a /a?k=1\n"
        report = self.report("--rules", rules, "--format", form, "-", input=line)
        self.assertEqual([rule["requests"] for rule in report["rules"]], [1, 0, 1, 1, 1])
        self.assertEqual(report["denied"], 0)
        self.assertRegex(" ".join(report["warnings"]), "post .* the method.* unless of rule most")
        form = form.replace("request_uri", "args")
        report = self.report("--rules", rules, "--format", form, "-", input=line)
        self.assertIn("lacks the query", report["warnings"][0])

    def test_nothing_is_lost_without_a_word(self):
        line = self.LINE.format("10.0.0.5", "curl", "")
        self.assertIn(
            "One client", self.report("--limit", "9/h", "-", input=line * 1000)["warnings"][0]
        )
        joined = self.write("joined", gzip.compress(SAMPLE) + SAMPLE)
        log = self.write("site.html.log", line)
        for words, text, cause in (
            ([joined], "", "other data follows"),
            (["--html", log, log], "", "would overwrite"),
            (["--format", "$msec $remote_addr $uri", "-"], "1 a /\r2 b /\r", "carriage return"),
            (["-"], "1,alice\n", "SECONDS KEY"),
        ):
            done = self.penstock("replay", "--limit", "1/s", *words, input=text, status=2)
            self.assertIn(cause, done.stderr)
