"""Replay on each format that it knows, and on those that it has to be told."""

import gzip
import json
import shlex
import signal
import socket
from pathlib import Path

from serving import accepts, eventually, fetch, free_port
from test_replay_logs import ReplayCase

# Each has the same twelve requests, one a second from this time on.
LOGS = sorted((Path(__file__).parent / "logs").glob("*.log"))
START = 1767607200
NOT_REQUESTS = {"caddy-compose": 1, "haproxy": 1, "cloudfront": 2, "iis": 3}

COMMON = '{} - - [05/Jan/2026:10:00:00 +0000] "GET / HTTP/1.1" 200 1 "-" "Chrome/120.0.0.0"{}\n'
ALL_OF_IT = """trusted_proxies: 10.0.0.0/8
rules: [{name: r, limit: 1/d, key: "query:k", if_missing: skip, refund_on: [5xx],
    match: {method: POST, path: /login, host: shop.example}}]"""


class FormatCase(ReplayCase):
    def first(self, log, *flags):
        """The time, counted from START, and the client."""
        row = self.rows("--limit", "1/h", *flags, "-", input=log)[0]
        return round(float(row[0]) - START, 6), row[1]

    def assert_has_all_of_it(self, log, *flags):
        rules = self.write("all.yaml", ALL_OF_IT)
        report = self.report("--rules", rules, *flags, "-", input=log)
        self.assertEqual((report["denied"], report["skipped"], report["warnings"]), (1, 0, []), log)


