"""What rules mean, through a running server, and what `penstock check` says of them."""

import json

from serving import ServerCase
from support import ROOT


def rule(fields, top=""):
    return f"{top}\nrules:\n  - {{name: r, {fields}}}\n"


class Matching(ServerCase):
    def counted(self, server, *words, **options):
        return "RateLimit" in server.check(*words, **options).headers

    def test_no_spelling_of_a_path_dodges_its_rule(self):
        server = self.serve(
            rule("limit: 99/h, match: {path: [/Login/, /v1/*, '*.php', /a/*/z, /café]}")
        )
        fitting = "/login /x/../login /%6Cogin /login?a=1 //login /LOGIN/ /./login;a=b /../login /x/%2e%2E/login /login#x http://h/login /v1 /v1/ /v1/a/b /v1/../else /x/y.php /a/b/c/z /caf%C3%A9"
        for path in [
            *fitting.split(),
            "/a%2Fb/../login",
            "/login//..",
            r"/x\..\login",
            "/login;a%2Fb",
        ]:
            self.assertTrue(self.counted(server, "/", headers={"X-Forwarded-Uri": path}), path)
        for path in ["/", "/login2", "/login/x", "/v10", "/x?/login", "/a/z", "/y.phpx"]:
            self.assertFalse(self.counted(server, path), path)

    def test_an_exempt_path_must_fit_both_ways(self):
        server = self.serve(rule("limit: 99/h", "unless: [{path: /static/*}, {ip: 192.0.2.0/24}]"))
        self.assertFalse(self.counted(server, "/Static/a.css?v=1"))
        self.assertFalse(self.counted(server, client="192.0.2.200"))
        self.assertTrue(self.counted(server, "/static/../login"))
        self.assertTrue(self.counted(server, "/login/../static/a"))

    def test_any_one_mention_of_the_host_or_path_has_it_read(self):
        for part, value in (("host", "a"), ("path", "/a")):
            for fields, top, statuses in (
                (f"match: {{{part}: {value}}}", "", [200, 429, 200]),
                (f"unless: {{{part}: {value}}}", "", [200, 200, 200]),
                ("", f"unless: {{{part}: {value}}}", [200, 200, 200]),
                (f"key: {part}", "", [200, 429, 200]),
            ):
                server = self.serve(rule(f"limit: 1/h, {fields}", top))
                answers = [server.check(f"/{name}", headers={"Host": name}) for name in "aab"]
                self.assertEqual([answer.status for answer in answers], statuses, fields + top)
                self.assertIn("RateLimit", answers[2 if "unless" in fields + top else 0].headers)

    def test_every_part_of_a_match_must_fit(self):
        match = "{method: [get, PUT], host: '*.Example.com', ip: 10.0.0.0/8, header: {x-plan: [free, 'try*']}}"
        server = self.serve(rule(f"limit: 99/h, match: {match}, unless: {{path: /out}}"))
        fitting = {
            "X-Forwarded-Method": "HEAD",
            "X-Forwarded-Host": "A.example.COM.:8443",
            "X-Forwarded-For": "10.1.2.3:999",
            "X-PLAN": "trying",
        }
        self.assertTrue(self.counted(server, headers=fitting))
        self.assertTrue(
            self.counted(server, headers=fitting | {"X-Forwarded-Host": "a.example.com:80,x"})
        )
        self.assertFalse(self.counted(server, "/out", headers=fitting))
        for name, value in zip(fitting, ["POST", "example.com", "11.0.0.1", "pro"], strict=True):
            self.assertFalse(self.counted(server, headers=fitting | {name: value}), name)

    def test_a_thousand_rules_find_their_own_paths(self):
        server = self.serve(
            "rules:\n"
            + "".join(
                f"- {{name: r{i}, limit: 9/h, match: {{path: /s/{i}/*}}}}\n" for i in range(1000)
            )
        )
        for i in (0, 63, 64, 999):
            self.assertEqual(
                server.check(f"/s/{i}/x").headers["RateLimit-Policy"], f'"r{i}";q=9;w=3600'
            )

    def test_more_than_64_limits_are_forbidden(self):
        rules = [f"- {{name: r{i}, limit: 9/h}}\n" for i in range(64)]
        server = self.serve(
            "rules:\n"
            + "".join(rules)
            + "- {name: s, limit: 9/h, shadow: true}\n- {name: x, limit: 9/h, match: {path: /x}}"
        )
        self.assertEqual([server.check("/").status, server.check("/x").status], [200, 403])
        server.await_log("more than 64 limits")


