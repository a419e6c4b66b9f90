"""Exact mode, and real deployments."""

import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from fleet import PATIENT, FleetCase, judged_when_redis_is_prompt
from serving import eventually, free_port, read_to_end
from support import BUILD, PENSTOCK, ROOT, cases


def race(servers, path=b"/"):
    def client(server):
        with server.raw() as connection:
            request = b"GET %s HTTP/1.1\r\n" % path
            connection.sendall((request + b"\r\n") * 49 + request + b"Connection: close\r\n\r\n")
            return read_to_end(connection).count(b"HTTP/1.1 200")

    with ThreadPoolExecutor(24) as pool:
        return sum(pool.map(client, servers * 8))


class Exact(FleetCase):
    def test_the_model_and_the_c_interface(self):
        env = os.environ | {"TEST_IN_REDIS": self.redis().url}
        for program in (
            "test_model",
            "test_quotas",
            "test_topics",
            "test_event_log",
            "test_redis_calls",
        ):
            self.assertIn("PASSED", self.command(BUILD / "tests" / program, env=env).stderr)

    def test_every_case_decides_as_in_memory_at_the_epoch_today_and_in_2100(self):
        redis = self.redis()
        for path, flags, lines in cases():
            rows = [line.split("\t") for line in lines]
            for shift in (0, 2_304_460_800):
                trace = "".join(
                    f"{int(t[:-10]) + shift}{t[-10:-3]} {key} {cost}\n" for t, key, cost, *_ in rows
                )
                got = [
                    [
                        row.split("\t")[:5]
                        for row in self.penstock(
                            "replay", *flags, "--decisions", *store, "-", input=trace
                        ).stdout.splitlines()
                    ]
                    for store in ([], ["--store", f"{redis.url}?{PATIENT}"])
                ]
                self.assertEqual(got[1], got[0], path.name)
                self.assertEqual(len(got[0]), len(rows))
        self.assertEqual(redis("DBSIZE"), 0)

    @judged_when_redis_is_prompt
    def test_three_servers_admit_exactly_the_limit_and_a_flood_stays_off_redis(self):
        redis = self.redis()
        servers = self.nodes(redis.url, "[{name: r, limit: 300/d sliding-log}]", 3)
        self.assertEqual(race(servers), 300)
        calls = redis.calls()
        self.assertLess(calls, 600)
        self.assertEqual(race(servers), 0)
        self.assertLess(redis.calls() - calls, 100)
        self.assertEqual(
            [server.metric("store_degraded_decisions_total") for server in servers], [0] * 3
        )

    @judged_when_redis_is_prompt
    def test_a_cluster(self):
        nodes, url = self.cluster()
        rules = """
          - {name: all, limit: 300/d sliding-log, match: {path: /all}}
          - {name: ip, limit: [9/h, 9/366d sliding-counter, 9/d sliding-log], match: {path: /two}}
          - {name: key, limit: 2/h, key: 'query:k', match: {path: /two}}"""
        servers = self.nodes(url, rules, 3)
        self.assertEqual(race(servers, b"/all"), 300)
        for key in ("{a}", "{b}{", "}{c"):
            self.assertEqual(
                [server.check(f"/two?k={key}").status for server in servers], [200, 200, 429]
            )
        limits = servers[0].call("peek", rule="ip", key="127.0.0.1").json["checks"][0]["limits"]
        self.assertEqual([limit["remaining"] for limit in limits], [3, 3, 3])
        self.assertEqual(
            [server.metric("store_degraded_decisions_total") for server in servers], [0] * 3
        )
        for server in servers:  # which would write their activity meanwhile
            server.stop()
        before = [node("DBSIZE") for node in nodes]
        trace = "".join(f"0 k{i}\n" for i in range(50))
        self.assertIn(
            "50 refused",
            self.penstock("replay", "--limit", "1/s", "--store", url, "-", input=trace * 2).stdout,
        )
        self.assertEqual([node("DBSIZE") for node in nodes], before)
        self.assertIn(
            "write redis+cluster://",
            self.penstock("take", "1/s", "--store", nodes[0].url, status=2).stderr,
        )


class Valkey(Exact):
    server_program = "valkey-server"


