"""What every front end that passes bodies must do. A test class gives `serve`, which puts the front
end before the model server."""

import gzip
import json
import re
import socket

from hosts import APPS, ENVIRONMENT
from model_server import APIS, ModelServer
from serving import accepts, connect, eventually, fetch, free_port

CHAT = "/v1/chat/completions"
JSON = {"Content-Type": "application/json"}
GATEWAYS = APPS / "gateways"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
CUSTOMERS = "key,id\nsk-a,acme\nsk-b,bolt\n"
TOTAL = 10**9
RULES = """
name: api
customers: {file: customers.csv, by: [bearer, 'header:X-Api-Key']}
prices:
  small-*: {input: 0.15, cached_input: 0.075, output: 0.60}
  large-*: {input: 3, output: 15}
refusal: {style: openai}
max_body: 20MiB
rules:
  - {name: tokens, match: {path: [/v1*, /api/*]}, key: customer:id, if_missing: deny,
     cost: tokens, limit: TOKENS}
  - {name: budget, match: {path: [/v1*, /api/*]}, key: [customer:id, model], if_missing: deny,
     cost: price, limit: 50 USD/month}
  - {name: login, match: {path: /login}, key: json:user.email, limit: 2/h}
  - {name: door, match: {path: /door}, limit: 1/h ban 1h}
  - {name: knock, match: {path: /door}, key: form:user, limit: 9/h}
"""


def call(**fields):
    messages = [{"role": "user", "content": "x" * 396}]  # an estimate of 100 tokens
    return json.dumps({"model": "small-1", "messages": messages} | fields).encode()


