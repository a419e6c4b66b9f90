"""FastAPI's dependency, through its test client."""

from in_process import ONE_SLOT, InProcess  # isort: split

from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Header, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.testclient import TestClient
from penstock.fastapi import Penstock, Refused
from starlette.websockets import WebSocketDisconnect


async def hello():
    return "Hello."


class Dependency(InProcess):
    def begin(self, rules=None, **options):
        self.app = FastAPI(title="The shop")
        self.limits = Penstock(self.app, rules and self.write("rules.yaml", rules), **options)
        self.client = TestClient(self.app, raise_server_exceptions=False)
        return self.app, self.limits

    def route(self, path, *limits, view=hello, router=None):
        (router or self.app).get(path, dependencies=list(map(Depends, limits)))(view)

    def test_a_key_uses_other_dependencies(self):
        app, limits = self.begin()

        def user(x_user: str = Header()):
            return x_user

        async def key(name=Depends(user)):  # noqa: B008
            return name

        limit = Depends(limits.limit("2/h", key=key))

        @app.get("/items/{number}")
        def item(number: int, decision=limit):
            return decision.remaining

        self.route("/lambda", limits.limit("1/h", key=lambda request: request.headers["x-user"]))
        for name in ("ann", "bob"):
            answers = [self.client.get(f"/items/{n}", headers={"X-User": name}) for n in range(3)]
            self.assertEqual([answer.json() for answer in answers[:2]], [1, 0])
            self.assertEqual(answers[2].json()["violated-policies"], ["GET:/items/{number}"])
            statuses = self.statuses(2, self.client.get, "/lambda", headers={"X-User": name})
            self.assertEqual(statuses, [200, 429])
        self.assertEqual(self.default_stores(), ["default-The-shop.state"])

    def test_routers_and_mounts_name_their_rules_by_the_whole_pattern(self):
        app, limits = self.begin()
        router, mounted = APIRouter(dependencies=[Depends(limits.limit("1/h"))]), FastAPI()
        self.route("/a", router=router)
        self.route("/b", router=router)
        for prefix in ("/v1", "/v2"):
            app.include_router(router, prefix=prefix)
        self.route("/a", limits.limit("1/h"), router=mounted)
        app.mount("/shops/{shop}", mounted)
        paths = ["/v1/a", "/v1/b", "/v2/a", "/shops/1/a", "/v1/a", "/shops/2/a"]
        self.assertEqual(
            [self.client.get(path).status_code for path in paths], [200] * 4 + [429] * 2
        )
        expected = {"GET:/v1/a", "GET:/v1/b", "GET:/v2/a", "GET:/shops/{shop}/a"}
        self.assertEqual(self.names(limits.rules), expected)

    def test_the_schema_has_the_refusal(self):
        app, limits = self.begin()
        router = APIRouter()
        self.route("/routed", router=router)
        app.include_router(router, dependencies=[Depends(limits.limit("1/h"))])
        self.route("/paid", limits.limit("1/h", refusal={"status": 402}))
        self.route("/free")
        paths = app.openapi()["paths"]
        statuses = {path: sorted(item["get"]["responses"]) for path, item in paths.items()}
        self.assertEqual(
            statuses, {"/routed": ["200", "429"], "/paid": ["200", "402"], "/free": ["200"]}
        )
        self.assertIn("Retry-After", paths["/routed"]["get"]["responses"]["429"]["headers"])
        self.assertNotIn("parameters", paths["/routed"]["get"])

    def test_a_refusal_goes_through_the_handlers_and_the_middleware(self):
        for handled in (None, 429, Refused):
            app, limits = self.begin("rules: [{name: closed, match: {path: /file}, limit: 0/h}]")
            app.add_middleware(CORSMiddleware, allow_origins=["*"])
            if handled:
                app.add_exception_handler(handled, lambda _, e: JSONResponse({"rule": e.rule}, 429))
            self.route("/route", limits.limit("0/h"))
            for path, rule in (("/file", "closed"), ("/route", "GET:/route")):
                answer = self.client.get(path, headers={"Origin": "https://example.com"})
                self.assertEqual((answer.status_code, answer.headers["Penstock-Rule"]), (429, rule))
                self.assertEqual(answer.headers["Access-Control-Allow-Origin"], "*")
                field, value = ("rule", rule) if handled else ("violated-policies", [rule])
                self.assertEqual(answer.json()[field], value)

    def test_a_routes_refusal_undoes_what_the_files_rules_took(self):
        rules = "rules: [{name: site, limit: 5/day, key: 'var:user'}]"
        _, limits = self.begin(rules, variables=lambda _: {"user": "ann"})
        self.route("/", limits.limit("1/day"))
        self.assertRegex(self.client.get("/").headers["RateLimit"], '"site";r=4.*, "GET:/";r=0')
        self.assertEqual(self.statuses(3, self.client.get, "/"), [429] * 3)
        self.assertRegex(self.client.get("/").headers["RateLimit"], '^"GET:/";r=0[^,]*$')
        self.assertEqual(limits.rules.peek("site", "ann").remaining, 4)
        limits.rules.enabled = False
        self.assertEqual(self.client.get("/").status_code, 200)
        limits.rules.enabled = True
        limits.rules.clear()
        self.assertEqual(self.statuses(2, self.client.get, "/"), [200, 429])

    def test_no_ending_keeps_a_slot_of_auto(self):
        _, limits = self.begin(ONE_SLOT)
        self.route("/fail", limits.limit("9/h"), view=lambda: 1 / 0)
        self.route("/refused", limits.limit("0/h"))
        self.route("/wrong-key", limits.limit("9/h", key=lambda: 1 / 0))
        parts = (str(1 / each) for each in (1, 0))
        self.route("/broken-stream", view=lambda: StreamingResponse(parts))
        self.check_no_slot_is_kept(limits.rules, lambda path: self.client.get(path).status_code)

    def test_a_cap_is_released_when_the_response_ends(self):
        app, limits = self.begin()
        cap, seen = limits.limit("1 concurrent", name="cap", key="global"), []

        def look():
            seen.append(limits.rules.peek("cap").remaining)

        async def parts():
            yield b"a"
            look()
            yield b"b"

        def stream(tasks: BackgroundTasks):
            tasks.add_task(look)
            return StreamingResponse(parts())

        @app.websocket("/socket")
        async def socket(connection: WebSocket, _=Depends(cap)):  # noqa: B008
            await connection.accept()
            await connection.receive()

        self.route("/stream", cap, view=stream)
        self.route("/fail", cap, view=lambda: 1 / 0)
        self.assertEqual(self.statuses(2, self.client.get, "/fail"), [500, 500])
        self.assertEqual((self.client.get("/stream").text, seen), ("ab", [0, 1]))
        with self.client.websocket_connect("/socket"):
            self.assertEqual(self.client.get("/stream").status_code, 429)
            with self.assertRaises(WebSocketDisconnect), self.client.websocket_connect("/socket"):
                pass

    def test_mistakes_are_errors(self):
        limits, app = Penstock(), FastAPI()
        self.assertRaisesRegex(ValueError, "fortnight", limits.limit, "5/fortnight")
        self.assertRaisesRegex(TypeError, r"put it in Depends\(\)", limits.limit("1/h"), hello)
        self.route("/", limits.limit("1/h"), router=app)
        self.assertRaisesRegex(RuntimeError, "init_app", TestClient(app).get, "/")
        self.assertRaisesRegex(RuntimeError, "before the app starts", limits.init_app, app)
        limits.init_app(FastAPI())
        self.assertEqual(self.default_stores(), [f"default-{__name__}.state"])
