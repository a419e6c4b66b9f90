"""Deciding by a rule and a key in Python, and the package where it has no native module."""

import asyncio
import shutil
import sys
import threading

from in_process import InProcess  # isort: split

from penstock import Limiter, Rules

from support import BUILD

RULES = """
store: 'memory:?size=1MiB'
customers: {file: customers.csv, by: bearer}
rules:
  - {name: mail, key: 'var:user', limit: 5/day, cost: 2, overrides: [{name: pro, limit: 50/day}]}
  - {name: api, key: 'customer:id', plan: 'customer:plan', limit: 1/day,
     overrides: [{name: pro, limit: 30/day}]}
  - {name: jobs, key: ['var:team', 'var:kind'], limit: [9/day, 1 concurrent]}
  - {name: all, limit: 100/day}
"""

WITHOUT_NATIVE = """
import asyncio, os, sys
import django.conf, django.http, django.test, fastapi, fastapi.testclient, flask
del os.register_at_fork, os.pipe2  # as on Windows
import penstock, penstock.asgi, penstock.wsgi

def attempt(call):
    try:
        return call()
    except RuntimeError as error:
        return "PENSTOCK_ENABLED=0" in str(error) and "error"

web = flask.Flask("shop")
web.testing = True
limits = penstock.flask.Penstock(web, "rules.yaml")
web.get("/")(limits.limit("0/h", name="home")(lambda: ""))
api = fastapi.FastAPI()
api.get("/", dependencies=[fastapi.Depends(penstock.fastapi.Penstock(api).limit("0/h"))])(lambda: 1)
django.conf.settings.configure(MIDDLEWARE=[])
view = penstock.django.PenstockMiddleware(penstock.django.limit("0/h")(lambda _: django.http.HttpResponse()))
for _ in range(2):
    print(
        attempt(lambda: web.test_client().get("/").status_code),
        attempt(lambda: limits.rules.clear() or limits.rules.take("home", "a").allowed),
        attempt(lambda: penstock.Limiter("1/s")),
    )
    web.config["PENSTOCK_ENABLED"] = False
print(attempt(lambda: fastapi.testclient.TestClient(api).get("/").status_code))
print(attempt(lambda: view(django.test.RequestFactory().get("/")).status_code))
"""


class ByRuleAndKey(InProcess):
    def setUp(self):
        super().setUp()
        self.write("customers.csv", "key,id,plan\nk,acme,pro\n")
        self.rules = Rules(self.write("rules.yaml", RULES))

    def check_operations(self, call):
        taken = call("take", "mail", "ann")
        self.assertEqual((taken.allowed, taken.remaining), (True, 3))
        self.assertFalse(call("peek", "mail", "ann", 4))
        self.assertEqual(call("refund", "mail", "ann", taken=taken).remaining, 5)
        self.assertEqual(call("charge", "mail", variables={"user": "ann"}, cost=4).remaining, 1)
        self.assertGreater(call("take", "mail", "ann").retry_after, 3600)
        self.assertEqual(call("take", "mail", "bob", plan="pro").remaining, 48)
        self.assertEqual(call("take", "api", "acme").remaining, 29)
        call("ban", "mail", "ann", seconds=600)
        self.assertAlmostEqual(call("peek", "mail", "ann", 0).banned_for, 550, delta=50)
        self.assertTrue(call("unban", "mail", "ann").found)
        self.assertEqual(call("peek", "mail", "ann", 0).banned_for, 0)
        self.assertEqual(call("reset", "mail", "ann").remaining, 5)
        self.assertEqual(call("take", "mail", ip="192.0.2.1").remaining, 3)

    def test_each_operation(self):
        self.check_operations(lambda name, *a, **k: getattr(self.rules, name)(*a, **k))

    def test_each_operation_in_asyncio(self):
        self.check_operations(
            lambda name, *a, **k: asyncio.run(getattr(self.rules, f"{name}_async")(*a, **k))
        )

    def test_a_hold_keeps_its_slot_and_others_wait_for_it(self):
        rules, key = self.rules, ("red", 7)
        self.assertRaisesRegex(ValueError, r"use hold\(\)", rules.take, "jobs", key)
        with self.assertRaises(KeyError), rules.hold("jobs", key):
            self.assertRaises(TimeoutError, rules.hold("jobs", key, timeout=0.02).__enter__)
            raise KeyError
        order = []

        async def work(name):
            async with rules.hold("jobs", key):
                order.append(name)
                await asyncio.sleep(0.01)
                order.append(name)

        async def main():
            await asyncio.gather(work("a"), work("b"))

        asyncio.run(main())
        self.assertEqual(order, list("aabb"))
        self.assertEqual(rules.charge("jobs", key, 6).allowed, True)
        self.assertRaises(TimeoutError, rules.hold("jobs", key, timeout=1).__enter__)

    def test_wrong_arguments_are_named(self):
        take = self.rules.take
        self.assertRaisesRegex(ValueError, "there is no rule", take, "post", "ann")
        self.assertRaisesRegex(ValueError, "a key of 2 parts", take, "jobs", "red")
        self.assertRaisesRegex(ValueError, "at most 8 parts", take, "jobs", ("a",) * 9)
        self.assertRaisesRegex(TypeError, "the key is a dict", take, "mail", {})
        self.assertRaisesRegex(TypeError, "'pln'", take, "mail", "ann", pln="pro")
        for cost in (-1, 0.25, 2**64):
            self.assertRaisesRegex(ValueError, "whole number", take, "mail", "ann", cost)

    def test_threads_share_one_count_while_a_limiter_is_closed(self):
        """Free-threaded Python runs these at the same time."""
        limiter, allowed = Limiter("1000/day"), []

        def work(number):
            for turn in range(300):
                allowed.append(self.rules.take("all", "192.0.2.1").allowed)
                if (number, turn) == (0, 200):
                    limiter.close()
                try:
                    limiter.take(limiter.limit)
                except ValueError as error:
                    self.assertIn("closed", str(error))

        threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual((sum(allowed), len(allowed)), (100, 1200))


class WithoutTheNativeModule(InProcess):
    def test_an_app_starts_and_runs_only_with_limiting_off(self):
        ignored = shutil.ignore_patterns("*.so")
        shutil.copytree(BUILD / "python/penstock", self.folder / "penstock", ignore=ignored)

        def run(**env):
            return self.command(
                sys.executable, "-Bc", WITHOUT_NATIVE, cwd=self.folder, env=env
            ).stdout

        self.assertEqual(run(), "error error error\n200 True error\nerror\nerror\n")
        self.assertEqual(run(PENSTOCK_ENABLED="0"), "200 True error\n" * 2 + "200\n200\n")
