"""The Python package's limiter on every store, and its misuse."""

import asyncio
import email.utils
import gc
import math
import os
import resource
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from fleet import PATIENT, FleetCase
from hosts import ENVIRONMENT
from serving import eventually, free_port, frozen
from support import BUILD

sys.path.insert(0, str(BUILD / "python"))
from penstock import Group, Limiter, Rules, Store, StoreError, asgi, wsgi  # noqa: E402


class OnAStore:
    def open(self, limit):
        return self.enterContext(Limiter(limit, store=self.store))

    def test_every_operation(self):
        limiter = self.open("10/h sliding-log")
        taken = limiter.take("k", cost=6)
        self.assertEqual((bool(taken), taken.remaining, taken.retry_after), (True, 4, 0))
        self.assertIs(limiter.allow(b"k"), True)
        self.assertAlmostEqual(limiter.peek("k", 4).retry_after, 3600, delta=20)
        self.assertEqual(limiter.take("k", 2**64 - 1).retry_after, math.inf)
        self.assertEqual(limiter.refund("k", 6, taken=taken).remaining, 9)
        self.assertFalse(limiter.charge("k", 12))
        self.assertEqual(limiter.refund("k", 5).remaining, 2)
        self.assertTrue(limiter.ban("k", math.inf).banned)
        self.assertIs(limiter.allow("k"), False)
        self.assertEqual(limiter.unban("k").remaining, 2)
        self.assertTrue(limiter.reset("k").found)
        limiter.set_limit("20 per hour sliding-log")
        self.assertEqual(limiter.limit, "20/h sliding-log")
        self.assertEqual([limiter.take(key).remaining for key in (42, "42")], [19, 18])
        self.assertEqual(limiter.store.problems(), [])

    def test_every_operation_in_asyncio(self):
        async def run(limiter, cap):
            taken = await limiter.take_async("k", 6)
            await limiter.charge_async("k", 3)
            self.assertEqual((await limiter.refund_async("k", 6, taken=taken)).remaining, 7)
            self.assertTrue((await limiter.ban_async("k", 60)).banned)
            self.assertFalse(await limiter.peek_async("k"))
            await limiter.ban_async("k", 60)
            self.assertTrue((await limiter.unban_async("k")).found)
            self.assertTrue((await limiter.reset_async("k")).found)
            lease = (await cap.take_async()).lease
            calls = cap.renew_async, cap.release_async, cap.renew_async
            self.assertEqual([await call("", lease) for call in calls], [True, True, False])

        asyncio.run(run(self.open("10/h sliding-log"), self.open("1 concurrent")))

    def test_a_cost_with_a_fraction_is_rounded_up(self):
        limiter = self.open("2000/366d sliding-log")
        self.assertEqual(limiter.take("k", 1000.0).remaining, 1000)
        self.assertEqual(limiter.take("k", 0.01).remaining, 999)
        self.assertEqual(limiter.charge("k", Decimal("9.00000000000000000001")).remaining, 989)
        self.assertEqual(limiter.refund("k", Decimal("1E+1")).remaining, 999)
        self.assertEqual(Group([(limiter, "k", 1.5)]).wait().remaining, 997)
        self.assertEqual(asyncio.run(limiter.take_async("k", 6.5)).remaining, 990)
        for wrong in (-0.5, math.nan, math.inf, 2.0**64, *map(Decimal, ["-1", "sNaN", "1e999999"])):
            self.assertRaisesRegex(ValueError, "a cost is", limiter.take, "k", wrong)
        self.assertRaisesRegex(TypeError, "a cost is a number", limiter.take, "k", "5")
        self.assertEqual(limiter.peek("k").remaining, 990)

    def test_a_group_is_all_or_nothing(self):
        site = self.open("5/h")
        group = Group([(site, "", 2), (self.open("1/h"), "ann")])
        self.assertTrue(group.take())
        self.assertEqual([each.allowed for each in group.take().each], [True, False])
        self.assertEqual(site.peek().remaining, 3)

    def test_a_wait_that_fails_spends_nothing(self):
        limiter = self.open("2/h")
        self.assertTrue(limiter.wait("k"))
        self.assertRaises(TimeoutError, limiter.wait, "k", 2, timeout=60)
        self.assertRaisesRegex(ValueError, "capacity", limiter.wait, "k", 3)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        self.assertRaises(KeyboardInterrupt, limiter.wait, "k", 2)
        with self.assertRaises(TimeoutError):
            asyncio.run(asyncio.wait_for(limiter.wait_async("k", 2), 0.05))
        threading.Timer(0.05, limiter.refund, ["k"]).start()
        self.assertEqual(limiter.wait("k", 2).remaining, 0)

    def test_tasks_pass_in_order_and_share_one_pipe(self):
        async def run(limiter, passed):
            async def task(number):
                await limiter.wait_async()
                passed.append(number)

            limiter.charge(cost=300_000)  # On Redis, first tries that pass do so in any order.
            descriptors = len(os.listdir("/proc/self/fd"))
            tasks = asyncio.gather(*map(task, range(1500)))
            await asyncio.sleep(0.01)
            self.assertLess(len(os.listdir("/proc/self/fd")), descriptors + 9)
            await limiter.charge_async()  # It is answered after all the first tries.
            await limiter.reset_async()
            await tasks
            return passed

        self.assertEqual(asyncio.run(run(self.open("5000/s burst 1"), [])), list(range(1500)))

    def test_a_hold_outlasts_its_lease_and_ends_with_its_block(self):
        cap = self.open("1 concurrent lease 900ms")
        with self.assertRaises(ZeroDivisionError), cap.hold("k"):
            self.assertRaises(TimeoutError, cap.hold("k", timeout=1.3).__enter__)
            raise ZeroDivisionError

        async def run():
            async with cap.hold("k", timeout=0.3):
                self.assertFalse(await cap.peek_async("k"))

        asyncio.run(run())
        eventually(lambda: cap.peek("k"), "the release", 0.5)

    def test_retry_after_makes_everyone_back_off_for_an_hour_at_most(self):
        limiter = self.open("9/s")
        date = email.utils.formatdate(time.time() + 600, usegmt=True)
        for text, minutes in {
            None: 0,
            "soon": 0,
            "-5": 0,
            "²": 0,
            "120": 2,
            date: 10,
            "9" * 400: 60,
        }.items():
            limiter.back_off(str(text), text)
            self.assertEqual(round(limiter.peek(str(text)).retry_after / 60), minutes, text)

    def test_close_ends_the_waits_of_other_threads(self):
        limiter = self.open("1/h")
        limiter.allow()
        with ThreadPoolExecutor(4) as pool:
            waits = [pool.submit(limiter.wait) for _ in range(4)]
            time.sleep(0.1)
            limiter.close()
            self.assertEqual({str(wait.exception()) for wait in waits}, {"the limiter is closed"})
        for call in (limiter.allow, limiter.take, limiter.wait, lambda: limiter.limit):
            self.assertRaisesRegex(ValueError, "closed", call)

    def test_a_process_can_exit_with_waits_pending(self):
        program = f"""import asyncio, penstock, threading
cap = penstock.Limiter("1 concurrent", store="{self.store}")
cap.hold().__enter__()
threading.Thread(target=cap.wait, daemon=True).start()
loop = asyncio.new_event_loop()
task = loop.create_task(cap.wait_async())
loop.run_until_complete(asyncio.sleep(0.05))
print(task.done())"""
        self.assertEqual(
            self.command(sys.executable, "-c", program, env=ENVIRONMENT).stdout, "False\n"
        )


