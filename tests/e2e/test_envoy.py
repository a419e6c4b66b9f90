"""Envoy's rate limit service, through Python's gRPC client, grpcurl and JSON."""

import json
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory, struct_pb2

from fleet import PATIENT, FleetCase
from serving import eventually, fetch
from support import ROOT

PROTOS = ROOT / "src/server/envoy"
SERVICE = "envoy.service.ratelimit.v3"
METHOD = f"{SERVICE}.RateLimitService/ShouldRateLimit"
FILES = subprocess.check_output(["protoc", f"-I{PROTOS}", "-o/dev/stdout", "ratelimit.proto"])
TYPES = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(FILES).file)
Request, Response = TYPES[f"{SERVICE}.RateLimitRequest"], TYPES[f"{SERVICE}.RateLimitResponse"]

CONFIG = """
domain: d
descriptors:
  - {key: k, rate_limit: {unit: year, requests_per_unit: 2}}
  - {key: k, value: exact, rate_limit: {unit: DAY, requests_per_unit: 7}}
  - {key: k, value: "ex*", rate_limit: {unit: month, requests_per_unit: 5}}
  - {key: k, value: "e*", share_threshold: true, rate_limit: {unit: week, requests_per_unit: 9}}
  - {key: k, value: blocked, rate_limit: {unit: second, requests_per_unit: 0}}
  - {key: k, value: free, rate_limit: {unlimited: true, unit: ""}, descriptors: [], shadow_mode: null}
  - {key: k, value: listed}
  - key: a
    descriptors:
      - {key: b, rate_limit: {unit: year, requests_per_unit: 3, name: usual}}
  - key: a
    value: dead-end
    descriptors: [{key: c, rate_limit: {unit: year, requests_per_unit: 1}}]
  - {key: vip, rate_limit: {unit: year, requests_per_unit: 50, replaces: [{name: usual}]}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: remote_address, limit: [2/h, 100/month]}
  - {key: login, limit: 1/min sliding-log ban 1h}
  - {key: tokens, limit: 10/h, charge: true}
  - {key: fleet, rate_limit: {unit: year, requests_per_unit: 1000}}
  - {key: fleet, value: ours, limit: 1000/366d sliding-log}
"""
OK, OVER = "OK", "OVER_LIMIT"


def descriptor(text, **fields):
    """Reads "a=1 b=2"."""
    pairs = [word.split("=") for word in text.split()]
    return {"entries": [{"key": key, "value": value} for key, value in pairs]} | fields


def request(*descriptors, domain="d", **fields):
    listed = [descriptor(each) if isinstance(each, str) else each for each in descriptors]
    return {"domain": domain, "descriptors": listed} | fields


def summary(answer):
    return [
        (
            each["code"],
            each.get("currentLimit", {}).get("requestsPerUnit"),
            each.get("limitRemaining", 0),
        )
        for each in answer["statuses"]
    ]


class EnvoyCase(FleetCase):
    def begin(self, *flags, config=CONFIG, rules=None, **options):
        path = self.write("limits.yaml", config) if isinstance(config, str) else config
        server = self.serve(
            rules, "--envoy-config", path, "--grpc", "127.0.0.1:0", *flags, **options
        )
        server.grpc = int(server.await_log(r"grpc=\S+:(\d+)")[1])
        settings = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 1)]
        server.channel = self.enterContext(
            grpc.insecure_channel(f"127.0.0.1:{server.grpc}", settings)
        )
        server.method = server.channel.unary_unary(
            f"/{METHOD}", Request.SerializeToString, Response.FromString
        )
        self.server = server
        return server

    def send(self, body):
        return json_format.MessageToDict(
            self.server.method(json_format.ParseDict(body, Request()), timeout=20)
        )

    def call(self, *descriptors, **fields):
        return summary(self.send(request(*descriptors, **fields)))

    def assert_fails(self, code, call):
        with self.assertRaises(grpc.RpcError) as raised:
            call()
        self.assertEqual(raised.exception.code().name, code, raised.exception.details())