class Clients(ServerCase):
    def test_an_untrusted_peer_is_one_client(self):
        server = self.serve(None, "--limit", "2/h", "--trust", "10.0.0.0/8")
        self.assertEqual(
            [server.check(client=f"192.0.2.{i}").status for i in range(4)], [200, 200, 429, 429]
        )
        self.assertEqual(server.metric("ignored_forwarding_total"), 4)
        server.await_log("refused")
        self.assertEqual(server.log().count("ignored X-Forwarded-* from 127.0.0.1"), 1)

    def test_the_client_is_the_first_untrusted_hop_from_the_right(self):
        server = self.serve(rule("limit: 1/h", "trusted_proxies: [127.0.0.1, 10.0.0.0/8]"))
        rows = [
            ("198.51.100.9, 203.0.113.5, 10.0.0.2", "203.0.113.5"),
            (["198.51.100.9", "203.0.113.5,10.0.0.3", "10.0.0.2"], "203.0.113.5"),
            ("203.0.113.5, unknown, 10.0.0.2", "10.0.0.2"),
            ("10.0.0.3, 10.0.0.2", "10.0.0.3"),
            ("[2001:db8::1]:443", "2001:db8::1"),
            ("64:ff9b::192.0.2.1", "192.0.2.1"),
            ("", "127.0.0.1"),
        ]
        for hops, client in rows:
            headers = {
                "X-Forwarded-For": hops,
                "X-Real-IP": "192.0.2.99",
                "Forwarded": "for=192.0.2.99",
            }
            self.assertEqual(
                server.post("/v1/explain", {"headers": headers}).json["client"], client
            )

    def test_ipv6_counts_by_network_and_mapped_ipv4_by_address(self):
        server = self.serve(None, "--limit", "1/h")
        clients = [
            "2001:db8:0:1::1",
            "2001:db8:0:1::2",
            "2001:db8:0:2::1",
            "::ffff:192.0.2.1",
            "192.0.2.1",
            "::ffff:192.0.2.2",
        ]
        self.assertEqual(
            [server.check(client=c).status for c in clients], [200, 429, 200, 200, 429, 200]
        )
        server = self.serve(rule("limit: 1/h", "ipv6_prefix: 48"))
        self.assertEqual([server.check(client=c).status for c in clients[:3]], [200, 429, 429])


class Keys(ServerCase):
    def test_parts_never_run_together(self):
        server = self.serve(rule("limit: 1/h, key: [header:A, 'cookie:b']"))
        pairs = [("a", "bc"), ("ab", "c"), ("a", '"%62c"')]
        statuses = [
            server.check(headers={"a": a, "Cookie": f"x=1; b={b}"}).status for a, b in pairs
        ]
        self.assertEqual(statuses, [200, 200, 429])
        self.assertEqual(server.call("take", rule="r", key=["ab", "c"]).status, 429)

    def test_a_request_without_the_key_is_counted_by_an_address_that_no_key_spells(self):
        server = self.serve(rule("limit: 1/h, key: header:K"))
        self.assertEqual(server.check(client="192.0.2.1").status, 200)
        self.assertEqual(server.check(client="192.0.2.1", headers={"K": ""}).status, 429)
        self.assertEqual(server.check(headers={"K": "192.0.2.1"}).status, 200)

    def test_if_missing(self):
        self.assertEqual(
            self.serve(rule("limit: 1/h, key: query:k, if_missing: skip")).statuses(2), [200, 200]
        )
        self.assertEqual(
            self.serve(rule("limit: 1/h, key: query:k, if_missing: deny")).statuses(1, "/?k="),
            [403],
        )

    def test_query_keys_are_decoded_and_two_values_are_forbidden(self):
        server = self.serve(rule("limit: 1/h, key: query:k"))
        paths = ["/?k=a+b", "/?x=1&%6b=%61%20b", "/?k=c&k=c", "/?k=d&k=e", "/?k=&k=e"]
        self.assertEqual([server.check(path).status for path in paths], [200, 429, 200, 403, 403])

    def test_global_host_and_path(self):
        server = self.serve(rule("limit: 2/h, key: global, cost: 2"))
        self.assertEqual([server.check(client=f"192.0.2.{i}").status for i in (1, 2)], [200, 429])
        self.assertEqual(server.call("peek", rule="r").status, 429)
        server = self.serve(rule("limit: 1/h, key: [host, path]"))
        self.assertEqual(server.check("/A/", headers={"Host": "X:80"}).status, 200)
        self.assertEqual(server.call("take", rule="r", key=["x", "/b/../a"]).status, 429)

    def test_the_first_override_wins_and_use_survives_a_change_of_plan(self):
        self.write("pro.txt", "\ufeff# customers\r\n\r\n alice # since May\r\nbob")
        overrides = "[{keys: bob, limit: unlimited}, {name: pro, keys_file: pro.txt, limit: 3/h}]"
        server = self.serve(rule("limit: 1/h, key: header:K"))
        self.assertEqual(server.statuses(2, headers={"K": "alice"}), [200, 429])
        server.reload(rule(f"limit: 1/h, key: header:K, overrides: {overrides}"))
        self.assertEqual(server.statuses(3, headers={"K": "alice"}), [200, 200, 429])
        self.assertEqual(server.statuses(5, headers={"K": "bob"}), [200] * 5)
        self.assertEqual(
            server.call("take", rule="r", key="carol", override="pro").json["remaining"], 2
        )

    def test_overrides_by_network(self):
        server = self.serve(
            rule(
                "limit: 1/h, overrides: [{keys: [10.0.0.0/8], limit: 2/h}, {keys: [10.1.1.1, 192.0.2.1], limit: 0/h}]"
            )
        )
        self.assertEqual(server.statuses(3, client="10.1.1.1"), [200, 200, 429])
        self.assertEqual(server.statuses(1, client="192.0.2.1"), [429])


