import json
import os
import re

from serving import ServerCase, fetch, read_to_end
from support import ROOT

RULES = """
rules:
  - {name: ip, limit: 2/h sliding-log}
  - {name: emails, key: caller, limit: [3/h sliding-log, 10/d sliding-log], overrides: {name: staff, limit: unlimited}}
"""
SPEC = json.loads((ROOT / "docs/openapi.json").read_text())


class Api(ServerCase):
    def setUp(self):
        super().setUp()
        self.server = self.serve(RULES)

    def emails(self, verb, **fields):
        return self.server.call(verb, rule="emails", key="alice", **fields)

    def test_take_peek_and_charge(self):
        answer = self.emails("take", cost=2).json
        self.assertEqual(
            [answer[k] for k in ("verdict", "remaining", "retry_after")], ["allow", 1, 0]
        )
        self.assertEqual(
            [(x["name"], x["remaining"], x["reset"]) for x in answer["checks"][0]["limits"]],
            [("emails-1h", 1, 3600), ("emails-1d", 8, 86400)],
        )
        refused = self.emails("peek", cost=2)
        self.assertEqual((refused.status, refused.json["verdict"]), (429, "deny"))
        self.assertAlmostEqual(
            refused.json["retry_after"], int(refused.headers["Retry-After"]), delta=1
        )
        never = self.emails("take", cost=2**63 - 1)
        self.assertEqual(
            (never.status, never.json["verdict"], never.json["retry_after"]), (429, "never", None)
        )
        self.assertEqual(self.emails("charge", cost=5).status, 200)
        self.assertEqual(self.emails("take", cost=0).status, 429)
        self.assertEqual(self.emails("take", override="staff").json["remaining"], None)

    def test_a_refund_by_the_takes_time(self):
        time = self.emails("take").json["checks"][0]["time"]
        self.emails("take")
        self.assertEqual(
            [self.emails("refund", time=time).json["remaining"] for _ in range(2)], [2, 2]
        )
        self.assertEqual(self.emails("refund").json["remaining"], 3)

    def test_a_group_is_all_or_nothing(self):
        checks = [{"rule": "emails", "key": 42}, {"rule": "ip", "key": "192.0.2.1"}]
        self.assertEqual(
            [self.server.post("/v1/take", {"checks": checks}).status for _ in range(4)],
            [200, 200, 429, 429],
        )
        self.assertEqual(self.server.call("peek", rule="emails", key="42").json["remaining"], 1)

    def test_the_api_and_the_proxy_share_counts_and_bans(self):
        self.server.check(client="2001:db8::1")
        self.assertEqual(
            self.server.call("take", rule="ip", key="2001:DB8::2").json["remaining"], 0
        )
        self.assertTrue(
            self.server.call("ban", rule="ip", key="192.0.2.1", **{"for": 7200}).json["banned"]
        )
        self.assertEqual(self.server.check(client="192.0.2.1").headers["Retry-After"], "7200")
        self.assertEqual(
            [
                self.server.call("reset", rule="ip", key="192.0.2.1").json["checks"][0]["found"]
                for _ in range(2)
            ],
            [True, False],
        )
        self.assertEqual(self.server.check(client="192.0.2.1").status, 200)

    def test_explain_spends_nothing(self):
        for _ in range(3):
            answer = self.server.post(
                "/v1/explain", {"method": "POST", "path": "/x", "ip": "192.0.2.1"}
            ).json
        self.assertEqual(
            [answer["client"], answer["verdict"], answer["remaining"]], ["192.0.2.1", "allow", 2]
        )
        self.assertEqual([check["rule"] for check in answer["checks"]], ["ip"])

    def test_wrong_calls_get_a_problem_that_names_the_cause(self):
        def one(**check):
            return json.dumps({"checks": [check]})

        rows = [
            ("take", "", "not JSON"),
            ("take", '{"checks": "\xff', "not JSON"),
            ("take", "[" * 100_000, "depth"),
            ("take", '{"checks": [], "checks": []}', "duplicate"),
            ("take", '{"checks": []}', "1 to 64"),
            (
                "take",
                json.dumps({"checks": [{"rule": "emails", "key": "k"}] * 33}),
                "more than 64 limits",
            ),
            ("take", one(rule='a"\n<'), r'no rule "a\"\x0a<"'),
            ("take", one(rule="emails"), "a key of 1 part, not 0"),
            ("take", one(rule="emails", key=""), "empty"),
            ("take", one(rule="ip", key="alice"), "not an address"),
            ("take", one(rule="emails", key="k", cost=-1), "a number, 0 or more"),
            ("take", one(rule="emails", key="k", cots=1), '"cots" is not a field'),
            ("take", one(rule="emails", key="k", override="x"), "no override"),
            ("ban", one(rule="emails", key="k"), 'needs "for"'),
            ("refund", one(rule="emails", key="k", time=1.5), "the string"),
            ("explain", '{"ip": "x"}', "must be an address"),
            ("explain", '{"headers": {"a": 1}}', "strings"),
        ]
        for verb, body, cause in rows:
            answer = fetch(self.server.api, f"/v1/{verb}", "POST", body=body.encode("latin-1"))
            self.assertEqual(
                (answer.status, answer.headers["Content-Type"]), (400, "application/problem+json")
            )
            self.assertIn(cause, json.loads(answer.text)["detail"])

    def test_bodies_chunked_awaited_and_too_large(self):
        body = b'{"checks": [{"rule": "emails", "key": "k"}]}'
        for size, status in ((256 << 10, 200), ((256 << 10) + 1, 413)):
            self.assertEqual(
                fetch(self.server.api, "/v1/peek", "POST", body=body.ljust(size)).status, status
            )
        head = b"POST /v1/peek HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
        for padding, status in ((1, b"200"), (1 << 20, b"413")):
            with self.server.raw(self.server.api) as connection:
                connection.sendall(head)
                self.assertIn(b"100 Continue", connection.recv(100))
                connection.sendall(
                    b"".join(b"%x\r\n%s\r\n" % (len(c), c) for c in (body, b" " * padding, b""))
                )
                self.assertEqual(read_to_end(connection).split()[1], status)

    def test_a_web_page_cannot_call_it(self):
        body = {"checks": [{"rule": "emails", "key": "k"}]}
        for headers in (
            {"Origin": "null"},
            {"Origin": "http://localhost"},
            {"Host": "rebound.example:4291"},
        ):
            self.assertEqual(self.server.post("/v1/reset", body, headers=headers).status, 403)
        self.assertEqual(
            self.server.post("/v1/reset", body, headers={"Host": "LocalHost:4291"}).status, 200
        )

    def test_the_token_guards_v1_only(self):
        server = self.serve(RULES, env=os.environ | {"PENSTOCK_API_TOKEN": "sesame"})
        for given, status in (
            ("", 401),
            ("Bearer sesam", 401),
            ("Bearer sesamesesame", 401),
            ("bearer sesame", 200),
        ):
            self.assertEqual(
                server.post(
                    "/v1/explain", {}, headers={"Authorization": given, "Host": "api.internal"}
                ).status,
                status,
            )
        self.assertEqual(fetch(server.api, "/healthz").status, 200)

    def assert_fits(self, value, schema):
        schema = SPEC["components"]["schemas"].get(
            schema.get("$ref", "").rpartition("/")[2], schema
        )
        kinds = {
            dict: "object",
            list: "array",
            str: "string",
            bool: "boolean",
            int: "integer",
            float: "number",
            type(None): "null",
        }
        self.assertIn(kinds[type(value)], schema["type"])
        self.assertIn(value, schema.get("enum", [value]))
        if isinstance(value, dict):
            self.assertLessEqual(set(schema.get("required", [])), set(value))
            for name, member in value.items():
                self.assert_fits(member, schema["properties"][name])
        for item in value if isinstance(value, list) else []:
            self.assert_fits(item, schema["items"])

    def test_the_openapi_file_matches_the_routes(self):
        cap = "  - {name: jobs, key: caller, limit: 9 concurrent}\n"
        cap += "  - {name: bill, key: global, limit: unlimited, meter: true}\nname: api"
        envoy = ["--envoy-config", ROOT / "proxies/envoy-limits.yaml", "--grpc", "127.0.0.1:0"]
        server = self.serve((ROOT / "examples/rules.yaml").read_text() + cap, *envoy)
        served = set(re.findall(r"(GET|POST) (/[\w/]+)", fetch(server.api, "/none").text))
        self.assertEqual(
            served, {(m.upper(), path) for path, item in SPEC["paths"].items() for m in item}
        )
        for method, path in served:
            operation = SPEC["paths"][path][method.lower()]
            example = (
                operation.get("requestBody", {})
                .get("content", {})
                .get("application/json", {})
                .get("example")
            )
            if path in ("/v1/renew", "/v1/release"):
                taken = server.call("take", rule="jobs", key="alice").json
                self.assert_fits(taken, SPEC["components"]["schemas"]["Answer"])
                example = {"lease": taken["lease"]}
            answer = fetch(
                server.api, path, method, body=json.dumps(example).encode() if example else None
            )
            self.assertEqual(answer.status, 200, answer.text)
            content = operation["responses"]["200"]["content"][answer.headers.get_content_type()]
            self.assert_fits(
                answer.text if path in ("/metrics", "/healthcheck") else json.loads(answer.text),
                content["schema"],
            )
            self.assertEqual(fetch(server.api, path, "PUT").headers["Allow"], method)
