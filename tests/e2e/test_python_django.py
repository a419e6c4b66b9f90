"""Django's middleware and decorator, through its test clients."""

import asyncio
import itertools
import sys
import types
import unittest

from in_process import ONE_SLOT, InProcess  # isort: split

import django
from django import conf, db
from django.conf.urls.i18n import i18n_patterns
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.test import AsyncClient, Client, RequestFactory, override_settings
from django.test.utils import CaptureQueriesContext
from django.urls import clear_url_caches, path
from django.utils.decorators import method_decorator
from django.views import View
from penstock.django import get_rules, limit

OURS = "penstock.django.PenstockMiddleware"
SESSIONS = "django.contrib.sessions.middleware.SessionMiddleware"
USERS = "django.contrib.auth.middleware.AuthenticationMiddleware"
urls = sys.modules["shop.urls"] = types.ModuleType("shop.urls")
serial = itertools.count()


def setUpModule():
    conf.settings.configure(
        ROOT_URLCONF="shop.urls",
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="for the tests",
        MIDDLEWARE=[SESSIONS, USERS, OURS],
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": "file:shop?mode=memory&cache=shared",
            }
        },
        LOGGING={
            "version": 1,
            "disable_existing_loggers": False,
            "loggers": {"django": {"level": "CRITICAL"}},
        },
    )
    django.setup()
    call_command("migrate", verbosity=0)


def hello(request, **_):
    return HttpResponse(str(request.penstock.remaining))


async def hello_async(request):
    return HttpResponse(str(request.penstock.remaining))


class Project(InProcess):
    def configure(self, **values):
        overridden = override_settings(**values)
        overridden.enable()
        self.addCleanup(overridden.disable)

    def begin(self, views, rules=None, **values):
        if rules:
            values["PENSTOCK_RULES"] = self.write("rules.yaml", rules)
        self.configure(**{"PENSTOCK_NAME": f"shop-{next(serial)}"} | values)
        urls.urlpatterns = [path(route, view) for route, view in views.items()]
        clear_url_caches()
        self.client = self.new_client()

    def new_client(self):
        return Client(raise_request_exception=False)

    def send(self, method, *words, **options):
        return self.client.generic(method, *words, **options)

    def get(self, path):
        return self.send("GET", path)

    def sign_in(self, name):
        from django.contrib.auth.models import User

        user, _ = User.objects.get_or_create(username=name)
        self.client.force_login(user)
        return user


class InBothHandlers:
    def test_var_user_is_the_signed_in_user(self):
        views = {"": hello, "sync": limit("1/h", key="var:user")(hello)}
        views["async"] = limit("1/h", key=lambda request: request.user.username)(hello_async)
        self.begin(views, "rules: [{name: users, key: 'var:user', limit: 3/h}]")
        for name in ("ann", "bob"):
            user = self.sign_in(name)
            for route in ("/sync", "/async"):
                self.assertEqual(self.statuses(3, self.get, route), [200, 429, 429])
            self.assertEqual(get_rules().peek("users", user.pk).remaining, 1)
            self.assertEqual((self.get("/").content, self.get("/").status_code), (b"0", 429))

    def test_a_refusal_shows_no_take_that_was_undone(self):
        self.begin({"": limit("1/h")(hello)}, "rules: [{name: site, limit: 3/h}]")
        self.assertRegex(self.get("/")["RateLimit"], '^"site";r=2.*, "/";r=0')
        self.assertRegex(self.get("/")["RateLimit"], '^"/";r=0[^,]*$')

    def test_no_ending_keeps_a_slot_of_auto(self):
        views = {
            "fail": limit("9/h")(lambda _: 1 / 0),
            "refused": limit("0/h")(hello),
            "wrong-key": limit("9/h", key=lambda _: 1 / 0)(hello_async),
            "broken-stream": lambda _: StreamingHttpResponse(str(1 / each) for each in (1, 0)),
        }
        self.begin(views, ONE_SLOT)
        self.check_no_slot_is_kept(get_rules(), lambda path: self.get(path).status_code)

    def test_the_app_writes_the_refusal(self):
        def refusal_view(request, refused):
            return JsonResponse({"rule": refused.rule}, status=refused.status_code)

        views = {"sync": limit("0/h")(hello), "async": limit("0/h")(hello_async)}
        self.begin(views, "rules: [{name: closed, match: {path: /é}, limit: 0/h}]")
        rules = {"/%C3%A9": "closed", "/sync": "/sync", "/async": "/async"}
        if isinstance(self.client, AsyncClient):
            del rules["/%C3%A9"]  # Django's own test client decodes it twice.
        for route, rule in rules.items():
            self.assertEqual(self.get(route).json()["violated-policies"], [rule])
        self.configure(PENSTOCK_REFUSAL_VIEW=refusal_view)
        for route, rule in rules.items():
            answer = self.get(route)
            self.assertEqual((answer.status_code, answer.json()), (429, {"rule": rule}))
            self.assertEqual(answer["Penstock-Rule"], rule)

    def test_classes_and_a_client_that_invents_methods(self):
        @limit("3/h")
        class Item(View):
            @limit("1/h")
            def get(self, request, number):
                return HttpResponse()

            @method_decorator(limit("1/h"))
            def post(self, request, number):
                return HttpResponse()

        views = {"items/<number>": Item.as_view(), "any/<number>": limit("99/h")(hello)}
        views["form"] = limit("0/h", methods=["POST"])(hello)
        self.begin(views)
        for method in ("GET", "POST"):
            self.assertEqual(
                [self.send(method, f"/items/{n}").status_code for n in (1, 2)], [200, 429]
            )
        self.assertEqual(self.statuses(2, self.send, "PUT", "/items/1"), [405, 429])
        self.assertEqual([self.send(m, "/form").status_code for m in ("GET", "POST")], [200, 429])
        for number in range(5):
            self.send(f"M{number}", f"/any/{number}")
        expected = {"/items/<number>", "GET:/items/<number>", "POST:/items/<number>", "POST:/form"}
        self.assertEqual(
            {name for name in self.names(get_rules()) if "/" in name}, expected | {"/any/<number>"}
        )

    @unittest.skipIf(django.VERSION < (4, 1), "this Django has no async class-based views")
    def test_async_classes(self):
        class Base(View):
            async def get(self, request):
                return HttpResponse()

        by_user = limit("1/h", key="var:user")
        first = by_user(type("First", (Base,), {}))
        second = method_decorator(by_user, name="dispatch")(type("Second", (Base,), {}))
        self.begin({"a": first.as_view(), "b": second.as_view(), "c": by_user(Base.as_view())})
        self.sign_in("ann")
        for route in ("/a", "/b", "/c"):
            self.assertEqual(self.statuses(2, self.get, route), [200, 429])

    def test_a_cap_is_released_when_the_response_ends(self):
        cap = limit("1 concurrent", name="cap")
        views = {"": cap(hello), "fail": cap(lambda _: 1 / 0)}
        views["stream"] = cap(lambda _: StreamingHttpResponse(iter("abc")))
        self.begin(views)
        self.assertEqual(self.statuses(2, self.get, "/fail"), [500, 500])
        for end in (list, lambda response: response.close()):
            stream = self.get("/stream")
            self.assertEqual((stream.status_code, self.get("/").status_code), (200, 429))
            end(stream)
            self.assertEqual(self.get("/").status_code, 200)

    def test_a_test_suite_clears_the_counts_and_turns_limiting_off(self):
        self.begin({"": limit("1/h")(hello)}, "rules: [{name: site, limit: 1/h}]")
        self.assertEqual(self.statuses(2, self.get, "/"), [200, 429])
        with override_settings(PENSTOCK_ENABLED=False):
            self.assertEqual(self.get("/").content, b"None")
        self.assertEqual(self.get("/").status_code, 429)
        get_rules().clear()
        self.assertEqual(self.statuses(2, self.get, "/"), [200, 429])