class Shadow(ServerCase):
    def test_a_spent_shadow_rule_hides_nothing(self):
        rules = ["- {name: s, limit: 1/min, shadow: true}\n", "- {name: e, limit: 3/min}\n"]
        for order in (rules, rules[::-1]):
            server = self.serve("rules:\n" + "".join(order))
            self.assertEqual(server.statuses(5), [200, 200, 200, 429, 429])
            self.assertEqual(
                server.metric('decisions_total{rule="s",verdict="deny",shadow="true"}'), 4
            )
            self.assertNotIn('"s"', server.check().headers["RateLimit"])

    def test_a_shadow_rule_forbids_holds_and_bans_nothing(self):
        fields = "limit: 1/h ban 1h, key: header:K, if_missing: deny, wait: 2h, shadow"
        server = self.serve(rule(f"{fields}: true"))
        self.assertEqual(server.statuses(1) + server.statuses(5, headers={"K": "k"}), [200] * 6)
        self.assertEqual(server.metric('held_requests_total{rule="r"}'), 2)
        self.assertEqual(server.metric('shadow_bans_total{rule="r"}'), 1)
        self.assertEqual(server.metric('bans_total{rule="r"}'), 0)
        server.reload(rule(f"{fields}: false"))
        self.assertEqual(server.statuses(1, headers={"K": "k"}), [200])


