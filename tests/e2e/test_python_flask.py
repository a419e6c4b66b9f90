"""The Flask extension, through Flask's test client."""

import asyncio
import itertools

from in_process import ONE_SLOT, InProcess  # isort: split

import penstock
from flask import Blueprint, Flask, Response, request
from flask.views import MethodView
from penstock.flask import Penstock, Refused

from serving import eventually
from support import PENSTOCK


class Extension(InProcess):
    def begin(self, rules=None, **options):
        self.app = Flask("shop")
        self.app.logger.disabled = True
        self.limits = Penstock(self.app, rules and self.write("rules.yaml", rules), **options)
        self.client = self.app.test_client()
        return self.app, self.limits

    def route(self, path, *decorators, view=lambda **_: "Hello.", **options):
        for decorator in reversed(decorators):
            view = decorator(view)
        self.app.add_url_rule(path, path, view, **options)

    def test_a_key_from_the_request(self):
        with self.assertLogs("penstock", "INFO") as logs:
            app, limits = self.begin()
        self.assertNotIn("no rules", str(logs.output))

        @app.post("/login")
        @limits.limit("2/h ban 3h", key=lambda: (request.remote_addr, request.form["user"]))
        def login():
            return str(limits.decision.remaining)

        self.assertEqual(self.client.post("/login", data={"user": "ann"}).text, "1")
        self.assertEqual(
            self.statuses(2, self.client.post, "/login", data={"user": "ann"}), [200, 429]
        )
        refused = self.client.post("/login", data={"user": "ann"})
        self.assertEqual(refused.json["violated-policies"], ["POST:/login"])
        self.assertEqual(refused.headers.getlist("Penstock-Rule"), ["POST:/login"])
        self.assertEqual(refused.headers.getlist("Content-Type"), ["application/problem+json"])
        self.assertGreater(int(refused.headers["Retry-After"]), 10_000)
        self.assertEqual(self.client.post("/login", data={"user": "bob"}).status_code, 200)
        self.assertEqual(self.client.post("/login").status_code, 400)
        self.assertEqual(self.default_stores(), ["default-shop.state"])

    def test_a_refusal_goes_through_the_handlers_and_after_request(self):
        rules = """rules:
  - {name: closed, match: {path: /file}, limit: 0/h}
  - {name: paid, match: {path: /paid}, limit: 0/h, refusal: {status: 402}}
  - {name: keyed, match: {path: /keyed}, limit: 1/h, key: 'header:K', if_missing: deny}"""
        for handled, statuses in ((429, {429}), (Refused, {429, 402, 403}), (403, {403})):
            app, limits = self.begin(rules)
            self.route("/route", limits.limit("0/h"))
            app.register_error_handler(handled, lambda e: ({"rule": e.rule}, e.status_code))
            app.after_request(lambda response: response.headers.add("Cors", "*") or response)
            for path, status, rule in (
                ("/file", 429, "closed"),
                ("/paid", 402, "paid"),
                ("/keyed", 403, "keyed"),
                ("/route", 429, "GET:/route"),
            ):
                answer = self.client.get(path)
                self.assertEqual((answer.status_code, answer.headers["Cors"]), (status, "*"))
                self.assertEqual(answer.json.get("rule"), rule if status in statuses else None)
                self.assertEqual(answer.headers.getlist("Penstock-Rule"), [rule])

    def test_a_routes_refusal_undoes_what_was_taken_before(self):
        _, limits = self.begin("x_ratelimit_headers: true\nrules: [{name: site, limit: 5/day}]")
        self.route("/", limits.limit("9/day", name="outer"), limits.limit("1/day"))
        headers = self.client.get("/").headers
        self.assertRegex(headers["RateLimit"], '^"site";r=4.*, "outer";r=8.*, "GET:/";r=0')
        self.assertEqual(headers.getlist("X-RateLimit-Remaining"), ["0"])
        self.assertEqual(self.statuses(6, self.client.get, "/"), [429] * 6)
        (shown,) = self.client.get("/").headers.getlist("RateLimit")
        self.assertRegex(shown, '^"GET:/";r=0[^,]*$')
        left = [limits.rules.peek(name, "127.0.0.1").remaining for name in ("site", "outer")]
        self.assertEqual(left, [4, 8])

    def test_a_name_counts_a_request_once_for_each_key(self):
        _, limits = self.begin()
        self.route("/twice", limits.limit("2/h", name="a"), limits.limit("2/h", name="a"))
        by = [limits.limit("1/h", name="b", key=lambda n=n: request.args[n]) for n in "xxy"]
        self.route("/keys", *by)
        self.assertEqual(self.statuses(3, self.client.get, "/twice"), [200, 200, 429])
        statuses = [self.client.get(f"/keys?x={x}&y=0").status_code for x in (1, 2)]
        self.assertEqual(statuses, [200, 429])

    def test_no_ending_keeps_a_slot_of_auto(self):
        _, limits = self.begin(ONE_SLOT)
        self.route("/fail", limits.limit("9/h"), view=lambda: 1 / 0)
        self.route("/refused", limits.limit("0/h"))
        self.route("/wrong-key", limits.limit("9/h", key=lambda: 1 / 0))
        self.route("/broken-stream", view=lambda: Response(str(1 / each) for each in (1, 0)))
        self.check_no_slot_is_kept(limits.rules, lambda path: self.client.get(path).status_code)

    def test_it_undoes_those_of_middleware_further_out(self):
        app, limits = self.begin()
        self.route("/", limits.limit("1/day"))
        outer = penstock.Rules(self.write("outer.yaml", "rules: [{name: site, limit: 5/day}]"))
        app.wsgi_app = penstock.wsgi.PenstockMiddleware(app.wsgi_app, outer)
        self.assertEqual(self.statuses(3, self.client.get, "/"), [200, 429, 429])
        as_a_server = {"environ_overrides": {"SERVER_SOFTWARE": "any"}, "buffered": True}
        self.assertNotIn('"site"', self.client.get("/", **as_a_server).headers["RateLimit"])
        self.assertEqual(outer.peek("site", "127.0.0.1").remaining, 4)

    def test_no_order_of_decorators_drops_a_limit(self):
        app, limits = self.begin()
        blueprint = Blueprint("part", __name__)

        @limits.limit("1/h")
        @app.get("/above")
        def above():
            return ""

        @limits.limit("1/h")
        @blueprint.get("/both")
        @limits.limit("5/h")
        def both():
            return ""

        app.register_blueprint(blueprint)
        by = [limits.limit("1/h", key=lambda name=name: request.args[name]) for name in "ab"]
        self.route("/twins", *by)
        self.route("/limited", limits.limit("1/h"))
        self.route("/same-view-but-free")
        self.assertEqual(self.client.options("/above").status_code, 200)
        for path in ("/above", "/both", "/limited"):
            self.assertEqual(self.statuses(2, self.client.get, path), [200, 429], path)
        self.assertEqual(self.statuses(2, self.client.get, "/same-view-but-free"), [200, 200])
        queries = "a=1&b=2", "a=2&b=1", "a=3&b=1", "a=1&b=3"
        statuses = [self.client.get(f"/twins?{query}").status_code for query in queries]
        self.assertEqual(statuses, [200, 200, 429, 429])
        self.assertRaisesRegex(RuntimeError, "before you register", limits.limit("1/h"), blueprint)
        self.assertRaisesRegex(TypeError, "one or more texts", limits.limit, above)

    def test_blueprints_classes_and_async_views(self):
        app, limits = self.begin()
        blueprint = limits.limit("1/h")(Blueprint("part", __name__))
        blueprint.add_url_rule("/a", "a", lambda: "")
        blueprint.add_url_rule("/b", "b", lambda: "")
        app.register_blueprint(blueprint, url_prefix="/part")

        @limits.limit("3/h")
        class Item(MethodView):
            decorators = (limits.limit("9/h"),)

            @limits.limit("1/h")
            def get(self):
                return ""

            @limits.limit("1/h")
            def post(self):
                return ""

            def put(self):
                return ""

        async def key():
            return "all"

        async def view():
            await asyncio.sleep(0)
            return ""

        app.add_url_rule("/item", view_func=Item.as_view("item"))
        self.route("/async", limits.limit("1/h", key=key), view=view)
        self.route("/async-key", limits.limit("1/h", key=key))
        self.assertEqual(self.client.options("/part/a").status_code, 200)
        for path in ("/part/a", "/part/b", "/item", "/async", "/async-key"):
            self.assertEqual(self.statuses(2, self.client.get, path), [200, 429], path)
        self.assertEqual(self.client.head("/item").status_code, 429)
        self.assertEqual(self.statuses(2, self.client.post, "/item"), [200, 429])
        self.assertEqual(self.statuses(2, self.client.put, "/item"), [200, 429])
        of_item = {"GET,POST,PUT:/item", "GET,POST,PUT:/item#2", "GET:/item", "POST:/item"}
        self.assertLessEqual(of_item | {"GET:/part/a"}, self.names(limits.rules))

    def test_a_client_cannot_add_rules(self):
        app, limits = self.begin()
        self.route("/users/<name>", limits.limit("99/h"))
        app.register_error_handler(404, limits.limit("5/h")(lambda _: ("", 404)))
        for number in range(9):
            self.client.get(f"/users/{number}")
            self.client.open("/users/1", method=f"M{number}")
            last = self.client.open(f"/{number}", method=f"M{number}")
        self.assertEqual(last.status_code, 429)
        self.assertEqual(len(self.names(limits.rules)), 2)

    def test_the_options_of_a_limit(self):
        _, limits = self.begin(variables=lambda: {"user": request.args.get("user")})
        self.route("/cost", limits.limit("10/h", cost=lambda: int(request.args["n"])))
        self.route("/staff", limits.limit("0/h", unless=lambda: "staff" in request.args))
        self.route("/form", limits.limit("0/h", methods=["POST"]), methods=["GET", "POST"])
        self.route("/user", limits.limit("1/h", key="var:user"))
        self.route("/one", limits.limit("1/h", name="shared"))
        self.route("/two", limits.limit("1/h", name="shared"))
        self.route(
            "/failed", limits.limit("1/h", count_on=[401]), view=lambda: ("", request.args["s"])
        )
        expected = {"/cost?n=7": 200, "/cost?n=4": 429, "/cost?n=3": 200, "/staff?staff": 200}
        expected |= {"/staff": 429, "/form": 200, "/user?user=a": 200, "/user?user=b": 200}
        expected |= {"/user?user=a&": 429, "/one": 200, "/two": 429, "/failed?s=200": 200}
        expected |= {"/failed?s=401": 401, "/failed?s=204": 429}
        self.assertEqual({path: self.client.get(path).status_code for path in expected}, expected)
        self.assertEqual(self.client.post("/form").status_code, 429)

    def test_a_cap_is_released_when_the_response_ends(self):
        _, limits = self.begin()
        cap = limits.limit("1 concurrent", name="cap")
        self.route("/", cap)
        self.route("/fail", cap, view=lambda: 1 / 0)
        self.route("/stream", cap, view=lambda: Response(iter("abc")))
        self.route("/endless", cap, view=lambda: Response(itertools.repeat("a")))
        self.assertEqual(self.statuses(2, self.client.get, "/fail"), [500, 500])
        self.app.testing = True
        self.assertRaises(ZeroDivisionError, self.client.get, "/fail")
        self.assertEqual(self.client.get("/stream").text, "abc")
        with self.client.get("/endless") as endless:
            self.assertEqual((endless.status_code, self.client.get("/").status_code), (200, 429))
        self.assertEqual(self.client.get("/").status_code, 200)

    def test_the_rules_read_a_body_before_the_view_does(self):
        self.begin("rules: [{name: names, limit: 1/h, key: 'form:user'}, {name: ip, limit: 9/h}]")
        self.route("/", view=lambda: request.form["user"], methods=["POST"])
        answers = [self.client.post("/", data={"user": user}) for user in ("ann", "bob", "ann")]
        self.assertEqual([answer.status_code for answer in answers], [200, 200, 429])
        self.assertEqual(answers[1].text, "bob")

    def test_a_wrong_limit_fails_as_it_is_written(self):
        limit = Penstock().limit
        self.assertRaisesRegex(ValueError, "fortnight", limit, "5/fortnight")
        self.assertRaisesRegex(ValueError, "fortnight", limit, "5/fortnight", key="customer:id")
        self.assertRaisesRegex(ValueError, "wiat", limit, "5/h", wiat="1s")
        self.assertRaisesRegex(ValueError, "nonsense", limit, "5/h", key="nonsense")
        self.assertRaisesRegex(ValueError, "only in a rules file", limit, "auto")
        self.assertRaisesRegex(ValueError, "HTTP methods", limit, "5/h", methods=["PSOT"])
        self.assertRaisesRegex(TypeError, "the first argument is the app", Penstock, "rules.yaml")
        _, limits = self.begin()
        limits.limit("1/h", name="taken")
        self.assertRaisesRegex(ValueError, "taken", limits.limit, "2/h", name="taken")

    def test_an_app_factory_and_a_test_suite(self):
        limits, blueprint = Penstock(), Blueprint("part", __name__)
        blueprint.get("/")(limits.limit("1/h", name="home")(lambda: str(limits.decision.remaining)))

        def create_app(initializes=True, **config):
            app = Flask("shop")
            app.config.update(TESTING=True, PENSTOCK_STORE="memory:", **config)
            app.register_blueprint(blueprint)
            if initializes:
                limits.init_app(app)
            return app

        first, second = create_app(), create_app()
        for app in (first, second):
            self.assertEqual(self.statuses(2, app.test_client().get, "/"), [200, 429])
        with first.app_context():
            limits.rules.clear()
        self.assertEqual(
            [app.test_client().get("/").status_code for app in (first, second)], [200, 429]
        )
        second.config["PENSTOCK_ENABLED"] = False
        self.assertEqual(second.test_client().get("/").text, "None")
        off = create_app(PENSTOCK_ENABLED=False)
        self.assertEqual(self.statuses(2, off.test_client().get, "/"), [200, 200])
        off.config["PENSTOCK_ENABLED"] = True
        self.assertEqual(self.statuses(2, off.test_client().get, "/"), [200, 429])
        self.assertRaisesRegex(RuntimeError, "init_app", create_app(False).test_client().get, "/")
        self.assertEqual(self.default_stores(), [])

    def test_a_program_shares_a_routes_counts(self):
        _, limits = self.begin()
        key = lambda: (request.remote_addr, request.args["user"])  # noqa: E731
        self.route("/", limits.limit("2/h", key=key, name="login"))
        for address in ("192.0.2.1", "2001:db8::1", "::ffff:192.0.2.2"):
            options = {"query_string": {"user": "a+b"}, "environ_base": {"REMOTE_ADDR": address}}
            self.assertTrue(limits.rules.take("login", (address, "a+b")))
            self.assertEqual(self.statuses(2, self.client.get, "/", **options), [200, 429])
            self.assertTrue(limits.rules.reset("login", (address, "a+b")).found)
            self.assertEqual(self.client.get("/", **options).status_code, 200)

    def test_an_operator_finds_a_named_limit_through_the_rules_file(self):
        _, limits = self.begin("rules: [{name: site, limit: 9/h}]")
        self.route("/", limits.limit("1/h", name="search"))
        self.assertEqual(self.statuses(2, self.client.get, "/"), [200, 429])
        where = "--rules", self.folder / "rules.yaml"
        eventually(lambda: "search" in self.penstock("top", *where).stdout, "the rule", 10)
        who = "--rule", "search", "--ip", "127.0.0.1"
        peek = [PENSTOCK, "peek", *where, *who]
        eventually(lambda: self.command(*peek, status=None).returncode == 1, "the route", 10)
        self.penstock("reset", *where, *who)
        self.penstock("take", *where, *who)
        self.assertEqual(self.client.get("/").status_code, 429)
        self.penstock("reset", *where, *who)
        self.assertEqual(self.client.get("/").status_code, 200)
        self.penstock("ban", *where, *who, "--for", "1h")
        self.assertTrue(limits.rules.peek("search", "127.0.0.1").banned)
        wrong = self.penstock("reset", *where, "--rule", "serch", "--ip", "127.0.0.1", status=2)
        self.assertIn('no rule "serch"', wrong.stderr)