class Keys(FleetCase):
    @judged_when_redis_is_prompt
    def test_every_key_expires_and_none_early_and_none_holds_the_clients_key(self):
        redis = self.redis()
        store = ["--store", f"{redis.url}/3?prefix=app", "--key", "alice"]
        for limit in ("1/10s", "1/10s sliding-log", "1/10s sliding-counter"):
            self.penstock("take", limit, *store)
        self.penstock("ban", "1/s", "--for", "10s", *store)
        self.assertEqual(redis("DBSIZE"), 0)
        found = redis(
            "EVAL",
            "redis.call('SELECT', 3) local t = {} for i, k in ipairs(redis.call('KEYS', '*')) do t[i] = {k, redis.call('PTTL', k)} end return t",
            0,
        )
        [acts] = [row for row in found if ":acts:" in row[0]]
        self.assertIn(acts[1], range(7_190_000, 7_201_001))
        found.remove(acts)
        self.assertEqual(len(found), 5)
        for key, ttl in found:
            self.assertRegex(key, r"^app:1:\{[0-9a-f]{16}\}[0-9a-f]{16}(:10000)?$")
            self.assertIn(ttl, range(7000, 21001))
        self.penstock("take", "1/10s", *store, status=1)
        self.penstock("take", "1/10s", *store, env={"PENSTOCK_KEY_SECRET": "s"})

    @judged_when_redis_is_prompt
    def test_a_foreign_value_fails_that_decision_alone_until_a_reset(self):
        redis = self.redis()
        [server] = self.nodes(redis.url, "[{name: r, limit: 9/h sliding-log, key: caller}]", 1)
        server.call("take", rule="r", key="k")
        record, log = redis.records()
        for key, command in (
            (record, ["SET", record, "P1 junk"]),
            (record, ["SET", record, 17]),
            (record, ["HSET", record, "a", 1]),
            (log, ["SET", log, "x"]),
        ):
            redis("DEL", record, log)
            redis(*command)
            before = redis("DUMP", key)
            answer = server.call("take", rule="r", key="k")
            self.assertEqual(answer.status, 503)
            self.assertIn("data that Penstock did not write", answer.json["detail"])
            many = [{"rule": "r", "key": name} for name in "abck"]
            self.assertEqual(server.post("/v1/take", {"checks": many}).status, 503)
            self.assertEqual(redis("DUMP", key), before)
            self.assertFalse(server.call("take", rule="r", key="other").json["degraded"])
            words = ["--rules", server.rules_path, "--rule", "r", "--key", "k"]
            self.assertIn(f'"{key}"', self.penstock("take", *words, status=2).stderr)
            self.penstock("reset", *words)
            self.assertEqual([redis("GET", record)[:2], redis("EXISTS", log)], ["P1", 0])
            self.assertEqual(server.call("take", rule="r", key="k").json["remaining"], 8)
        server.await_log(re.escape(record))

    def test_a_long_log_is_searched_and_not_walked(self):
        redis = self.redis()
        store = ["--name", "n", "--store", f"{redis.url}?{PATIENT}"]
        self.penstock("pace", "5000/h sliding-log", *store, input="\n" * 3000)
        redis("CONFIG", "RESETSTAT")
        self.penstock("take", "1500/h sliding-log", *store, status=1)
        calls = re.search(r"cmdstat_lindex:calls=(\d+)", redis("INFO", "commandstats"))[1]
        self.assertLess(int(calls), 60)

    @judged_when_redis_is_prompt
    def test_holds_bans_and_shadows_through_the_server(self):
        rules = "[{name: s, limit: 1/h, shadow: true}, {name: w, limit: 1/200ms, wait: 1s, match: {path: /w}}, {name: b, limit: 1/h ban 1d, match: {path: /b}}]"
        one, two = self.nodes(self.redis().url, rules)
        self.assertEqual([server.check("/w").status for server in (one, two, one)], [200] * 3)
        self.assertEqual(one.statuses(2, "/b"), [200, 429])
        self.assertIn(int(two.check("/b").headers["Retry-After"]), range(86380, 86401))
        self.penstock("reset", "--rules", one.rules_path, "--rule", "b", "--key", "127.0.0.1")
        eventually(lambda: two.check("/b").status == 200, "the remembered refusal to end")


