"""Who a client is and what its key is: in the server, the API, the commands and replay alike."""

import json

from serving import ServerCase
from test_rules import rule

TRUSTED = "trusted_proxies: [127.0.0.1, 10.0.0.0/8]"


class Authorization(ServerCase):
    def test_every_spelling_of_a_scheme_is_one_key(self):
        server = self.serve(rule("limit: 1/h, key: header:authorization"))
        for scheme in ("Bearer", "Basic"):
            spellings = [f"{scheme} K", f"{scheme.lower()} K", f"{scheme.upper()} \t K"]
            statuses = [server.check(headers={"Authorization": s}).status for s in spellings]
            self.assertEqual(statuses, [200, 429, 429])
        for other in ("Bearer k", "BearerK", "Token K", "token K"):
            self.assertEqual(server.check(headers={"Authorization": other}).status, 200, other)
        twice = [("Authorization", "Bearer T"), ("Authorization", "bearer  T")]
        self.assertEqual(server.statuses(2, headers=twice), [200, 429])

    def test_overrides_the_api_and_the_commands_agree_with_checks(self):
        self.write("pro.txt", "BEARER  filed\n")
        overrides = "{keys: 'bearer listed', keys_file: pro.txt, limit: 4/h}"
        fields = f"limit: 1/h, key: header:Authorization, overrides: {overrides}"
        server = self.serve(rule(fields, "store: file:state?size=1MiB"))
        for token in ("listed", "filed"):
            flags = ["--rules", server.rules_path, "--rule", "r", "--key", f"beaRer   {token}"]
            self.penstock("take", *flags)
            self.assertEqual(
                server.call("take", rule="r", key=f"bearer {token}").json["remaining"], 2
            )
            self.assertEqual(
                server.statuses(3, headers={"Authorization": f"Bearer {token}"}), [200, 200, 429]
            )

    def test_counts_under_the_usual_spelling_carry_over(self):
        # Any other header's value is stored as it is sent, as release 1.0 stored this one.
        server = self.serve(rule("limit: 1/h, key: header:Other"))
        for value in ("Bearer K", "Basic K"):
            self.assertEqual(server.check(headers={"Other": value}).status, 200)
        server.reload(rule("limit: 1/h, key: header:Authorization"))
        for value in ("bearer K", "basic  K"):
            self.assertEqual(server.check(headers={"Authorization": value}).status, 429)


class IgnoreCase(ServerCase):
    def test_case_counts_unless_the_rule_ignores_it(self):
        for option, statuses in (("false", [200, 200, 403]), ("true", [200, 429, 429])):
            server = self.serve(rule(f"limit: 1/h, key: query:user, ignore_case: {option}"))
            paths = ["/?user=u1", "/?user=%551", "/?user=u1&user=U1"]
            self.assertEqual([server.check(path).status for path in paths], statuses)

    def test_overrides_the_api_and_the_commands_ignore_it_too(self):
        fields = (
            "limit: 1/h, key: [header:A, 'cookie:b'], ignore_case: true, "
            "overrides: {keys: [[Al, Ice]], limit: 3/h}"
        )
        server = self.serve(rule(fields, "store: file:state?size=1MiB"))
        self.penstock("take", "--rules", server.rules_path, "--rule=r", "--key=AL", "--key=ice")
        self.assertEqual(server.call("take", rule="r", key=["al", "ICE"]).json["remaining"], 1)
        self.assertEqual(server.statuses(2, headers={"A": "aL", "Cookie": "b=iCe"}), [200, 429])