class Rules:
    """Every rule of matching and counting, for one kind of client."""

    def amount(self, number):
        return {"value": number}

    def test_matching(self):
        self.begin()
        none = (OK, None, 0)
        self.assertEqual(self.call("k=1", domain="other"), [none])
        self.assertEqual(
            self.call("k=exact", "k=exit", "k=end", "k=EXACT"),
            [(OK, 7, 6), (OK, 5, 4), (OK, 9, 8), (OK, 2, 1)],
        )
        self.assertEqual(self.call("k=extra", "k=eel", "k=2"), [(OK, 5, 4), (OK, 9, 7), (OK, 2, 1)])
        self.assertEqual(
            self.call("K=1", "k=listed", "a=1", "k=1 b=1", "a=dead-end b=1"), [none] * 5
        )
        self.assertEqual(
            self.call("a=1 b=23", "a=12 b=3", "k=free"),
            [(OK, 3, 2), (OK, 3, 2), (OK, None, 2**32 - 1)],
        )
        self.assertEqual(self.call("a=1 b=23", "vip=1"), [none, (OK, 50, 49)])
        (status,) = self.send(request("a=1 b=23"))["statuses"]
        self.assertEqual(
            status["currentLimit"], {"requestsPerUnit": 3, "unit": "YEAR", "name": "usual"}
        )
        self.assertEqual(status["limitRemaining"], 1)
        own = descriptor("k=blocked", limit={"requestsPerUnit": 1, "unit": "YEAR"})
        self.assertEqual(self.call(own) + self.call(own), [(OK, 1, 0), (OVER, 1, 0)])
        self.assertEqual(self.call(own, domain="other"), [none])

    def test_counting(self):
        self.begin()
        self.assertEqual(self.call("k=1", "vip=1", hitsAddend=3), [(OVER, 2, 0), (OK, 50, 47)])
        check, back = (
            descriptor("k=1", hitsAddend=self.amount(0)),
            descriptor("k=1", isNegativeHits=True),
        )
        self.assertEqual(self.call(check, hitsAddend=9), [(OVER, 2, 0)])
        self.assertEqual(
            self.call(back) + self.call(check) + self.call(back),
            [(OK, 2, 0), (OK, 2, 0), (OK, 2, 1)],
        )
        self.assertEqual(
            self.call(descriptor("vip=1", hitsAddend=self.amount(2**64 - 1))), [(OVER, 50, 0)]
        )
        self.assertEqual(
            [self.call(descriptor("k=blocked", hitsAddend=self.amount(n)))[0][0] for n in (0, 1)],
            [OK, OVER],
        )
        self.assertEqual(self.call("trial=1") + self.call("trial=1"), [(OK, 1, 0)] * 2)
        for text, period in {
            "k=exact": 86400,
            "k=e": 604800,
            "k=ex": 2592000,
            "k=new": 31536000,
        }.items():
            reset = self.send(request(text))["statuses"][0]["durationUntilReset"]
            seconds = int(reset["seconds"] if isinstance(reset, dict) else reset[:-1])
            self.assertAlmostEqual(seconds, period - time.time() % period, delta=5)

    def test_our_limits(self):
        self.begin()
        self.assertEqual(self.call("login=a", "remote_address=192.0.2.1"), [(OK, 1, 0), (OK, 2, 1)])
        answer = self.send(request("login=a", "remote_address=192.0.2.1"))
        self.assertEqual(
            (answer["overallCode"], summary(answer)), (OVER, [(OVER, 1, 0), (OK, 2, 1)])
        )
        self.assertEqual(answer["responseHeadersToAdd"], [{"key": "Retry-After", "value": "3600"}])
        self.assertEqual(self.call("k=blocked", "remote_address=192.0.2.1")[1], (OK, 2, 1))
        self.assertEqual(
            self.call("tokens=1", hitsAddend=15) + self.call("tokens=1"), [(OVER, 10, 0)] * 2
        )


class PythonClient(Rules, EnvoyCase):
    pass


class OnRedis(Rules, EnvoyCase):
    def begin(self):
        return super().begin("--store", f"{self.redis().url}?{PATIENT}")


class Grpcurl(Rules, EnvoyCase):
    def send(self, body):
        words = [
            "-plaintext",
            "-import-path",
            PROTOS,
            "-proto",
            "ratelimit.proto",
            "-d",
            json.dumps(body),
        ]
        return json.loads(
            self.command(
                self.program("grpcurl"), *words, f"127.0.0.1:{self.server.grpc}", METHOD
            ).stdout
        )


class Json(Rules, EnvoyCase):
    def amount(self, number):
        return str(number)

    def send(self, body):
        response = self.server.post("/json", body)
        self.assertEqual(response.status, {OK: 200, OVER: 429}[response.json["overallCode"]])
        return response.json

    def test_mistakes_and_the_token(self):
        server = self.begin(env=os.environ | {"PENSTOCK_API_TOKEN": "t"})
        self.assertEqual(server.post("/json", request("k=1")).status, 401)
        self.assertEqual(fetch(server.api, "/healthcheck").text, "OK")
        for body in (
            {},
            [],
            request("k=1", hits=1),
            request("k=1", hits_addend=-1),
            request({"entries": 1}),
            request(descriptor("k=1", limit={"unit": "EON"})),
        ):
            self.assertEqual(
                server.post("/json", body, headers={"Authorization": "Bearer t"}).status, 400
            )


