"""The nginx module's directives: where they apply, and what nginx -t says of them."""

import os
import shutil
import socket
import unittest

from nginx_host import MODULE, THREE_PASS, NginxCase, site
from serving import read_to_end
from support import ROOT, SANITIZED

ONE_RULE = "rules: [{name: site, limit: 3/h}]"


class Directives(NginxCase):
    def test_one_line_limits_every_worker_together(self):
        nginx = self.nginx("penstock_limit 3/h;" + site(""))
        self.assertEqual(nginx.statuses(5), THREE_PASS)
        refusal = nginx.get()
        self.assertEqual(refusal.headers["RateLimit-Policy"], '"default";q=3;w=3600')
        self.assertEqual(nginx.get(source="127.0.0.2").text, "home")
        nginx.await_log(r"\[error\].* penstock: refused rule=default client=127.0.0.1 .*request: ")

    def test_a_block_with_any_directive_inherits_none(self):
        locations = """
            location /off { penstock off; location /off/deeper { empty_gif; } empty_gif; }
            location /own { penstock_limit 1/h; empty_gif; }
            location /if { if ($arg_a) { expires 1h; } limit_except GET { allow all; } empty_gif; }"""
        nginx = self.nginx("penstock rules.yaml;" + site(locations), {"rules.yaml": ONE_RULE})
        self.assertEqual(nginx.statuses(5, "/off") + nginx.statuses(5, "/off/deeper"), [200] * 10)
        self.assertIsNone(nginx.get("/off").headers["RateLimit"])
        self.assertEqual(nginx.statuses(2, "/own"), [200, 429])
        self.assertEqual(nginx.statuses(2, "/if?a=1") + nginx.statuses(3), THREE_PASS)
        self.assertEqual(nginx.get("/if", method="POST").status, 429)

    def test_the_same_limit_is_one_count_however_it_is_written_and_no_other_is(self):
        locations = """
            location /a { penstock_limit "2/h burst 3"; empty_gif; }
            location /b { penstock_limit 2/60min burst 3; penstock_limit 9/d; empty_gif; }
            location /c { penstock_limit 3/h; empty_gif; }
            location /d { penstock rules.yaml; empty_gif; }"""
        rules = "rules: [{name: default, limit: 3/h}]"
        nginx = self.nginx(site(locations), {"rules.yaml": rules})
        self.assertEqual(nginx.statuses(2, "/a") + nginx.statuses(3, "/b"), THREE_PASS)
        self.assertEqual(nginx.statuses(5, "/c"), THREE_PASS)
        self.assertEqual(nginx.statuses(5, "/d"), THREE_PASS)

    def test_the_limits_of_a_block_apply_all_or_nothing(self):
        nginx = self.nginx("penstock_limit 100/d; penstock_limit 1/h;" + site(""))
        self.assertEqual(nginx.statuses(3), [200, 429, 429])
        self.assertRegex(
            nginx.get().headers["RateLimit"], r'^"default-1d";r=99;t=\d+, "default-1h";r=0;'
        )

    def test_two_files_apply_in_turn_and_share_the_headers(self):
        files = {
            "a.yaml": "x_ratelimit_headers: true\nrules: [{name: a, limit: 5/h}]",
            "b.yaml": "x_ratelimit_headers: true\nrules: [{name: b, limit: 1/h}]",
        }
        nginx = self.nginx(site("penstock a.yaml; penstock b.yaml;"), files)
        for status in (200, 429):
            response = nginx.get()
            self.assertEqual(response.status, status)
            self.assertEqual(
                response.headers.get_all("RateLimit-Policy"), ['"a";q=5;w=3600, "b";q=1;w=3600']
            )
            self.assertEqual(response.headers.get_all("X-RateLimit-Remaining"), ["0"])

    def test_one_file_under_two_spellings_is_one_file(self):
        locations = """
            location /a { penstock rules.yaml; try_files /none /b; }
            location /b { penstock www/../link.yaml; empty_gif; }"""
        nginx = self.prepare(site(locations), {"rules.yaml": ONE_RULE})
        (nginx.folder / "link.yaml").symlink_to("rules.yaml")
        self.assertEqual(nginx.start().statuses(5, "/a"), THREE_PASS)

    def test_the_variables_report_each_verdict(self):
        rules = """rules:
          - {name: site, match: {path: /site}, limit: 1/h}
          - {name: trial, match: {path: /trial}, limit: 0/h, shadow: true}
          - {name: paced, match: {path: /paced}, limit: 2/s burst 1, wait: 5s}
          - {name: keyed, match: {path: /keyed}, key: 'query:k', if_missing: deny, limit: 1/h}"""
        locations = "location / { empty_gif; } location /off { penstock off; empty_gif; }"
        nginx = self.nginx_with_rules(rules, locations, workers=1)
        for path in ["site", "site", "trial", "paced", "paced", "keyed", "other", "off"]:
            nginx.get(f"/{path}")
        self.assertRegex(
            "\n".join(nginx.access_log(8)),
            r"^/site 200 allow - -\n/site 429 deny site 3[56]\d\d\n/trial 200 shadow trial -\n"
            r"/paced 200 allow - -\n/paced 200 held paced -\n/keyed 403 deny keyed -\n"
            r"/other 200 allow - -\n/off 200 - - -$",
        )

    def test_the_loaded_module_does_nothing_without_a_directive(self):
        nginx = self.nginx(site(""))
        self.assertEqual((nginx.get().status, nginx.get().headers["RateLimit"]), (200, None))
        self.assertEqual(nginx.access_log(1)[0], "/ 200 - - -")