class ClientHeader(ServerCase):
    def client(self, server, headers, peer="127.0.0.1"):
        return server.post("/v1/explain", {"headers": headers, "ip": peer}).json["client"]

    def replayed(self, top, log, *flags):
        """Returns each line's client, and the warnings."""
        rules = self.write("replayed.yaml", rule("limit: 9/h", f"{TRUSTED}\n{top}"))
        done = self.penstock("replay", "--decisions", "--rules", rules, *flags, "-", input=log)
        return [row.split("\t")[1] for row in done.stdout.splitlines()], done.stderr

    def test_empty_items_of_a_list_are_passed_over(self):
        server = self.serve(rule("limit: 1/h", TRUSTED))
        lists = ["192.0.2.1,", ",192.0.2.1", "192.0.2.1, ,10.0.0.1,, "]
        for hops in [*lists, ["192.0.2.1", ""], ["192.0.2.1", ","]]:
            self.assertEqual(self.client(server, {"X-Forwarded-For": hops}), "192.0.2.1", hops)
        line = '10.0.0.9 - - [25/Dec/2026:19:30:00 +0000] "GET / HTTP/1.1" 200 1 "-" "a" "{}"\n'
        self.assertEqual(self.replayed("", "".join(map(line.format, lists)))[0], ["192.0.2.1"] * 3)

    def test_it_counts_only_from_trusted_hops(self):
        server = self.serve(rule("limit: 1/h", f"{TRUSTED}\nclient_header: cf-connecting-ip"))
        rows = [
            ("127.0.0.1", [], "192.0.2.1", "192.0.2.1"),
            ("127.0.0.1", "203.0.113.9, 10.0.0.2", "192.0.2.1", "192.0.2.1"),
            ("127.0.0.1", "10.0.0.2, 203.0.113.9", "192.0.2.1", "203.0.113.9"),
            ("127.0.0.1", "203.0.113.9,", "192.0.2.1", "203.0.113.9"),
            ("127.0.0.1", "unknown", "192.0.2.1", "127.0.0.1"),
            ("198.51.100.7", [], "192.0.2.1", "198.51.100.7"),
            ("198.51.100.7", "10.0.0.2", "192.0.2.1", "198.51.100.7"),
            ("127.0.0.1", "10.0.0.2", "nobody", "10.0.0.2"),
            ("127.0.0.1", "203.0.113.9, 10.0.0.2", [], "203.0.113.9"),
        ]
        for peer, hops, told, client in rows:
            headers = {"X-Forwarded-For": hops, "CF-Connecting-IP": told}
            self.assertEqual(self.client(server, headers, peer), client, (peer, hops, told))

        for last_hop, statuses in (("10.0.0.2", [200, 200]), ("203.0.113.9", [200, 429])):
            answers = [
                server.check(client=last_hop, headers={"CF-Connecting-IP": f"192.0.2.{i}"})
                for i in (1, 2)
            ]
            self.assertEqual([answer.status for answer in answers], statuses)
        self.assertEqual(server.metric("ignored_forwarding_total"), 2)

    def test_forwarded_as_rfc_7239_has_it(self):
        server = self.serve(rule("limit: 1/h", f"{TRUSTED}\nclient_header: Forwarded"))
        rows = [
            ("for=192.0.2.60;proto=http;by=203.0.113.43", "192.0.2.60"),
            ('For="[2001:db8:cafe::17]:4711"', "2001:db8:cafe::17"),
            ('for="192.0.2.1:_port"', "192.0.2.1"),
            (r'for="192.0.\2.1"', "192.0.2.1"),
            ("for=198.51.100.1, for=192.0.2.1, for=10.0.0.1,", "192.0.2.1"),
            (["for=192.0.2.1", "for=10.0.0.1"], "192.0.2.1"),
            (r'for=192.0.2.1;x="a\", for=198.51.100.1;b"', "192.0.2.1"),
            ('for="open, for=192.0.2.1', "192.0.2.1"),
            ('for=192.0.2.1, for="_hidden", for=10.0.0.1', "10.0.0.1"),
            ("for=192.0.2.1, for=unknown", "127.0.0.1"),
            ("for=192.0.2.1, proto=https", "127.0.0.1"),
            ("for=192.0.2.1;for=192.0.2.2", "127.0.0.1"),
        ]
        for value, client in rows:
            self.assertEqual(self.client(server, {"Forwarded": value}), client, value)

    def test_replay_reads_it_from_a_log_that_has_it(self):
        form = '$remote_addr $msec "$http_x_forwarded_for" "$http_true_client_ip"'
        log = (
            '10.0.0.2 1.0 "203.0.113.9" "192.0.2.1"\n'
            '198.51.100.7 2.0 "10.0.0.2" "192.0.2.1"\n'
            '10.0.0.2 3.0 "203.0.113.9" "-"\n'
        )
        clients, warnings = self.replayed("client_header: True-Client-IP", log, "--format", form)
        self.assertEqual(clients, ["192.0.2.1", "198.51.100.7", "203.0.113.9"])
        self.assertNotIn("lacks", warnings)

        clients, warnings = self.replayed("client_header: Forwarded", log, "--format", form)
        self.assertEqual(clients, ["203.0.113.9", "198.51.100.7", "203.0.113.9"])
        self.assertIn("the log lacks the header Forwarded", warnings)

        request = {"remote_ip": "10.0.0.2", "method": "GET", "host": "h", "uri": "/"}
        headers = {"Forwarded": ['for="192.0.2.1:80", for=10.0.0.3']}
        caddy = json.dumps({"ts": 1.5, "request": request | {"headers": headers}})
        self.assertEqual(self.replayed("client_header: Forwarded", caddy)[0], ["192.0.2.1"])
