"""The rules file's YAML, its warnings, and the fields that choose an answer's headers."""

import os

from serving import ServerCase
from test_rules import rule


class FileCase(ServerCase):
    def check(self, content, **options):
        return self.penstock("check", self.write("r.yaml", content), **options)


class Yaml(FileCase):
    def test_merge_keys_and_extension_fields(self):
        merged = """
x-base: &base {limit: 5/s, cost: 2, match: {path: /a}}
x-more: &more {<<: *base, Cost: 3, wait: 1s}
rules:
  - {<<: *base, name: a}
  - {limit: 9/s, <<: [*more, *base], name: b}
  - {<<: {limit: 1/s}, name: c}
"""
        spelled_out = """
rules:
  - {name: a, limit: 5/s, cost: 2, match: {path: /a}}
  - {name: b, limit: 9/s, cost: 3, match: {path: /a}, wait: 1s}
  - {name: c, limit: 1/s}
"""
        self.assertEqual(self.check(merged).stdout, self.check(spelled_out).stdout)

    def test_errors(self):
        rows = [
            (rule("limit: 1/s, <<: 5"), "<< needs a map"),
            (rule("<<: {limit: 1/s}, <<: {cost: 1}"), "<< is given twice"),
            (rule("limit: 1/s, '<<': {cost: 1}"), '"<<" is not a field of a rule'),
            (rule("limit: 1/s, x-note: a"), '"x-note" is not a field of a rule'),
            (rule("limit: 1/s", "x-ratelimit-headers: true"), 'nearest is "x_ratelimit_headers"'),
            (rule("limit: 1/s", "store: $URL"), "write a variable as ${NAME}"),
            (rule("limit: 1/s", "store: ${URL:-memory}"), "with no default"),
            (rule("limit: 1/s", "client_header: A, B"), "is no header's name"),
            (rule("limit: 1/s", "ratelimit_headers: off"), "one of draft-10, draft-12, none"),
        ]
        for content, cause in rows:
            self.assertIn(cause, self.check(content, status=2).stderr)

    def test_a_name_is_suggested_only_when_it_is_near(self):
        for fields, valid in (("key: jwt:sub", "header"), ("concurrency: 3", "if_missing")):
            message = self.check(rule(f"limit: 1/s, {fields}"), status=2).stderr
            self.assertNotIn("nearest", message)
            self.assertRegex(message, f"use one of .*{valid}")
        for typo, name in (("kye", "key"), ("override", "overrides"), ("if-missing", "if_missing")):
            message = self.check(rule(f"limit: 1/s, {typo}: a"), status=2).stderr
            self.assertIn(f'the nearest is "{name}"', message)


class Variables(FileCase):
    def test_the_server_and_replay_say_that_they_have_none(self):
        rules = rule("limit: 1/h, key: var:user")
        server = self.serve(rules)
        server.check()
        server.await_log("warning: the rules read var:user")
        log = self.write(
            "a.log", '192.0.2.1 - - [01/Aug/2025:00:00:01 +0000] "GET / HTTP/1.1" 200 1'
        )
        done = self.penstock("replay", "--rules", self.write("r.yaml", rules), log)
        self.assertIn("the variable user", done.stdout + done.stderr)


class StoreFromTheEnvironment(FileCase):
    RULES = rule("limit: 1/h", "store: ${RULES_STORE}")

    def test_the_server_and_the_commands_share_it(self):
        env = os.environ | {"RULES_STORE": "file:state?size=1MiB"}
        server = self.serve(self.RULES, env=env)
        flags = ["--rules", server.rules_path, "--rule", "r", "--key", "192.0.2.1"]
        self.penstock("take", *flags, env=env)
        server.reload(self.RULES)
        self.assertEqual(server.check(client="192.0.2.1").status, 429)
        self.assertNotIn("restart", server.log())

    def test_an_unset_variable_fails_only_what_opens_the_store(self):
        self.assertIn("RULES_STORE, which is not set here", self.check(self.RULES).stdout)
        path = self.folder / "r.yaml"
        self.penstock("replay", "--rules", path, "-", input="1 192.0.2.1\n")
        self.assertEqual(self.serve(self.RULES, "--store", "memory:").statuses(2), [200, 429])
        for words in (
            ["serve", path, "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"],
            ["peek", "--rules", path, "--rule", "r", "--key", "192.0.2.1"],
        ):
            self.assertIn("RULES_STORE is not set", self.penstock(*words, status=2).stderr)

    def test_its_value_is_never_shown(self):
        for url, status in (("redis://:hunter2@127.0.0.1", 0), ("rdis://:hunter2@127.0.0.1", 2)):
            done = self.check(self.RULES, status=status, env=os.environ | {"RULES_STORE": url})
            self.assertIn("RULES_STORE", done.stdout + done.stderr)
            self.assertNotIn("hunter2", done.stdout + done.stderr)