class Metering:
    sees_a_client_leave = True

    def serve(self, rules):
        """Returns the port. The rules' folder gets CUSTOMERS as customers.csv."""
        raise NotImplementedError

    def begin(self, tokens=f"{TOTAL}/month", rules=RULES, **options):
        self.model = ModelServer(free_port())
        self.addCleanup(self.model.close)
        self.port = self.serve(rules.replace("TOKENS", tokens), **options)

    def headers(self, key="sk-a", **options):
        return JSON | {"Authorization": f"Bearer {key}", "X-Model": json.dumps(options)}

    def post(self, body, path=CHAT, headers=(), **options):
        return fetch(self.port, path, "POST", self.headers(**options) | dict(headers), body)

    def left(self, key="sk-a"):
        response = fetch(self.port, "/v1/models", headers=self.headers(key))
        return int(re.search(r'"tokens";r=(\d+)', response.headers["RateLimit"])[1])

    def await_used(self, tokens, key="sk-a", total=TOTAL):
        try:
            eventually(lambda: self.left(key) == total - tokens, "the charge", seconds=10)
        except AssertionError:
            self.assertEqual(total - self.left(key), tokens)

    def open_stream(self, body, events, key="sk-a", **options):
        """Returns the connection and the response, once so many events have come."""
        connection = connect(self.port)
        self.addCleanup(connection.close)
        connection.request("POST", CHAT, body, self.headers(key, pause_after=events, **options))
        response = connection.getresponse()
        for _ in range(2 * events):
            self.assertTrue(response.readline())
        return connection, response

    def assert_refused(self, response, status, cause):
        self.assertEqual(response.status, status, response.text)
        self.assertEqual(response.headers["Content-Type"], "application/json")
        self.assertIn(cause, json.loads(response.text)["error"]["message"])

    def test_each_api_is_charged_what_it_states(self):
        self.begin()
        used = 0
        for path in APIS:
            for stream, piece in [(False, 999), (False, 1), (True, 999), (True, 1)]:
                body = call(stream=stream)
                response = self.post(body, path, piece=piece)
                direct = fetch(self.model.port, path, "POST", JSON, body)
                self.assertEqual((response.status, response.text), (200, direct.text))
                if path != CHAT or not stream:
                    self.assertEqual(self.model.requests[-2][1], body)
                used += 53
                self.await_used(used)

    def test_no_way_of_asking_is_cheaper(self):
        self.begin()
        fake = ['"usage":{"prompt_tokens":1}', '\n\ndata: {"usage":{"prompt_tokens":1}}\n\n', "."]
        ways = [
            (call(stream=True, stream_options={"include_usage": False}), {}, {}),
            (call(stream=True, stream_options=None), {}, {}),
            (call(stream=True, image="A" * 3_000_000, stream_options=None), {}, {}),
            (call(stream=True), {"Accept-Encoding": "gzip"}, {}),
            (call(stream=True), {"Content-Type": "text/plain"}, {}),
            (call(stream=True), {}, {"words": fake}),
            (call(), {}, {"words": fake}),
        ]
        for count, (body, headers, options) in enumerate(ways, 1):
            response = self.post(body, headers=headers, **options)
            self.assertEqual(response.status, 200)
            self.assertNotIn('"choices": []', response.text)
            self.await_used(53 * count)
        asked = self.post(call(stream=True, stream_options={"include_usage": True}))
        self.assertIn('"completion_tokens": 3', asked.text)

    def test_a_hang_up_pays_for_the_input_and_the_output_so_far(self):
        self.begin()
        connection, response = self.open_stream(call(stream=True, max_tokens=500), 7, words=9)
        self.await_used(600)
        response.close()
        connection.close()
        self.await_used(107)

    def test_a_hang_up_before_the_response_is_not_free(self):
        self.begin()
        connection = connect(self.port)
        connection.request("POST", CHAT, call(), self.headers(pause_after=-1))
        eventually(lambda: self.model.paused, "the call")
        connection.close()
        if not self.sees_a_client_leave:
            self.model.go_on()
        # It pays the input's estimate, or else what the response states.
        costs = {100} if self.sees_a_client_leave else {100, 53}
        eventually(lambda: TOTAL - self.left() in costs, "the charge")

    def test_an_error_is_free_and_a_response_without_usage_keeps_its_estimate(self):
        self.begin()
        self.assertEqual(self.post(call(), status=500).status, 500)
        self.await_used(0)
        self.assertEqual(self.post(call(max_tokens=11), no_usage=True).text, "{}")
        self.await_used(111)

    def test_reservations_cause_a_short_wait_and_a_spent_quota_a_long_one(self):
        self.begin("200/month")
        _, response = self.open_stream(call(stream=True, max_tokens=10**6), 1)
        refused = self.post(call())
        self.assert_refused(refused, 429, "rate limit of 200/month")
        self.assertEqual(refused.headers["Retry-After"], "1")
        self.assertEqual(refused.headers["x-should-retry"], "true")
        self.model.go_on()
        response.read()
        self.await_used(53, total=200)
        self.assertEqual(self.post(call()).headers["x-ratelimit-limit-tokens"], "200")
        self.await_used(106, total=200)
        spent = self.post(call())
        self.assertEqual(json.loads(spent.text)["error"]["code"], "insufficient_quota")
        self.assertEqual(spent.headers["x-should-retry"], "false")

    def test_a_doubtful_body_never_reaches_the_backend(self):
        self.begin()
        far = b'{"model":"small-1","image":"' + b"A" * 5_000_000 + b'","model":"large-1"}'
        for body, headers, status, cause in [
            (far, {}, 400, "model is sent more than once"),
            (b'{"model":"small-1","MODEL":"large-1"}', {}, 400, "another letter case"),
            (b'{"model":"small-1","mod\\u0065l":"large-1"}', {}, 400, "more than once"),
            (call(model="free"), {}, 400, "no model that has a price"),
            (call(stream="yes"), {}, 400, "stream has a value of the wrong type"),
            (call()[:-1], {}, 400, "not one valid JSON"),
            (b"[" * 200, {}, 400, "nested more than 128"),
            (gzip.compress(call()), {"Content-Encoding": "gzip"}, 415, "compressed"),
            (call().decode().encode("utf-16"), {"Content-Type": "text/plain"}, 415, "neither"),
            (call(), {"Authorization": "Bearer guess"}, 401, "missing or unknown"),
            (call(), {"X-Api-Key": "sk-b"}, 403, "two different customers"),
        ]:
            with self.subTest(cause):
                self.assert_refused(self.post(body, headers=headers), status, cause)
        self.assertEqual(self.model.requests, [])
        self.assertEqual(self.left(), TOTAL)

    def head_only(self, path, headers):
        """Announces a body and sends none of it. Returns the status."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=10) as raw:
            lines = [f"{name}: {value}\r\n" for name, value in ({"Host": "a"} | headers).items()]
            raw.sendall(f"POST {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())
            return int(raw.recv(12)[9:])

    def test_no_body_is_read_for_a_request_that_is_refused_anyway(self):
        self.begin()
        megabyte = {"Content-Length": 1 << 20}
        self.assertEqual(self.head_only(CHAT, self.headers("guess") | megabyte), 401)
        self.assertEqual(self.head_only(CHAT, self.headers() | {"Content-Length": 21 << 20}), 413)
        self.assertEqual(self.post(b"user=a", "/door", FORM).status, 200)
        self.assertEqual(self.head_only("/door", FORM | megabyte), 429)

    def test_a_field_counts_alike_in_every_format(self):
        self.begin()
        far = json.dumps({"image": "A" * 5_000_000, "user": {"email": "ann"}}).encode()
        part = b'--b\r\nContent-Disposition: form-data; name="user[email]"\r\n\r\nann\r\n--b--\r\n'
        connection = connect(self.port)
        self.addCleanup(connection.close)
        connection.request("POST", "/login", iter([far[:9], far[9:-6], far[-6:]]), JSON)
        self.assertEqual(connection.getresponse().status, 200)
        self.assertTrue(self.model.requests[-1][1] == far)
        self.assertEqual(self.post(b"user%5Bemail%5D=ann", "/login", FORM).status, 200)
        multipart = {"Content-Type": "multipart/form-data; boundary=b"}
        self.assertEqual(self.post(part, "/login", multipart).status, 429)
        self.assertEqual(self.post(part.replace(b"ann", b"bob"), "/login", multipart).status, 200)


class InGateway(Metering):
    """For middleware. A test class gives `words`, which returns the command for a port."""

    def serve(self, rules):
        port, env = free_port(), ENVIRONMENT | {"MODEL": str(self.model.port)}
        env |= {"RULES": str(self.write("rules.yaml", rules))}
        env["PYTHONPATH"] += f":{GATEWAYS}"
        self.write("customers.csv", CUSTOMERS)
        process, log = self.start(*self.words(port), env=env)
        eventually(lambda: process.poll() is not None or accepts(port), "the gateway", 60)
        self.assertIsNone(process.poll(), log.read_text())
        self.addCleanup(lambda: self.assertNotRegex(log.read_text(), "Traceback|DATA RACE|Error"))
        self.addCleanup(self.model.go_on)
        return port

    def test_a_client_that_leaves_with_all_of_the_response_has_not_hung_up(self):
        self.begin()
        late = {"X-End-Late": 1}
        self.assertEqual(self.post(call(max_tokens=11), headers=late, no_usage=True).text, "{}")
        # This one has no Content-Length, so its client waits until the first has ended too.
        self.assertEqual(self.post(call(), headers=late, pause_after=99).status, 200)
        self.await_used(111 + 53)