class Deployments(FleetCase):
    def refused(self, url, cause, **options):
        """Both the server and a command name the cause, and neither shows the password."""
        for words in (["serve", "--limit", "1/s", "--listen", "0", "--api", "0"], ["take", "1/s"]):
            message = self.penstock(*words, "--store", url, status=2, **options).stderr
            self.assertIn(cause, message)
            self.assertNotIn("s3cr", message)

    def test_passwords_and_the_documented_acl(self):
        redis = self.redis()
        acl = re.search(
            r"ACL SETUSER penstock (.*?)\n\n", (ROOT / "docs/redis.md").read_text(), re.S
        )[1].replace("PASSWORD", "s3cr@/t")
        self.assertEqual(redis("ACL", "SETUSER", "penstock", *acl.split()), "OK")
        redis("CONFIG", "SET", "requirepass", "s3cret")
        host = f"127.0.0.1:{redis.port}/1?{PATIENT}"
        self.penstock("take", "1/h", "--store", f"redis://:s3cret@{host}")
        self.penstock("take", "1/h", "--store", f"redis://penstock:s3cr%40%2Ft@{host}", status=1)
        env = os.environ | {
            "PENSTOCK_REDIS_USER": "penstock",
            "PENSTOCK_REDIS_PASSWORD": "s3cr@/t",
            "TEST_IN_REDIS": redis.url,
        }
        self.penstock(
            "replay",
            "--limit",
            "1/s sliding-log",
            "--store",
            f"redis://{host}",
            "-",
            input="0 a\n1 a\n",
            env=env,
        )
        self.command(BUILD / "tests/test_model", env=env)
        self.refused(f"redis://{host}", "needs a password")
        only_password = os.environ | {"PENSTOCK_REDIS_PASSWORD": "s3cr@/t"}
        self.penstock("peek", "9/h", "--store", f"redis://penstock@{host}", env=only_password)
        self.refused(f"redis://:s3cr-wrong@{host}&on_error=allow", "refused the user or password")
        self.refused(f"redis://{host}&prefix=other", "NOPERM", env=env)
        self.refused(f"redis://:s3cret@127.0.0.1:{redis.port}/99?{PATIENT}", "out of range")
        self.command(
            "redis-cli", "-p", redis.port, "-a", "s3cret", "ACL", "SETUSER", "penstock", "-lrem"
        )
        self.refused(f"redis://{host}", "may not run LREM", env=env)

    def test_wrong_urls(self):
        rows = [
            ("redis:localhost", "starts with redis://"),
            ("redis://", "needs a host"),
            ("redis://user:s3cret", "a port is a number"),
            ("redis://s3cret@127.0.0.1:1", "user:password@"),
            ("redis://:s3cr/t@127.0.0.1:1", "%2F"),
            ("redis://127.0.0.1:1,127.0.0.1:2", "takes one host"),
            ("redis://127.0.0.1:1/x", "is a number"),
            ("redis://127.0.0.1:1/1?db=2", "two different databases"),
            ("redis://127.0.0.1:1?db=", "is a number"),
            ("redis+cluster://127.0.0.1:1?db=2", "only database 0"),
            ("unix://redis.sock", "absolute path"),
            (f"unix://{self.folder}/{'a' * 107}", "at most 107"),
            (f"unix://{self.folder}/a%0Ab", "printable"),
            ("rediss://127.0.0.1:1?ssl_cert_reqs=none", "tls_ca, and the name in it as tls_name"),
            ("redis+sentinel://127.0.0.1:1", "primary's name"),
            ("redis+cluster://127.0.0.1:1/2", "only database 0"),
            ("redis://127.0.0.1:1?timeout=50", "has no unit"),
            ("redis://127.0.0.1:1?password=s3cret", '"password" is unknown'),
            ("redis://127.0.0.1:1?sentinel_password=a&s3cret", "%26"),
            ("redis://127.0.0.1:1?on_error=open", "local, allow, deny or fail"),
            ("redis://127.0.0.1:1?prefix={a}", "prefix has"),
            ("redis://127.0.0.1:1?tls_ca=x", "need rediss://"),
            ("rediss://127.0.0.1:1?tls_ca=none.pem", "No such file"),
        ]
        for url, cause in rows:
            self.refused(url, cause)
        self.assertIn(
            "keep running",
            self.penstock("take", "1/s", "--store", "redis://127.0.0.1:1?sync=1s", status=2).stderr,
        )

    @judged_when_redis_is_prompt
    def test_other_clients_urls(self):
        path = self.folder / "redis socket"
        redis = self.redis("--unixsocket", path)
        redis("CONFIG", "SET", "requirepass", "s3cret")
        host, path = f":s3cret@127.0.0.1:{redis.port}", f":s3cret@{quote(str(path))}"
        databases = [
            [f"redis://{host}?", f"valkey://{host}/0/?", f"redis+unix://{path}?"],
            [f"redis://{host}/1?", f"redis://{host}?db=1&", f"redis://{host}/1/?db=1&"],
            [f"redis://{host}/2?", f"unix://{path}?db=2&", f"valkey+unix://{path}?db=2&"],
        ]
        for urls in databases:
            for url, status in zip(urls, (0, 1, 1), strict=True):
                self.penstock("take", "1/h", "--store", url.rstrip("?&"), status=status)

    @judged_when_redis_is_prompt
    def test_a_redis_before_7_is_named_as_the_cause(self):
        """The reply is what Redis 6.2.6 gives to SCRIPT LOAD."""
        reply = (
            b"-ERR Error compiling script (new function): user_script:1: "
            b"unexpected symbol near '#'\r\n"
        )
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(20)

        def answer():
            with listener.accept()[0] as connection:
                connection.sendall(reply)
                read_to_end(connection)

        with ThreadPoolExecutor(1) as pool:
            pool.submit(answer)
            url = f"redis://127.0.0.1:{listener.getsockname()[1]}"
            message = self.penstock("take", "1/s", "--store", url, status=2).stderr
        self.assertIn("needs Redis 7", message)

    def test_a_slow_resolver_holds_up_nothing_and_is_heard_in_the_end(self):
        url = f"redis://slow.test:{self.redis().port}"
        env = os.environ | {
            "LD_PRELOAD": str(BUILD / "tests/libslow-resolver.so"),
            "RESOLVE_WHEN_EXISTS": str(self.folder / "resolved"),
        }
        take, _ = self.start(PENSTOCK, "take", "1/s", "--store", url, env=env)
        self.assertEqual(take.wait(5), 2)
        rules = f"store: {url}\nrules: [{{name: r, limit: 3/h, key: 'query:k'}}]"
        server = self.serve(rules, env=env)
        server.await_log("its name was not resolved in time")
        self.write("resolved", "")
        self.assert_exact([server])

    def certify(self, name, *flags):
        words = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        words += ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        self.command("openssl", "req", "-x509", *words, *flags, cwd=self.folder)

    def certify_both_ends(self):
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key"]
        self.certify("ca")
        self.certify("client", *signed)
        self.certify("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1,DNS:cache.test")

    def redis_with_tls(self, port):
        flags = ["--tls-port", port, "--tls-ca-cert-file", self.folder / "ca.pem"]
        flags += ["--tls-cert-file", self.folder / "server.pem"]
        return self.redis(*flags, "--tls-key-file", self.folder / "server.key")

    def test_renewed_certificates_are_read_again(self):
        port, at = free_port(), self.folder
        self.certify_both_ends()
        redis = self.redis_with_tls(port)
        files = f"tls_ca={at}/ca.pem&tls_cert={at}/client.pem&tls_key={at}/client.key"
        rules = "[{name: r, limit: 3/h, key: 'query:k'}]"
        servers = self.nodes(f"valkeys://127.0.0.1:{port}?{files}", rules, 1)
        self.assert_exact(servers)

        self.certify("client-ca")
        redis("CONFIG", "SET", "tls-ca-cert-file", at / "client-ca.pem")
        redis("CLIENT", "KILL", "TYPE", "normal")
        self.assertEqual(servers[0].check("/?k=a").headers["Penstock-Degraded"], "?1")
        self.certify("client", "-CA", "client-ca.pem", "-CAkey", "client-ca.key")
        self.assert_exact(servers)

        self.end(redis.process)
        self.certify_both_ends()
        self.redis_with_tls(port)
        self.assert_exact(servers)

    @judged_when_redis_is_prompt
    def test_tls(self):
        port, at = free_port(), self.folder
        self.certify_both_ends()
        self.redis_with_tls(port)
        url = f"rediss://127.0.0.1:{port}?on_error=fail"
        trusting = f"{url}&tls_ca={at}/ca.pem"
        known = f"{trusting}&tls_cert={at}/client.pem&tls_key={at}/client.key"
        self.penstock("take", "1/h", "--store", known)
        self.penstock("take", "1/h", "--store", f"{known}&tls_name=cache.test", status=1)
        self.refused(url, "certificate does not verify")
        self.refused(f"{known}&tls_name=other.test", "hostname mismatch")
        self.refused(trusting, "certificate required")