class Samples(FormatCase):
    def test_each_gives_the_same_answers_however_it_is_saved(self):
        self.assertEqual(len(LOGS), 19)
        for path in LOGS:
            plain = path.read_bytes()
            for form in plain, gzip.compress(plain), plain.replace(b"\n", b"\r\n"):
                with self.subTest(path.name):
                    got = self.report("--limit", "3/min sliding-log", self.write("log", form))
                    self.assertEqual(
                        [got[name] for name in ("requests", "clients", "skipped", "ignored")],
                        [12, 3, 0, NOT_REQUESTS.get(path.stem, 0)],
                    )
                    self.assertEqual(
                        [tuple(row.values()) for row in got["most_denied_clients"]],
                        [("192.0.2.1", 6, 3), ("198.51.100.7", 4, 1)],
                    )
                    self.assertEqual(
                        (got["timeline"]["first"], got["timeline"]["last"]), (START, START + 11)
                    )
                    self.assertEqual((len(got["formats"]), got["warnings"]), (1, []))

    def test_each_gives_the_method_the_path_and_the_status(self):
        rules = "trusted_proxies: 10.0.0.0/8\nrules: [{name: r, limit: 2/d, count_on: [401], match: {method: POST, path: /login}}]"
        for path in LOGS:
            got = self.report("--rules", self.write("rules.yaml", rules), path)
            self.assertEqual((got["denied"], got["warnings"]), (4, []), path.name)

    def test_all_of_them_in_one_stream(self):
        got = self.report(
            "--limit", "1/d", "-", input=b"".join(map(Path.read_bytes, LOGS)), text=False
        )
        self.assertEqual((got["requests"], got["clients"], got["skipped"]), (12 * len(LOGS), 3, 0))

    def test_the_format_and_the_field_are_named(self):
        for name, said in {
            "alb": "AWS Application Load Balancer, with the client from client:port",
            "iis": "W3C, with the client from c-ip",
            "envoy-json": "JSON, with the client from x-forwarded-for",
            "forwarded-then-time": "common or combined, with the client from a list of proxies after the user agent",
        }.items():
            done = self.penstock("replay", "--limit", "1/s", LOGS[0].with_stem(name))
            self.assertIn(f"\nFormat    {said}\n", done.stdout)

    def test_a_line_that_is_cut_off_is_damaged(self):
        for path in LOGS:
            lines = path.read_text().splitlines()
            cut = lines[-1][: 15 if path.stem in ("iis", "cloudfront") else len(lines[-1]) // 4]
            got = self.report("--limit", "1/s", "-", input="\n".join([*lines, cut]))
            self.assertEqual((got["requests"], got["skipped"]), (12, 1), path.name)


class RealPrograms(FormatCase):
    def drive(self, port, log):
        eventually(lambda: accepts(port), "the program")
        for _ in range(2):
            fetch(port, "/login?k=1", "POST", {"Host": "shop.example"}, source="127.0.0.2")
        eventually(lambda: log.read_text().count("/login") == 2, "the log")

    def test_haproxy(self):
        http, tcp, log = free_port(), free_port(), self.write("log", "")
        for form, option in ("rfc3164", "httplog"), ("rfc5424", "httpslog"), ("raw", "httplog"):
            config = f"""
global
    log stdout format {form} local0
defaults
    log global
    timeout client 5s
    timeout server 5s
    timeout connect 5s
frontend web
    mode http
    option {option}
    bind 127.0.0.1:{http}
    bind [::1]:{http}
    http-request capture req.hdr(host) len 40
    http-request return status 401
listen other
    option tcplog
    bind 127.0.0.1:{tcp}
"""
            with log.open("w") as out:
                haproxy, _ = self.start(
                    self.program("haproxy"), "-f", self.write("cfg", config), stdout=out, stderr=out
                )
            eventually(lambda: accepts(tcp), "HAProxy")
            self.drive(http, log)
            with socket.create_connection(("::1", http)) as client:
                client.sendall(b"GET /six HTTP/1.0\r\n\r\n")
                client.recv(1000)
            haproxy.send_signal(signal.SIGUSR1)
            haproxy.wait(20)
            rules = 'rules: [{name: r, limit: 1/d, count_on: [401], match: {path: /login}}, {name: six, limit: 1/d, match: {ip: "::1", path: /six}}]'
            got = self.report("--rules", self.write("rules.yaml", rules), log)
            self.assertEqual(
                (got["denied"], got["rules"][1]["requests"], got["skipped"]),
                (1, 1, 0),
                log.read_text(),
            )
            self.assertGreater(got["ignored"], 1)

    def test_caddys_encoders(self):
        for encoder, time, duration in (
            ("console", "wall_milli", "string"),
            ("console", "unix_seconds_float", "seconds"),
            ("json", "iso8601", "nano"),
            ("json", "common_log", "string"),
            ("json", "unix_milli_float", "seconds"),
            ("json", "unix_nano", "nano"),
        ):
            port, log = free_port(), self.write("log", "")
            own = f"log {{\nformat {encoder} {{\ntime_format {time}\nduration_format {duration}\n}}\n}}"
            config = f"{{\nadmin off\n{own}\n}}\n:{port} {{\nbind 127.0.0.1\n{own}\nrespond 401\n}}"
            with log.open("w") as out:
                self.start(
                    self.program("caddy"),
                    "run",
                    "--config",
                    self.write("Caddyfile", config),
                    stderr=out,
                    env={"HOME": str(self.folder), "TZ": "UTC"},
                )
            self.drive(port, log)
            self.assert_has_all_of_it(log.read_text())
            timeline = self.report("--limit", "1/s", log)["timeline"]
            self.assertAlmostEqual(timeline["first"], log.stat().st_mtime, delta=60)

    def test_apaches_own_log_format(self):
        port = free_port()
        self.folder.chmod(0o755)
        form = r"%{%d.%m.%Y %T}t.%{msec_frac}t %{%z}t\t%D\t%a|%{Host}i|%m %U%q %>s \"%{User-Agent}i\" 100%%"
        modules = "".join(
            f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so\n"
            for m in ("mpm_event", "authz_core", "alias")
        )
        config = f'{modules}ServerName a\nListen 127.0.0.1:{port}\nPidFile pid\nErrorLog error\nRedirect 401 /login\nCustomLog log "{form}"\n'
        self.start(
            self.program("apache2"),
            "-X",
            "-d",
            self.folder,
            "-f",
            self.write("conf", config),
            start_new_session=True,
            env={"TZ": "Asia/Seoul"},
        )
        log = self.folder / "log"
        self.drive(port, log)
        self.assert_has_all_of_it(log.read_text(), "--format", form)
        timeline = self.report("--limit", "1/s", "--format", form, log)["timeline"]
        self.assertAlmostEqual(timeline["first"], log.stat().st_mtime, delta=60)


class Variations(FormatCase):
    def test_lines_with_more_in_them(self):
        when, request = "2026-01-05T10:00:00.000Z", '"POST /login?k=1 HTTP/2"'
        url = '"POST https://shop.example:443/login?k=1 HTTP/2.0"'
        for head, line in (
            (
                "",
                f'[{when}] {request} 401 - via_upstream - "-" 0 5 4 3 "-" "a b" "id" "shop.example" "10.1.1.1:80" inbound|80|| 127.0.0.6:1 10.1.1.1:80 192.0.2.1:5 - default',
            ),
            (
                "",
                f'envoy-1  | [{when}] {request} 401 UF,URX 0 5 4 - "192.0.2.1" "a b" "id" "shop.example" "-"',
            ),
            (
                "",
                f'h2 {when} app/a/1 192.0.2.1:5 - -1 -1 -1 401 - 9 9 {url} "a b" - - - "Root=1" "-" "-" -1 {when} "waf" "-" "-" "-" "-" "-" "-" TID_1',
            ),
            (
                "",
                f'{when} heroku[router]: at=error code=H12 desc="Request timeout" method=POST path="/login?k=1" host=shop.example request_id=1 fwd="192.0.2.1" dyno= connect= service= status=401 bytes= protocol=https',
            ),
            (
                "",
                '[05/Jan/2026:10:00:00 +0000] 401 - POST https shop.example "/login?k=1" [Client 192.0.2.1] [Length 5] [Gzip -] "a" "-"',
            ),
            (
                "",
                '[05/Jan/2026:10:00:00 +0000] - 502, 401 401 - POST https shop.example "/login?k=1" [Client 192.0.2.1] [Length 5] [Gzip -] [Sent-to a] "a" "-"',
            ),
            (
                "#Fields: date time c-ip cs-host cs-method cs-uri-stem cs-uri-query sc-status X-Forwarded-For\n",
                "2026-01-05 10:00:00 10.0.0.2 shop.example POST /login k=1 401 192.0.2.1,+10.0.0.3",
            ),
            (
                "#Fields: date time c-ip cs-method cs(Host) cs-uri-stem sc-status cs-uri-query x-host-header\n",
                "2026-01-05\t10:00:00\t192.0.2.1\tPOST\td1.example\t/login\t401\tk=1\tshop.example",
            ),
            (
                "",
                json.dumps(
                    {
                        "@timestamp": when,
                        "client": {"ip": "192.0.2.1"},
                        "url": {"path": "/login", "query": "k=1", "domain": "shop.example"},
                        "http.request.method": "POST",
                        "http": {"response": {"status_code": 401}},
                    }
                ).replace("/", "\\/"),
            ),
        ):
            log = head + f"{line}\n" * 2
            self.assertEqual(self.first(log), (0, "192.0.2.1"), line)
            self.assert_has_all_of_it(log)

    def test_a_time_is_that_of_the_requests_start(self):
        caddy = '{"ts": 1767607202.5, "request": {"remote_ip": "a"}, "duration": %s}'
        for log in (
            *(
                caddy % duration
                for duration in ("2.5", "25e-1", "2500000000", '"2.5s"', '"2s500ms"')
            ),
            '{"start_time": "2026-01-05T10:00:00Z", "duration": 2500, "client_ip": "a"}',
            '{"time": "2026-01-05T10:00:02.5Z", "duration_ms": "2500", "client_ip": "a"}',
            '{"time": 1767607200000000, "duration": 7, "client_ip": "a"}',
        ):
            self.assertEqual(self.first(log), (0, "a"), log)

    def test_lines_that_are_not_requests(self):
        when = "2026-01-05T10:00:00.000Z"
        others = [
            f'{when} shop 192.0.2.1:5 10.0.0.5:80 0.001 0.00002 0.00004 - - 82 305 "- - - " "-" - -',
            f'[{when}] "- - -" 0 - 5 5 4 - "-" "-" "-" "-" "10.0.0.5:80"',
            f'{{"start_time": "{when}", "method": null, "response_code": 0, "downstream_remote_address": "10.0.0.2:1"}}',
            '{"ts": 1, "logger": "http.log.error", "request": {"remote_ip": "192.0.2.1"}}',
            "192.0.2.1:5 [05/Jan/2026:10:00:00.000] web/1: SSL handshake failure",
            "[2026-01-05 10:00:00.000][1][info][main] [server.cc:1] starting",
            f"{when}\tinfo\tEnvoy proxy is ready",
            f"{when} heroku[web.1]: State changed from starting to up",
            f"{when} app[web.1]: hello",
            "web-1  | 2026/01/05 10:00:00 [notice] 1#1: start worker processes",
            "[Mon Jan 05 10:00:00.1 2026] [mpm_event:notice] [pid 1:tid 2] AH00489: ready",
        ]
        for other in others:
            got = self.report("--limit", "1/s", "-", input=COMMON.format("192.0.2.1", "") + other)
            self.assertEqual([got[k] for k in ("requests", "ignored", "skipped")], [1, 1, 0], other)

    def test_an_upstream_server_is_not_taken_for_the_client(self):
        log = COMMON.format("10.0.0.2", ' rt="0.1" ua="10.0.0.5:80" xff="192.0.2.1"')
        self.assertEqual(self.first(log), (0, "192.0.2.1"))

    def test_private_clients_beside_public_addresses(self):
        haproxy = '10.0.0.2:5 [05/Jan/2026:10:00:00.000] web app/a 0/0/0/0/0 200 5 - - ---- 1/1/0/0/0 0/0 {192.0.2.1} "GET / HTTP/1.1"'
        for log, field in {
            COMMON.format("10.0.0.2", " 0.1 192.0.2.1"): "11",
            haproxy: "13",
            '{"time": 1767607200, "ip": "10.0.0.2", "edge": {"real": "192.0.2.1"}}': "edge.real",
        }.items():
            self.assertIn(
                f"the field {field} holds public",
                self.report("--suggest", "-", input=log)["warnings"][0],
            )
        self.assertEqual(
            self.report("--suggest", "-", input=COMMON.format("10.0.0.2", ""))["warnings"], []
        )


class Misreadings(FormatCase):
    def test_many_long_header_names(self):
        line = {
            "time": START,
            "ip": "a",
            "uri": "/\u00e9" * 200,
            "http_" + "h" * 150: {f"k{i}": 1 for i in range(200)},
        }
        rules = self.write("rules.yaml", 'rules: [{name: r, limit: 1/d, match: {path: "/*"}}]')
        self.assertEqual(
            self.report("--rules", rules, "-", input=(json.dumps(line) + "\n") * 2)["denied"], 1
        )

    def test_a_prefix_is_no_host(self):
        rules = self.write("rules.yaml", "rules: [{name: r, limit: 1/d, key: host}]")
        for prefix in "2026-01-05T10:00:00.1Z", "[pod/web-1/nginx]":
            got = self.report("--rules", rules, "-", input=COMMON.format(f"{prefix} 192.0.2.1", ""))
            self.assertIn("lacks the host", got["warnings"][0])

    def test_pieces_that_belong_together(self):
        for line, form, answer in (
            (
                "2001:db8::5:4433 1767607200",
                "$remote_addr:$remote_port $msec",
                (0, "2001:db8::/64"),
            ),
            ("a 1767607200.250 x", "%h %{sec}t.%{msec_frac}t %u", (0.25, "a")),
            ("a 2026-01-05\t10:00:07", r"%h %{%F}t\t%{%T}t", (7, "a")),
        ):
            self.assertEqual(self.first(line, "--format", form), answer)

    def test_doubtful_readings_are_warned_of(self):
        for log, warning in {
            COMMON.format("shop.example - 192.0.2.1", ""): "the field 3 holds public",
            '{"ip": "192.0.2.1", "time": 58.33}': "before 1990",
        }.items():
            self.assertIn(warning, self.report("--suggest", "-", input=log)["warnings"][0])

    def test_a_secret_stays_out_of_hosts_and_warnings(self):
        line = (
            json.dumps({"time": START, "ip": "a", "url": "https://shop.example?key=s3cret"}) + "\n"
        )
        rules = self.write("rules.yaml", "rules: [{name: r, limit: 1/d, key: host}]")
        got = self.report("--rules", rules, "-", input=line * 2 + line[:-3])
        self.assertEqual((got["most_denied_keys"][0]["key"], got["skipped"]), ("shop.example", 1))
        self.assertNotIn("s3cret", json.dumps(got))


class Options(FormatCase):
    def test_fields(self):
        line = {
            "ip": "10.0.0.1",
            "a": {"who": "192.0.2.1", "at": 1767607202.5, "took": 2500},
            "m": "POST",
            "p": "/login?k=1",
            "h": "shop.example",
            "s": 401,
        }
        names = "client=a.who time=a.at duration=a.took:ms method=m path=p host=h status=s"
        flags = [f"--field={name}" for name in names.split()]
        self.assertEqual(self.first(json.dumps(line), *flags), (0, "192.0.2.1"))
        self.assert_has_all_of_it((json.dumps(line) + "\n") * 2, *flags)

    def test_json_whose_keys_change(self):
        lines = [
            {
                f"k{i}": {"ip": "x", "list": [1, {"a": None}]},
                "time": i,
                "ip": "a",
                "k" * 300: 'a\\"',
            }
            for i in range(6000)
        ]
        got = self.report("--limit", "1/d", "-", input="\n".join(map(json.dumps, lines)))
        self.assertEqual((got["requests"], got["clients"]), (6000, 1))

    def test_formats(self):
        form = r"$time_local\t$remote_addr\t$request_method $scheme://$host$request_uri\t$status"
        log = (
            "05/Jan/2026:10:00:00 +0000\t192.0.2.1\tPOST https://shop.example/login?k=1\t401\n" * 2
        )
        for given in form, form.replace("$request_uri", "$uri$is_args$args"):
            self.assert_has_all_of_it(log, "--format", given)
        apache = r"%h %l %u %t \"%r\" %>s %b \"%{Referer}i\" \"%{User-agent}i\" %{X-Forwarded-For}i"
        self.assertEqual(
            self.first(COMMON.format("10.0.0.2", " 192.0.2.1"), "--format", apache),
            (0, "192.0.2.1"),
        )

    def test_times_and_zones(self):
        form = "--format", "$time_local $remote_addr"
        for time, flags, seconds in (
            ("2026-01-05 10:00:00", [], 0),
            ("2026-01-05 11:00:00", ["--tz=Europe/Berlin"], 0),
            ("2026-07-05 12:00:00", ["--tz=Europe/Berlin"], 181 * 86400),
            ("2026-10-25 02:30:00", ["--tz=Europe/Berlin"], 293 * 86400 - 9.5 * 3600),
            ("2026-10-25 03:00:00", ["--tz=Europe/Berlin"], 293 * 86400 - 8 * 3600),
            ("2026-01-05T10:00:00Z", ["--tz=Europe/Berlin"], 0),
            ("Jan 5 2026 10:00:00.25", ["--time-format=%b %d %Y %T.%f"], 0.25),
            ("5.1.26 19:00", ["--time-format=%d.%m.%y %R", "--tz=Asia/Seoul"], 0),
            ("5.1.26 05:00 -0500", ["--time-format=%d.%m.%y %R %z", "--tz=Asia/Seoul"], 0),
        ):
            self.assertEqual(self.first(f"{time} a", *form, *flags), (seconds, "a"), time)

    def test_the_nearest_way_reads_the_log(self):
        for log in (
            "web1|2026-01-05 10:00:00|GET|/a|192.0.2.1|200|it's $(here)",
            'x\t192.0.2.1\t"GET /a HTTP/1.1"\t[05/Jan/2026:10:00:00 +0000]',
            '{"msg": "up"}\n{"when": 1767607200, "peer": {"addr": "192.0.2.1"}}',
        ):
            said = self.penstock("replay", "--suggest", "-", input=log, status=2).stderr
            self.assertRegex(said, "The first was: .*192.0.2.1")
            flags = shlex.split(said.split("the nearest way to read it is ")[1])
            self.assertEqual(self.first(log, *flags), (0, "192.0.2.1"))

    def test_mistakes(self):
        for flag, cause in {
            "--field=who=a": "it can name the client",
            "--field=duration=took": "needs the duration's unit",
            "--format=%h %{%F}t %u %{%T}t": "next to each other",
            "--tz=Mars/Base": "is no zone",
            "--time-format=yyyy": "pattern of strptime",
            "--format=%h %r": "it needs %h or %a, and %t",
        }.items():
            self.assertIn(cause, self.penstock("replay", "--suggest", flag, "-", status=2).stderr)


class ByRule(FormatCase):
    RULES = """rules:
      - {name: api, limit: 2/h, key: "query:key", if_missing: skip, overrides: {keys: s3cret-big, limit: 99/h}}
      - {name: paths, limit: 8/h, key: path, shadow: true}
      - {name: unused, limit: 1/h, match: {path: /never}}"""

    def setUp(self):
        super().setUp()
        keys = ["s3cret-a"] * 5 + ["s3cret-b"] * 3 + ["s3cret-big"] * 40
        log = "".join(
            COMMON.format(f"192.0.2.{i}", "").replace("GET /", f"GET /a?key={key}")
            for i, key in enumerate(keys)
        )
        self.words = (
            "--rules",
            self.write("rules.yaml", self.RULES),
            "--suggest",
            self.write("log", log),
        )

    def test_the_most_refused_keys(self):
        rows = self.report(*self.words)["most_denied_keys"]
        self.assertEqual(
            [(r["rule"], r["mode"], r["requests"], r["denied"], r["first_client"]) for r in rows],
            [
                ("api", "enforced", 5, 3, "192.0.2.0"),
                ("api", "enforced", 3, 1, "192.0.2.5"),
                ("paths", "shadow", 48, 40, "192.0.2.0"),
            ],
        )
        self.assertRegex(
            " ".join(r["key"] for r in rows), r"^fingerprint (\w{8}) fingerprint (?!\1)\w{8} /a$"
        )

    def test_each_rule_is_sized_by_its_own_key(self):
        rows = self.report(*self.words)["rule_suggestions"]
        self.assertEqual(
            {r["rule"]: r["limit"] for r in rows},
            {"api": "5/min burst 5", "paths": "50/min burst 48"},
        )

    def test_no_output_has_a_secret(self):
        page = self.folder / "page.html"
        for flag in "--json", f"--html={page}":
            self.assertNotIn("s3cret", self.penstock("replay", flag, *self.words).stdout)
        self.assertIn("fingerprint", page.read_text())
        self.assertNotIn("s3cret", page.read_text())