class Asgi(InBothHandlers, Project):
    def new_client(self):
        return AsyncClient(raise_request_exception=False)

    def send(self, *words, **options):
        async def sent():
            return await self.client.generic(*words, **options)

        return asyncio.run(sent())


class Wsgi(InBothHandlers, Project):
    def test_the_user_is_looked_up_only_for_a_rule_that_reads_it(self):
        self.begin(
            {"": limit("9/h")(hello), "user": limit("9/h", key="var:user")(hello)},
            "rules: [{name: a, limit: 9/h}]",
        )
        self.sign_in("ann")
        for route, count in (("/user", 1), ("/", 0)):
            with CaptureQueriesContext(db.connection) as queries:
                self.assertEqual(self.get(route).status_code, 200)
            self.assertEqual(len(queries), count)

    def test_the_store_is_named_after_the_project(self):
        self.begin({"": limit("1/h")(hello)}, PENSTOCK_NAME=None)
        self.assertEqual(self.statuses(2, self.get, "/"), [200, 429])
        self.assertEqual(self.default_stores(), ["default-shop.state"])

    def test_the_test_client_is_not_taken_for_one_of_several_workers(self):
        self.begin({"": limit("1/h")(hello)}, PENSTOCK_STORE="memory:")
        with self.assertLogs("penstock", "INFO") as logs:
            self.assertEqual(self.statuses(2, self.get, "/"), [200, 429])
        self.assertNotIn("whole limit", str(logs.output))

    def test_a_wrong_order_of_middleware_is_an_error(self):
        self.begin({"": hello}, "rules: [{name: users, key: 'var:user', limit: 3/h}]")
        for entries, text in (([SESSIONS, OURS, USERS], "put penstock"), ([OURS], "has no user")):
            with override_settings(MIDDLEWARE=entries):
                self.assertRaisesRegex(ImproperlyConfigured, text, Client().get, "/")

    def test_the_decorator_needs_no_middleware(self):
        view = limit("1/h")(hello)
        self.begin({"": view}, MIDDLEWARE=[])
        self.assertIn('"/";r=0', self.get("/")["RateLimit"])
        self.assertEqual(self.get("/").status_code, 429)
        self.assertEqual([view(RequestFactory().get("/")).status_code for _ in "ab"], [200, 429])
        self.assertRaisesRegex(ValueError, "fortnight", limit, "5/fortnight")
        self.assertRaisesRegex(TypeError, "one or more texts", limit, hello)

    def test_languages_share_a_count(self):
        self.begin({}, MIDDLEWARE=["django.middleware.locale.LocaleMiddleware", OURS])
        urls.urlpatterns = i18n_patterns(path("login", limit("1/h")(hello)))
        statuses = [self.get(f"/{language}/login").status_code for language in ("en", "de")]
        self.assertEqual(statuses, [200, 429])

    def test_the_rules_read_a_body_before_the_view_does(self):
        rules = "rules: [{name: names, limit: 1/h, key: 'json:user'}, {name: ip, limit: 9/h}]"
        self.begin({"": lambda request: HttpResponse(request.body)}, rules)
        bodies = [b'{"user": "%s"}' % user for user in (b"ann", b"bob", b"ann")]
        answers = [self.send("POST", "/", body, "application/json") for body in bodies]
        self.assertEqual([answer.status_code for answer in answers], [200, 200, 429])
        self.assertEqual(answers[1].content, bodies[1])
