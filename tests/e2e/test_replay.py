import json
import random

from support import Case, cases


def line(client="192.0.2.1", time="25/Dec/2026:10:00:00 +0000", request="GET / HTTP/1.1"):
    return f'{client} - - [{time}] "{request}" 200 5 "-" "curl"\n'


class Replay(Case):
    def summary(self, log, limit="1/min"):
        return json.loads(
            self.penstock("replay", "--limit", limit, "--json", self.write("log", log)).stdout
        )

    def decisions(self, log, limit="1/min"):
        done = self.penstock("replay", "--limit", limit, "--decisions", self.write("log", log))
        return [row.split("\t") for row in done.stdout.splitlines()]

    def test_every_case_is_reproduced(self):
        self.assertEqual(len(list(cases())), 21)
        for path, flags, expected in cases():
            with self.subTest(path.name):
                done = self.penstock("replay", *flags, "--decisions", path)
                self.assertEqual(done.stdout.splitlines(), expected)

    def test_summaries_name_the_clients_refused_most(self):
        log = line("a") * 2 + line("b") * 5 + line("c")
        self.assertEqual(
            self.summary(log)["most_denied_clients"],
            [
                {"client": "b", "requests": 5, "denied": 4},
                {"client": "a", "requests": 2, "denied": 1},
            ],
        )
        text = self.penstock("replay", "--limit", "1/min", "-", input=log).stdout
        self.assertIn("8: 3 allowed, 5 refused", text)
        self.assertRegex(text, r"4 +5  b\n +1 +2  a\n")

    def test_never_counts_as_denied(self):
        summary = self.summary("0 a 5\n0 b\n")
        self.assertEqual([summary[k] for k in ("allowed", "denied", "clients_denied")], [1, 1, 1])

    def test_addresses_count_as_the_server_counts_them(self):
        clients = ["2001:db8:0:1::1", "2001:DB8:0:1::2", "::ffff:192.0.2.1", "192.0.2.1", "Host"]
        rows = self.decisions("".join(line(client) for client in clients))
        self.assertEqual(
            [row[1] for row in rows], ["2001:db8:0:1::/64"] * 2 + ["192.0.2.1"] * 2 + ["Host"]
        )
        self.assertEqual([row[3] for row in rows], ["allow", "deny", "allow", "deny", "allow"])

    def test_times_are_read_exactly_in_any_zone(self):
        times = [
            "01/Jan/1970:00:00:00 +0000",
            "29/Feb/2000:23:59:59 -0430",
            "01/mar/2100:00:00:00 +1400",
        ]
        rows = self.decisions("".join(line(time=time) for time in times))
        self.assertEqual(
            [row[0] for row in rows], ["0.000000000", "951884999.000000000", "4107492000.000000000"]
        )
        self.assertEqual(self.decisions("9223372036.854775807 k\n")[0][0], "9223372036.854775807")

    def test_requests_are_put_in_time_order_and_ties_keep_theirs(self):
        rng = random.Random(1)
        trace = [(rng.randrange(300), f"k{i}") for i in range(3001)]
        rows = self.decisions("".join(f"{time} {key}\n" for time, key in trace))
        self.assertEqual(
            [row[1] for row in rows], [key for _, key in sorted(trace, key=lambda t: t[0])]
        )

    def test_odd_but_readable_lines(self):
        log = [
            "\ufeff" + line().replace("\n", "\r\n"),
            "\n   \n# a comment\n",
            line(request=r"GET /\"quoted\\"),
            line(request="-"),
            line(request="\x16\x03\x00\r\x01"),
            line().replace("- - ", "- john [x] doe "),
            '192.0.2.1 - - [25/Dec/2026:10:00:00 +0000] "GET / HTTP/1.1" 2',
        ]
        summary = self.summary("".join(log))
        self.assertEqual([summary[k] for k in ("requests", "clients", "skipped")], [6, 1, 0])

    def test_unreadable_lines_are_counted_and_the_first_are_shown(self):
        bad = [
            "404 not found\n",
            line(time="31/Feb/2026:10:00:00 +0000"),
            line()[:50] + "\n",
            "x" * 300_000 + "\n",
        ]
        path = self.write("log", line() + "".join(bad * 3) + line())
        done = self.penstock("replay", "--limit", "1/s", "--json", path)
        self.assertEqual([json.loads(done.stdout)[k] for k in ("requests", "skipped")], [2, 12])
        self.assertIn(f"{path}:3: skipped: its time", done.stderr)
        self.assertIn(f"{path}:5: skipped: it is longer than 256 KiB", done.stderr)
        self.assertEqual(done.stderr.count("skipped:"), 5)

    def test_a_trace_rounds_and_wraps_nothing(self):
        bad = [
            "0.1234567891 k",
            "9223372037 k",
            "1 k 18446744073709551616",
            "1 k -1",
            "1 k 1.5",
            "1",
        ]
        summary = self.summary("\n".join(["1 k 18446744073709551615 more # text", "2 k # 9", *bad]))
        self.assertEqual([summary[k] for k in ("allowed", "denied", "skipped")], [1, 1, 6])

    def test_a_logs_text_stays_text(self):
        log = b'0 \x1b[2J"\xff\xc3\xa9\xc2\x9b\n' * 2
        shown = '\\x1b[2J"\\xffé\\xc2\\x9b'
        self.assertEqual(self.summary(log)["most_denied_clients"][0]["client"], shown)
        self.assertEqual(self.decisions(log)[0][1], shown)

    def test_one_empty_file_among_others_is_fine(self):
        files = [self.write("empty", ""), self.write("log", line())]
        self.assertIn("1 allowed", self.penstock("replay", "--limit", "1/s", *files).stdout)

    def test_errors_name_their_cause(self):
        log = self.write("log", line())
        rows = [
            (
                ["--limit", "0.5/s", log],
                'limit "0.5/s": the count is not a whole number; write 1/2s',
            ),
            (["--limit", "1/s", "--limit", "2/s", log], "algorithm and period"),
            (["--limit", "1/s", log, self.folder / "missing"], "No such file"),
            (["--limit", "1/s", self.folder], "Is a directory"),
            (["--limit", "1/s", self.write("empty", "")], "no line of the input"),
            (["--limit", "1/s", self.write("wide", line().encode("utf-16"))], "UTF-16"),
            (
                ["--limit", "1/s", self.write("mac", line().replace("\n", "\r") * 2)],
                "carriage return",
            ),
            (["--limit", "1/s", "--json", "--decisions", log], "do not go together"),
            (["--limit", "1/s"], "needs a file"),
            ([log], "needs a limit"),
            (["--limit"], "needs a value"),
            (["--limmit", "1/s", log], '"--limmit" is not an option'),
        ]
        for words, cause in rows:
            with self.subTest(cause):
                done = self.penstock("replay", *words, status=2)
                self.assertIn(cause, done.stderr)
                self.assertEqual(done.stdout, "")

    def refused(self, rule, log, *flags):
        rules = self.write("rules.yaml", f"rules: [{{name: r, {rule}}}]")
        done = self.penstock("replay", "--rules", rules, "--json", *flags, self.write("log", log))
        report = json.loads(done.stdout)
        return report["denied"], " ".join(report["warnings"])

    def test_statuses_refund_and_count(self):
        log = "".join(line().replace(" 200 ", f" {s} ") for s in [200] * 5 + [401] * 3 + [200])
        for field, denied in {
            "": 7,
            "refund_on: [2xx]": 2,
            "count_on: [401]": 2,
            "count_on: [5xx]": 0,
        }.items():
            self.assertEqual(self.refused(f"limit: 2/h, {field}", log), (denied, ""), field)

    def test_durations_fill_a_cap(self):
        """A line is written when its request ends. These start at 0, 1, 2 and 3.5 seconds."""
        log = "1003.000 3.000 a\n1003.100 1.100 a\n1004.250 0.750 a\n1005.000 4.000 a\n"
        form = "--format", "$msec $request_time $remote_addr"
        for cap, denied in {1: 2, 2: 1, 3: 0}.items():
            self.assertEqual(self.refused(f"limit: {cap} concurrent", log, *form), (denied, ""))

    def test_a_month_ends_in_its_zone(self):
        log = "".join(line(time=f"31/Dec/2026:{hour}:00:00 +0000") for hour in (13, 14, 15))
        self.assertEqual(self.refused("limit: 1/month", log)[0], 2)
        self.assertEqual(self.refused("limit: 1/month tz Asia/Seoul", log)[0], 1)

    def test_it_warns_of_what_a_log_cannot_show(self):
        form = "--format", "$msec $remote_addr"
        for rule, warning in {
            "limit: 1 concurrent": "no duration for 100",
            "limit: 9/h, count_on: [404]": "no status for 100",
            "limit: 9/h, final_cost: 'header:X'": "final_cost of rule r",
            "limit: 9/h, cost: 'var:size'": "the log lacks",
        }.items():
            self.assertIn(warning, self.refused(rule, "1000.5 a\n", *form)[1])

    def test_help_and_version(self):
        self.assertIn("replay", self.penstock("--help").stdout)
        self.assertIn("--decisions", self.penstock("replay", "--help").stdout)
        self.assertRegex(self.penstock("--version").stdout, r"^penstock \d+\.\d+\.\d+\n$")
        self.assertIn("not a command", self.penstock("frob", status=2).stderr)