class Clients(NginxCase):
    def statuses(self, nginx, header, path="/", **options):
        """Five requests, each of which claims another address."""
        claims = [{header: f"192.0.2.{i}"} for i in range(5)]
        return [nginx.get(path, headers=claim, **options).status for claim in claims]

    def test_realip_alone_names_the_client_unless_the_file_names_proxies(self):
        locations = "location /behind { set_real_ip_from 127.0.0.1; empty_gif; }"
        nginx = self.nginx(site("penstock rules.yaml;" + locations), {"rules.yaml": ONE_RULE})
        self.assertEqual(self.statuses(nginx, "X-Forwarded-For"), THREE_PASS)
        self.assertEqual(self.statuses(nginx, "X-Real-IP", "/behind"), [200] * 5)

    def test_the_files_proxies_apply_to_the_peer_whatever_realip_believes(self):
        rules = "trusted_proxies: [127.0.0.2]\n" + ONE_RULE
        nginx = self.nginx_with_rules(rules, "set_real_ip_from 127.0.0.2;")
        self.assertEqual(self.statuses(nginx, "X-Forwarded-For", source="127.0.0.2"), [200] * 5)
        self.assertEqual(self.statuses(nginx, "X-Real-IP", source="127.0.0.2"), THREE_PASS)
        self.assertEqual(self.statuses(nginx, "X-Forwarded-For"), THREE_PASS)
        as_proxy = {"X-Real-IP": "127.0.0.2", "X-Forwarded-For": "192.0.2.99"}
        self.assertEqual(nginx.get(headers=as_proxy).status, 429)
        nginx.await_log("ignored X-Forwarded-. from 127.0.0.1")

    def test_the_proxy_protocol_names_the_peer_and_a_unix_socket_is_trusted(self):
        path = self.folder / "socket"
        directives = f"""listen unix:{path}; penstock rules.yaml;
            set_real_ip_from 127.0.0.1; real_ip_header proxy_protocol;"""
        rules = "trusted_proxies: [127.0.0.1, 198.51.100.1]\n" + ONE_RULE
        nginx = self.nginx(site(directives, "proxy_protocol"), {"rules.yaml": rules})

        def statuses(peer):
            for i in range(5):
                with nginx.raw() if peer else socket.socket(socket.AF_UNIX) as connection:
                    if peer:
                        connection.sendall(f"PROXY TCP4 {peer} 127.0.0.1 1 2\r\n".encode())
                    else:
                        connection.connect(str(path))
                    connection.sendall(b"GET / HTTP/1.0\r\nX-Forwarded-For: 192.0.2.%d\r\n\r\n" % i)
                    yield int(read_to_end(connection).split()[1])

        self.assertEqual(list(statuses("198.51.100.1")), [200] * 5)
        self.assertEqual(list(statuses("198.51.100.2")), THREE_PASS)
        self.assertEqual(list(statuses(None)), [200] * 5)