class Check(ServerCase):
    def check(self, content, status=0):
        return self.penstock("check", self.write("r.yaml", content), status=status)

    def test_the_example_in_plain_words(self):
        done = self.penstock("check", ROOT / "examples/rules.yaml")
        self.assertEqual(done.stderr, "")
        self.assertIn(
            "login: POST requests for /login.\n  For each client address: 5 in any 1min, then a ban of 15min.\n",
            done.stdout,
        )

    def test_a_file_as_people_save_it(self):
        clean = "rules:\n- name: r\n  limit: 5/s\n  key: header:K\n  shadow: true\n  match:\n    host: a.com\n"
        forms = [
            "\ufeff" + clean.replace("\n", "\r\n"),
            clean.encode("utf-16"),
            "---\n" + clean.replace("\n", "  \n\n") + "---\n",
            clean.replace("5/s", "'5 per Second'")
            .replace("true", '"Yes"')
            .replace("a.com", "A.COM.")
            .replace("limit", "Limit"),
            clean.replace("header:K", "[header: K]"),
            clean.replace("name: r", "name: &n r").replace("a.com", "[a.com]"),
            json.dumps(
                {
                    "rules": [
                        {
                            "name": "r",
                            "limit": "5/s",
                            "key": "header:K",
                            "shadow": True,
                            "match": {"host": "a.com"},
                        }
                    ]
                }
            ),
        ]
        expected = self.check(clean).stdout
        for form in forms:
            self.assertEqual(self.check(form).stdout, expected, form)

    def test_errors_give_file_line_and_cause(self):
        self.write("keys", "10.0.0.1\nalice\n")
        rows = [
            (
                rule("limt: 1/s"),
                'r.yaml:3: "limt" is not a field of a rule; the nearest is "limit"',
            ),
            (
                rule("limit: 1/s", "trusted_proxy: []"),
                'r.yaml:1: "trusted_proxy" is not a field of the file; the nearest is "trusted_proxies"',
            ),
            (rule("limit: 1/s, key: heder:X"), 'the nearest is "header"'),
            (rule("limit: 1/s,\n limit: 2/s"), 'r.yaml:4: "limit" is given twice'),
            (rule("limit: 10/0s"), 'r.yaml:3: limit "10/0s": the period is too short'),
            (rule("limit: [1/s, 2/s]"), "algorithm and period of another"),
            (rule("limit: 1/s ban 1h, key: [host, path]"), "could get everyone banned"),
            (rule("limit: 1/s ban 1h, key: global"), "could get everyone banned"),
            (rule("limit: 1/s, match: {path: login}"), "must start with /"),
            (rule("limit: 1/s, match: {path: []}"), "empty list"),
            (rule("limit: 1/s, match: {method: 'GET, POST'}"), "[GET, POST]"),
            (rule("limit: 1/s, match: {ip: 10.0.0.0/33}"), "no address or network"),
            (rule("limit: 1/s, unless: {}"), "exempts every request"),
            (rule("limit: 1/s, wait: 500"), "has no unit"),
            (
                rule("limit: 1/s, overrides: {keys_file: keys, limit: 2/s}"),
                'keys:2: rule r counts by address, but "alice"',
            ),
            (rule("limit: 1/s, overrides: {keys_file: none, limit: 2/s}"), "No such file"),
            (rule("cost: 1"), "has no limit"),
            (
                rule("limit: 1/s") + "  - {name: r, limit: 2/s}",
                "r.yaml:4: the rule on line 3 is also named r",
            ),
            ('rules: [{name: "a\\nb", limit: 1/s}]', r'the name "a\x0ab"'),
            (rule("limit: 1/s", "store: memroy"), 'r.yaml:1: store "memroy" is unknown'),
            (rule("limit: 1/s", "store: memory:"), "put quotes round"),
            (rule("limit: 1/s", "listen: here"), "ADDRESS:PORT"),
            ("rules:\n\t- name: r", "r.yaml:2: this is not YAML"),
            (b"#\n# caf\xe9\nrules: []", "r.yaml:2: invalid"),
            ("", "the file is empty"),
            ("rules: []\n---\nrules: []", "second document"),
            ("rules: " + "[" * 100_000, "nested more than 20 deep"),
            ("a: &a [*a]", "no anchor"),
            (
                "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
                "aliases",
            ),
            ("#" * (4 << 20) + "\n", "too large"),
            ("rules:\n" + "- a\n" * 10_001, "10000 rules"),
        ]
        for content, cause in rows:
            with self.subTest(cause):
                self.assertIn(cause, self.check(content, status=2).stderr)

    def test_the_most_rules(self):
        done = self.check(
            "rules:\n"
            + "".join(
                f"- {{name: r{i}, limit: 1/s, match: {{path: /{i}}}}}\n" for i in range(10_000)
            )
        )
        self.assertIn("has 10000 rules", done.stdout)

    def test_more_limits_than_the_store_holds(self):
        rules = "rules:\n" + "".join(f"- {{name: r{i}, limit: [1/s, 9/h]}}\n" for i in range(33))
        done = self.check("store: memory:?size=256KiB\n" + rules, status=2)
        self.assertIn("rule r32: the store already holds 64 limits", done.stderr)
        self.check("store: file:state?size=512KiB\n" + rules)
        self.assertFalse((self.folder / "state").exists())

    def test_warnings(self):
        by_key = rule("limit: 1/s, key: header:K, match: {path: /v1/a}")
        rows = [
            (
                by_key + "  - {name: ip, limit: 9/s, match: {path: /v2/*}}",
                "r.yaml:3: warning: a client can dodge rule r",
            ),
            (rule("limit: [1/s, 9/h]") + "  - {name: r-1s, limit: 9/s}", "name of rule r-1s"),
            (rule("limit: 1/s, wait: 5s"), "raise the proxy's timeout"),
            (rule("limit: 1/s, cost: 2"), "can ever allow"),
            (rule("limit: 1/s", "trusted_proxies: 0.0.0.0/0"), "claim to be anyone"),
            (rule("limit: 1/s, overrides: {name: o, limit: 9/min}"), "starts afresh"),
        ]
        for content, warning in rows:
            self.assertIn(warning, self.check(content).stderr)
        self.assertEqual(
            self.check(by_key + "  - {name: ip, limit: 9/s, match: {path: /v1/*}}").stderr, ""
        )