class Warnings(FileCase):
    def test_check_and_a_reload_give_each(self):
        self.write("empty.txt", "# nobody yet\n")
        self.write("pro.txt", "bob\nsecret-key\n")
        plans = "[{keys: secret-key, limit: 2/s}, {keys_file: pro.txt, limit: 3/s}]"
        networks = "[{keys: 10.0.0.0/8, limit: 2/s}, {keys: 10.1.0.0/16, limit: 3/s}]"
        rows = [
            ("limit: 1/s, match: {path: '/users/{id}'}", "write * for a part that varies"),
            ("limit: 1/s, unless: {path: '/users/:id'}", "write * for a part that varies"),
            ("limit: 1/s, match: {path: ! /health}", 'YAML takes "!" for a tag'),
            ("limit: 1/s, overrides: {keys_file: empty.txt, limit: 2/s}", "has no keys"),
            (f"limit: 1/s, key: caller, overrides: {plans}", "pro.txt:2 is also in the override"),
            (f"limit: 1/s, overrides: {networks}", "which comes first and wins"),
            ("limit: 10/1M", "means minutes"),
            ("limit: 1/s, key: header:Authorization", "other schemes are compared exactly"),
            ("limit: 1/s, match: {header: {Authorization: Bearer *}}", "another spelling"),
            ("limit: 1/s, ignore_case: true", "ignore_case does nothing"),
        ]
        server = self.serve(rule("limit: 1/s"))
        for fields, warning in rows:
            with self.subTest(fields):
                message = self.check(rule(fields)).stderr
                self.assertIn("r.yaml:3: warning: ", message)
                self.assertIn(warning, message)
                self.assertNotIn("secret-key", message)
                before = server.log().count(warning)
                server.reload(rule(fields))
                server.reload(rule("limit: 1/s"))
                self.assertEqual(server.log().count(warning), before + 1)

    def test_sound_rules_get_none(self):
        networks = "[{keys: 10.1.0.0/16, limit: 2/s}, {keys: 10.0.0.0/8, limit: 3/s}]"
        for fields in (
            "limit: 10/1m, match: {path: ['/v1/a:cancel', !!str /b]}",
            "limit: 10/MIN",
            f"limit: 1/s, overrides: {networks}",
            "limit: 1/s, key: caller, overrides: {keys: [a, a], limit: 2/s}",
        ):
            self.assertEqual(self.check(rule(fields)).stderr, "", fields)


class Headers(FileCase):
    def test_the_quota_is_scaled_to_whole_seconds(self):
        rows = [
            ("1/120ms", "q=8;w=1"),
            ("10/1500ms", "q=13;w=2"),
            ("5/10ms sliding-log", "q=500;w=1"),
            ("7/2s", "q=7;w=2"),
        ]
        rules = "".join(f"- {{name: r{i}, limit: {row[0]}}}\n" for i, row in enumerate(rows))
        self.assertEqual(
            self.serve(f"rules:\n{rules}").check().headers["RateLimit-Policy"],
            ", ".join(f'"r{i}";{row[1]}' for i, row in enumerate(rows)),
        )

    def test_each_draft_and_none(self):
        policy = '"r";q=2;w=3600'
        for top, fields in (
            ("", [policy, '"r";r=1;t=1800']),
            ("ratelimit_headers: draft-10", [policy, '"r";r=1;t=1800']),
            ("ratelimit_headers: draft-12", [policy, '"r";a=1;w=1800']),
            ("ratelimit_headers: none", [None, None]),
        ):
            server = self.serve(rule("limit: 2/h", top))
            first, _, refused = (server.check().headers for _ in range(3))
            self.assertEqual([first["RateLimit-Policy"], first["RateLimit"]], fields)
            self.assertIn("Retry-After", refused)