class Testing(NginxCase):
    def assert_fails(self, http, pattern, files=(("rules.yaml", ONE_RULE),)):
        nginx = self.prepare(f"include site.conf;{site('')}", {"site.conf": http, **dict(files)})
        self.assertRegex(nginx.test(status=1), rf"\[emerg\].*{pattern}")

    def test_a_wrong_directive_is_named_with_its_line_and_cause(self):
        for http, cause in {
            "penstock_limit 3/fortnight;": 'limit "3/fortnight": .*',
            "penstock_limit;": "invalid number of arguments .*",
            "penstock_limit after_access;": 'limit "after_access": .*',
            "penstock_limit 1/h; penstock_limit 2/h;": "keep the stricter one",
            "penstock rules.yaml after_acess;": 'takes a rules file and perhaps "after_access".*',
            "penstock off after_access;": '"off" alone',
            "penstock off; penstock_limit 1/h;": "must stand alone",
            "penstock rules.yaml; penstock off;": "must stand alone",
            "penstock rules.yaml; penstock ./rules.yaml after_access;": "twice in one block",
            "penstock missing.yaml;": "missing.yaml.*No such file or directory",
            "penstock www;": "www.*Is a directory",
            "".join(f"penstock_limit 1/{n + 1}s;" for n in range(70)): "at most 64 limits .*",
        }.items():
            with self.subTest(http[:60]):
                self.assert_fails(f"\n\n{http}", rf"{cause} in \S+/site.conf:3\n")

    def test_a_wrong_rules_file_is_named_with_its_line_and_cause(self):
        for rules, cause in {
            "rules:\n  - {name: a, limt: 1/h}": 'rules.yaml:2: .*"limt"',
            "rules:\n\n  - {name: a, limit: 1/h, key: 'var:usr'}": 'rules.yaml:3: .*variable "usr"',
            "unless:\n  var: {plan: pro}\nrules: []": 'rules.yaml:2: .*variable "plan"',
        }.items():
            with self.subTest(rules):
                self.assert_fails(
                    "penstock rules.yaml;",
                    rf"{cause}.* in \S+/site.conf:1\n",
                    {"rules.yaml": rules},
                )

    def test_one_rule_name_in_two_files_fails_only_on_one_store(self):
        http = "penstock a.yaml;\npenstock b.yaml;"
        for a, b, is_one_store in [
            ("memory:", "memory:?size=1MiB", True),
            ("file:state", "file:www/../state?size=1MiB", True),
            ("redis://127.0.0.1:1", "valkey://u:p@127.0.0.1:1/0?timeout=1s", True),
            ("memory:", "file:state", False),
            ("file:state", "file:other", False),
            ("redis://127.0.0.1:1", "redis://127.0.0.1:1?prefix=other", False),
            ("redis://127.0.0.1:1", "redis://127.0.0.1:1/2", False),
        ]:
            files = {"a.yaml": f"store: '{a}'\n{ONE_RULE}", "b.yaml": f"store: '{b}'\n{ONE_RULE}"}
            with self.subTest(f"{a} {b}"):
                if is_one_store:
                    self.assert_fails(http, r"b.yaml:2: .*site.*a.yaml:2.*site.conf:2\n", files)
                else:
                    self.prepare(http + site(""), files).test()

    def test_testing_touches_no_store_and_needs_no_variable(self):
        redis = self.redis()
        files = {
            "a.yaml": "store: file:state\nrules: [{name: a, limit: 1/h}]",
            "b.yaml": f"store: {redis.url}\nrules: [{{name: b, limit: 1/h}}]",
            "c.yaml": "store: ${NOT_SET}\nrules: [{name: c, limit: 1/h, key: 'var:http_x_a'}]",
        }
        nginx = self.prepare(site("penstock a.yaml; penstock b.yaml; penstock c.yaml;"), files)

        def connections():
            return int(redis("INFO", "stats").partition("connections_received:")[2].split()[0])

        before = connections()
        nginx.test()
        self.assertFalse((nginx.folder / "state").exists())
        self.assertEqual(connections(), before + 1)

    def test_a_likely_mistake_is_a_warning(self):
        rules = "rules: [{name: a, match: {path: '/users/{id}'}, limit: 1/h}]"
        output = self.prepare(site("penstock rules.yaml;"), {"rules.yaml": rules}).test()
        self.assertRegex(output, r"\[warn\].*penstock: .*rules.yaml:1: .*placeholders")


@unittest.skipIf(SANITIZED, "it makes its own build")
class Building(NginxCase):
    def test_nginx_builds_the_module_and_its_libraries_from_the_checkout_alone(self):
        tree = shutil.copytree("/usr/share/nginx/src", self.folder / "tree")
        configure = ["./configure", "--with-compat", f"--add-dynamic-module={ROOT}/nginx"]
        # The other tests have the optimized libraries, which take much longer to compile.
        self.command(*configure, cwd=tree, env=os.environ | {"CMAKE_BUILD_TYPE": "None"})
        self.command("make", "-f", "objs/Makefile", "modules", cwd=tree)
        module = tree / "objs" / MODULE.name
        self.assertNotIn("libpenstock", self.command("ldd", module).stdout)
        self.assertNotIn(" penstock_", self.command("nm", "-D", module).stdout)

        nginx = self.prepare("penstock_limit 3/h;" + site(""))
        config = (nginx.folder / "nginx.conf").read_text()
        nginx.write("nginx.conf", config.replace(str(MODULE), str(module)))
        self.assertEqual(nginx.start().statuses(5), THREE_PASS)