class Service(EnvoyCase):
    def test_envoys_own_field_numbers_and_unknown_fields(self):
        method = self.begin().channel.unary_unary(f"/{METHOD}")
        entry = b"\x0a\x01k\x12\x011"
        one = b"\x0a\x06" + entry + b"\x12\x04\x08\x09\x10\x06" + b"\x1a\x02\x08\x04" + b"\x78\x01"
        answer = method(b"\x0a\x01d\x12" + bytes([len(one)]) + one + b"\x7a\x02hi")
        self.assertRegex(
            answer, rb"(?s)^\x08\x01\x12.\x08\x01\x12\x04\x08\x09\x10\x06\x18\x05\x22.\x08"
        )

    def test_health(self):
        check = self.begin().channel.unary_unary("/grpc.health.v1.Health/Check")
        self.assertEqual([check(b""), check(b"\x0a\x09ratelimit")], [b"\x08\x01"] * 2)
        self.assert_fails("NOT_FOUND", lambda: check(b"\x0a\x01x"))

    def test_decisions_show_in_the_metrics_and_top(self):
        server = self.begin(
            rules="refusal: {content_type: text/plain, body: 'by {rule}'}\nrules: []"
        )
        for _ in range(3):
            self.call("k=a-secret")
            answer = server.method(
                json_format.ParseDict(request("remote_address=2001:db8::1"), Request())
            )
        self.assertEqual(answer.raw_body, b"by d.remote_address")
        self.assertEqual(
            server.metric('decisions_total{rule="d.k",verdict="deny",shadow="false"}'), 1
        )
        self.assertEqual(server.metric('checks_total{result="refused"}'), 2)
        clients = eventually(
            lambda: (
                len(rows := json.loads(fetch(server.api, "/v1/top").text)["clients"]) == 2 and rows
            ),
            "top",
        )
        self.assertEqual(
            {row["rule"]: row["client"] for row in clients},
            {"d.k": None, "d.remote_address": "2001:db8::/64"},
        )
        self.assertIn(
            "refused for",
            self.penstock("status", "--api", server.api, "--ip", "2001:db8::1").stdout,
        )
        self.assertNotIn("a-secret", server.log())
        self.assertEqual(server.statuses(4), [200] * 4)

    def test_three_servers_on_one_redis_admit_exactly_the_limit(self):
        url = f"{self.redis().url}?{PATIENT}"
        servers = [self.begin("--store", url) for _ in range(3)]
        for text in ("fleet=theirs", "fleet=ours"):
            message = json_format.ParseDict(request(text), Request())

            def admitted(server, message=message):
                count = 0
                for _ in range(6):
                    calls = [server.method.future(message, timeout=20) for _ in range(100)]
                    count += sum(call.result().overall_code == 1 for call in calls)
                return count

            with ThreadPoolExecutor(3) as pool:
                self.assertEqual(sum(pool.map(admitted, servers)), 1000)

    def test_a_folder_is_watched_and_a_wrong_file_changes_nothing(self):
        (self.folder / "config/..data").mkdir(parents=True)
        self.write("config/.swap", "{")
        self.write("config/d.yaml", CONFIG)
        server = self.begin(config=self.folder / "config")
        self.call("k=1")
        self.write("config/e.yaml", "{domain: e, descriptors: [{key: k, limit: 4/h}]}")
        eventually(lambda: self.call("k=1", domain="e") == [(OK, 4, 3)], "the new file")
        self.write("config/e.yaml", "domain: d")
        server.await_log(r'reload failed.*e.yaml:1: another file also has the domain "d"')
        self.assertEqual(self.call("k=1") + self.call("k=1", domain="e"), [(OK, 2, 0), (OK, 4, 2)])
        (self.folder / "config").rename(self.folder / "old")
        (self.folder / "config").mkdir()
        server.await_log("reload failed.*has become empty")
        self.assertEqual(self.call("k=1", domain="e"), [(OK, 4, 1)])

    def test_a_file_as_helm_writes_it(self):
        limit = "{unit: day, requests_per_unit: 1e+06}"
        self.begin(config=f"---\ndomain: d\ndescriptors: [{{key: k, rate_limit: {limit}}}]\n---\n")
        self.assertEqual(self.call("k=1"), [(OK, 1_000_000, 999_999)])

    def test_a_unit_multiplier_lengthens_the_window(self):
        limit = "{unit: day, unit_multiplier: 300, requests_per_unit: 1}"
        self.begin(config=f"domain: d\ndescriptors: [{{key: k, rate_limit: {limit}}}]")
        (status,) = self.send(request("k=1"))["statuses"]
        window = 300 * 86400
        self.assertAlmostEqual(
            int(status["durationUntilReset"]["seconds"]), window - time.time() % window, delta=30
        )
        self.assertEqual(self.call("k=1"), [(OVER, 1, 0)])

    def test_the_metadata_of_descriptors_that_pass_is_merged(self):
        server = self.begin(
            config="""
            domain: d
            descriptors:
              - key: a
                rate_limit: &once {unit: year, requests_per_unit: 1}
                metadata: {name: a, backends: {a: [1.5, "2", true, null, ""]}}
              - {key: b, rate_limit: *once, metadata: {name: b, backends: {b: {}}, zero: 0}}
              - {key: c, rate_limit: *once}
            """
        )

        def over_grpc(*descriptors):
            answer = server.method(json_format.ParseDict(request(*descriptors), Request()))
            packed = answer.dynamic_metadata.SerializeToString()
            return json_format.MessageToDict(struct_pb2.Struct.FromString(packed))

        both = {"name": "a", "backends": {"a": [1.5, "2", True, None, ""], "b": {}}, "zero": 0}
        self.assertEqual(over_grpc("a=1", "b=1", "c=1"), {"metadata": both})
        self.assertEqual(
            over_grpc("a=1", "b=2"), {"metadata": {"name": "b", "backends": {"b": {}}, "zero": 0}}
        )
        self.assertEqual(over_grpc("a=1", "c=2"), {})
        answer = server.post("/json", request("a=3", "b=3")).json
        self.assertEqual(answer["dynamicMetadata"], {"metadata": both})

    def test_quotas_refuse_only_when_all_are_spent(self):
        self.begin(
            config="""
            domain: d
            descriptors:
              - {key: one, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
              - {key: two, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 2}}
              - {key: none, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 0}}
              - {key: plain, rate_limit: {unit: year, requests_per_unit: 0}}
              - {key: ours, limit: 9/h}
            """
        )
        answers = [self.send(request("one=1", "two=1", "none=1", "ours=1")) for _ in range(3)]
        self.assertEqual([answer["overallCode"] for answer in answers], [OK, OK, OVER])
        self.assertEqual(
            summary(answers[1]), [(OVER, 1, 0), (OK, 2, 0), (OVER, None, 0), (OK, 9, 7)]
        )
        (retry_after,) = answers[2]["responseHeadersToAdd"]
        self.assertLessEqual(int(retry_after["value"]), 60)
        self.assertEqual(self.send(request("two=2", "plain=1"))["overallCode"], OVER)

    def test_an_ipv6_client_is_its_network(self):
        config = """
            domain: d
            descriptors:
              - {key: remote_address, limit: 9/d}
              - {key: remote_address, value: "2001:DB8:A:0::1", limit: 20/d}
              - {key: remote_address, value: "2001:db8:a::/64", limit: 30/d}
              - {key: remote_address, value: "2001:db8:b:*", limit: 40/d}
              - {key: masked_remote_address, limit: 9/d}
            """
        self.begin(config=config)

        def left(key, values, **fields):
            calls = [descriptor(f"{key}={value}", **fields) for value in values.split()]
            return [self.call(call)[0][2] for call in calls]

        plain, masked = "remote_address", "masked_remote_address"
        self.assertEqual(left(plain, "2001:db8::1 2001:db8::2 2001:db8:0:1::1"), [8, 7, 8])
        self.assertEqual(left(plain, "192.0.2.1 ::ffff:192.0.2.1 ::ffff:192.0.2.2"), [8, 7, 8])
        self.assertEqual(left(plain, "2001:db8:a::1 2001:db8:a::2 2001:db8:a::3"), [19, 29, 28])
        self.assertEqual(left(plain, "2001:db8:b::1 2001:db8:b::2 2001:db8:b:1::"), [39, 38, 39])
        self.assertEqual(left(plain, "no:address no:address no:other"), [8, 7, 8])
        self.assertEqual(left(masked, "2001:db8::1/128 2001:db8::2/128 2001:db8::/48"), [8, 7, 8])
        own = {"requestsPerUnit": 5, "unit": "YEAR"}
        self.assertEqual(left(plain, "2001:db8::1 2001:db8::2", limit=own), [4, 3])
        self.begin(config=config, rules="ipv6_prefix: 128\nrules: []")
        self.assertEqual(left(plain, "2001:db8::1 2001:db8::2 2001:db8::1"), [8, 8, 7])

    def test_mistakes_in_a_file(self):
        limit = "rate_limit: {unit: day, requests_per_unit: 1"
        for text, message in {
            "key: k, vlaue: v": 'the nearest is "value"',
            "key: ''": "has no key",
            "key: k}, {key: k, value: null": "the same key",
            "key: k, rate_limit: {unit: eon}": '"eon" is not a unit',
            "key: k, rate_limit: {unit: day, unlimited: true}": "either a unit",
            f"key: k, {limit}, name: n, replaces: [{{name: n}}]}}": "replaces itself",
            f"key: k, {limit}, replaces: [{{name: ''}}]}}": "has no name",
            "key: k, value: v, share_threshold: true": "with a *",
            "key: k, quota_mode: true, limit: 1/s": "quota_mode needs",
            f"key: k, {limit}, unit_multiplier: 0}}": "a whole number from 1",
            f"key: k, {limit}, unit_multiplier: 4000000000}}": "too long",
            f"key: k, {limit}}}, metadata: text": "needs a map",
            f"key: k, {limit}}}, metadata: {{a: 1, a: 2}}": "twice",
            "key: k, limit: 1 concurrent": "cannot have a cap",
            f"key: k, limit: 1/s, {limit}}}": "keep one",
        }.items():
            path = self.write("wrong.yaml", f"domain: d\ndescriptors: [{{{text}}}]")
            error = self.penstock("check", "--envoy-config", path, status=2).stderr
            self.assertRegex(error, rf"wrong.yaml:2: .*{re.escape(message)}")
        path = self.write("d.yaml", "{domain: d, descriptors: [{key: k, detailed_metric: true}]}")
        self.assertIn("are ignored", self.penstock("check", "--envoy-config", path).stderr)
        self.penstock("check", "--strict", "--envoy-config", ROOT / "proxies/envoy-limits.yaml")

    def test_limits_on_a_call(self):
        server = self.begin()
        self.assertEqual(len(self.call(*(f"k={i}" for i in range(64)))), 64)
        self.assert_fails("RESOURCE_EXHAUSTED", lambda: self.call(*["k=1"] * 65))
        self.assert_fails("RESOURCE_EXHAUSTED", lambda: self.call("k=1 " * 65))
        self.assert_fails("RESOURCE_EXHAUSTED", lambda: self.call("k=" + "x" * 70_000))
        self.assert_fails("INVALID_ARGUMENT", self.call)
        self.assert_fails("INTERNAL", lambda: server.channel.unary_unary(f"/{METHOD}")(b"\x0a\x7f"))
        self.assert_fails("UNIMPLEMENTED", lambda: server.channel.unary_unary("/a.B/C")(b""))
        message = json_format.ParseDict(request("k=" + "x" * 5000), Request())
        self.assert_fails(
            "UNIMPLEMENTED", lambda: server.method(message, compression=grpc.Compression.Gzip)
        )

        def own(count):
            return descriptor(f"k={count}", limit={"requestsPerUnit": count, "unit": "HOUR"})

        for start in range(0, 1024, 64):
            self.call(*map(own, range(start, start + 64)))
        self.assert_fails("RESOURCE_EXHAUSTED", lambda: self.call(own(1024)))
        self.assertEqual(self.call(own(1023), "k=new")[1], (OK, 2, 1))
        self.assertNotEqual(self.call(own(1024), own(0))[1][0], OK)

    def test_stopping_answers_every_call_that_it_has_taken(self):
        store = f"file:{self.folder}/state?size=1MiB"
        server = self.begin(
            "--store", store, config="{domain: d, descriptors: [{key: k, limit: 100000000/year}]}"
        )
        message, answered = json_format.ParseDict(request("k=1"), Request()), 0
        threading.Timer(0.3, server.process.terminate).start()
        while server.process.poll() is None:
            for call in [server.method.future(message, timeout=20) for _ in range(50)]:
                answered += call.code().name == "OK"
                self.assertRegex(call.details() or "connect", "connect", call.code())
        self.begin("--store", store, config=self.folder / "limits.yaml")
        self.assertEqual(self.call("k=1")[0][2], 100_000_000 - answered - 1)