class Shared(OnAStore):
    def test_children_of_a_fork_share_the_limit_and_leave_the_parents_slot(self):
        limiter, cap = self.open("100/366d"), self.open("1 concurrent")
        children, hold = [], cap.hold()
        with hold:
            for _ in range(4):
                if not (pid := os.fork()):
                    try:
                        hold.__exit__()
                        os._exit(sum(limiter.allow() for _ in range(60)))
                    finally:
                        os._exit(255)
                children.append(pid)
            passed = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]
            self.assertEqual((sum(passed), cap.peek().allowed), (100, False))


class InMemory(OnAStore, FleetCase):
    store = "memory:"

    def setUp(self):
        super().setUp()
        self.addCleanup(gc.collect)

    def open(self, limit):
        return self.enterContext(Limiter(limit, store=self.store, name=self.id() + limit))

    def test_a_child_of_a_fork_is_warned(self):
        limiter = Limiter("1/h")
        if not (pid := os.fork()):
            with warnings.catch_warnings(record=True, action="always") as caught:
                limiter.allow(), limiter.allow()
            os._exit(sum("whole limit" in str(each.message) for each in caught))
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 1)


class InAFile(Shared, FleetCase):
    def setUp(self):
        super().setUp()
        self.store = f"file:{self.folder}/state?size=1MiB"


class InRedis(Shared, FleetCase):
    def setUp(self):
        super().setUp()
        self.server = self.redis()
        self.store = f"{self.server.url}?{PATIENT}"

    def test_other_threads_and_tasks_run_while_redis_is_asked(self):
        async def run(limiter):
            with frozen(self.server.process):
                calls = asyncio.gather(limiter.take_async(), asyncio.to_thread(limiter.allow))
                await asyncio.sleep(0.1)
                self.assertFalse(calls.done())
            return await calls

        self.assertEqual([bool(each) for each in asyncio.run(run(self.open("2/h")))], [True, True])

    def test_a_release_reaches_redis_before_a_child_ends(self):
        cap = self.open("1 concurrent")
        for key in range(20):
            if not (pid := os.fork()):
                try:
                    with cap.hold(key):
                        pass
                finally:
                    os._exit(0)
            os.waitpid(pid, 0)
            self.assertTrue(cap.peek(key))

    def test_on_error(self):
        away = f"redis://127.0.0.1:{free_port()}"
        self.assertTrue(Limiter("1/h", store=away).take().degraded)
        self.assertFalse(Limiter("1/h", store=away, on_error="deny").allow())
        failing = Limiter("1/h", store=away, on_error="fail")
        self.assertRaisesRegex(StoreError, "Connection refused", failing.allow)


class Misuse(FleetCase):
    def test_wrong_texts_give_the_librarys_message(self):
        rules = self.write("rules.yaml", "rules: [{name: a}]")
        for kind, cause, call in (
            (ValueError, "fortnight", lambda: Limiter("1/fortnight")),
            (ValueError, "memory:", lambda: Limiter("1/s", store="nowhere")),
            (OSError, "folder", lambda: Limiter("1/s", store="file:/nowhere/state")),
            (ValueError, "rules.yaml:1:", lambda: wsgi.PenstockMiddleware(None, rules)),
            (ValueError, "rules.yaml:1:", lambda: asgi.PenstockMiddleware(None, rules)),
            (ValueError, r"hold\(\)", Limiter("1 concurrent").allow),
            (ValueError, "store", Group([(Limiter("1/s"), ""), (Limiter("1/s"), "")]).take),
            (ValueError, "1 to 64", Group([]).take),
            (ValueError, "1 to 64", Group([(Limiter("1/s"), "")] * 65).take),
            (ValueError, "closed", Limiter.__new__(Limiter).allow),
        ):
            self.assertRaisesRegex(kind, cause, call)

    def test_wrong_values_raise(self):
        limiter = Limiter("1/s")
        engine = Rules(
            self.write("r.yaml", "rules: [{name: a, limit: 1/s, key: 'header:K'}]")
        )._engine
        for wrong in (-1.5, math.nan, [], {}, object(), bytearray(b"k"), Limiter):
            for call in (
                Limiter,
                Store,
                Rules,
                limiter.allow,
                limiter.set_limit,
                limiter.__init__,
                lambda wrong: Limiter("1/s", name=wrong),
                lambda wrong: limiter.take("k", wrong),
                lambda wrong: limiter.ban("k", wrong),
                lambda wrong: limiter.wait("k", timeout=wrong),
                lambda wrong: limiter.release("k", wrong),
                lambda wrong: Group([(limiter, "k"), (wrong, "k")]).take(),
                lambda wrong: engine.start(("GET", "", wrong, "", [], True), []),
                lambda wrong: engine.start(("GET", "", "/", "", [(b"k", wrong)], True), []),
            ):
                self.assertRaises((TypeError, ValueError), call, wrong)
        for cost in (-1, 2**64):
            self.assertRaisesRegex(ValueError, "a cost", limiter.take, "k", cost)

    def test_a_million_calls_leak_nothing(self):
        limiter, cap = Limiter("1000000000/s"), Limiter("1 concurrent")
        rules = self.write("r.yaml", "rules: [{name: a, limit: [1 concurrent, 1000000000/s]}]")
        app = wsgi.PenstockMiddleware(lambda _, start: start("200 OK", []) or [], rules)

        def usage_after(rounds):
            for i in range(rounds):
                for _ in range(24):
                    limiter.allow(i % 1000), limiter.take(f"key {i % 1000}")
                with cap.hold():
                    environ = {"REQUEST_METHOD": "GET", "HTTP_X_FORWARDED_FOR": "192.0.2.1"}
                    app(environ, lambda *_: None).close()
            gc.collect()
            return sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        before, after = usage_after(2000), usage_after(20_000)
        self.assertLess(after[0] - before[0], 500)
        self.assertLess(after[1] - before[1], 1024)
