"""Plays a random history of faults against real nginx workers, and keeps a plain model beside it.

Customers send requests all through each fault. In the end, what the store has recorded for each of
them must be what was admitted, to the unit. A request that was cut off by a kill may count or not.

The seed settles the faults, their order and the requests, but not how those interleave.
FAULT_SEED repeats a history, and FAULTS narrows it to a list such as "flood,reset".
"""

import contextlib
import datetime
import http.client
import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from nginx_host import REAL_IP, NginxCase, site
from serving import eventually, read_to_end

LIMITS = {"large": 1_000_000, "small": 200}
CUSTOMERS = 16
REQUESTS_A_BATCH = 96
FLOOD_COST = 900_000

# A flood comes under the customers' own rule, and each of its addresses uses more than they have.
# So nothing but their protection keeps their counts.
RULES = """
store: '{store}'
customers: {{file: customers.csv, by: 'header:X-Key'}}
rules:
  - name: quota
    key: customer:id
    plan: customer:plan
    base_plan: large
    cost: header:X-Cost
    limit: {large}/month from {day}
    overrides: [{{name: small, limit: {small}/month from {day}}}]
"""


def distant_day():
    """A billing day on which no month can end during a test."""
    return (datetime.datetime.now(datetime.UTC).day + 12) % 27 + 2


def flood(nginx, addresses, path="/", headers=""):
    """Sends one request from each address, without waiting for the answers. Returns the 200s."""
    heads = [f"HEAD {path} HTTP/1.1\r\nHost: a\r\n{headers}X-Real-IP: {a}\r\n" for a in addresses]
    return pipeline(nginx, heads).count(b"HTTP/1.1 200 ")


def pipeline(nginx, heads):
    """Sends requests, whose heads lack their last line, on few connections. Returns the answers."""

    def send(start):
        with nginx.raw() as connection:
            text = "\r\n".join(heads[start : start + 250]) + "Connection: close\r\n\r\n"
            connection.sendall(text.encode())
            return read_to_end(connection)

    with ThreadPoolExecutor(4) as pool:
        return b"".join(pool.map(send, range(0, len(heads), 250)))


def address(number):
    return f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"


@dataclass
class Customer:
    """The model. `usages` has one number, until a request of the customer's is cut off."""

    id: str
    plan: str
    usages: set[int] = field(default_factory=lambda: {0})
    is_banned: bool = False

    def note(self, status, cost):
        if status != 429:
            added = {usage + cost for usage in self.usages}
            self.usages = added if status == 200 else self.usages | added

    def may_have_left(self):
        return {max(LIMITS[self.plan] - usage, 0) for usage in self.usages}


class History(NginxCase):
    """On a state file. Each name in `faults` is a method, and so is each step of a history."""

    faults = ("kill_workers", "reload", "restart", "grow", "flood", "reset", "ban", "unban")
    machine_count = 1
    size_kib = 256
    directives = ""
    is_exact = True  # no request is admitted past a limit or a ban

    def store_url(self):
        return f"file:{self.folder}/state?size={self.size_kib}KiB"

    def write_rules(self, nginx):
        nginx.replace("rules.yaml", RULES.format(store=self.store_url(), day=self.day, **LIMITS))

    def start_machine(self):
        rows = "".join(f"key-{c.id},{c.id},{c.plan}\n" for c in self.customers)
        http = site(f"{REAL_IP} access_log off; penstock rules.yaml; {self.directives}", listen="")
        workers = 4 // self.machine_count
        nginx = self.prepare(http, {"customers.csv": f"key,id,plan\n{rows}"}, workers=workers)
        nginx.environment["STATE_DIRECTORY"] = str(nginx.folder / "state-directory")
        nginx.expected_faults = "exited on signal 9"
        self.write_rules(nginx)
        return nginx.start()

    def play(self, seed, rounds):
        """Each round has every fault once."""
        seed = int(os.environ.get("FAULT_SEED", seed))
        faults = os.environ["FAULTS"].split(",") if "FAULTS" in os.environ else self.faults
        self.rng, self.day, self.flooded, self.steps = random.Random(seed), distant_day(), 0, []
        self.customers = [
            Customer(f"c{i}", "large" if i % 4 else "small") for i in range(CUSTOMERS)
        ]
        self.machines = [self.start_machine() for _ in range(self.machine_count)]
        self.pool = self.enterContext(ThreadPoolExecutor(8))
        try:
            self.send_batch()
            for _ in range(rounds):
                for fault in self.rng.sample(faults, len(faults)):
                    self.steps.append(fault)
                    getattr(self, fault)()
            self.await_model(self.customers)
        except Exception as failure:
            failure.add_note(f"FAULT_SEED={seed}, after {' '.join(self.steps[-40:])}")
            failure.add_note("".join(nginx.log()[-1500:] for nginx in self.machines))
            raise
        self.assertGreater(sum(min(customer.usages) for customer in self.customers), 0)

    # ---- Requests

    def request(self, nginx, customer, cost):
        try:
            return nginx.get(headers={"X-Key": f"key-{customer.id}", "X-Cost": cost}).status
        except (ConnectionError, http.client.HTTPException):
            return "cut off"

    @contextlib.contextmanager
    def traffic(self, may_cut_off=False):
        """The block starts once the first request has been answered, while the rest are on the way."""
        choose = self.rng.choice
        batch = [
            (choose(self.machines), choose(self.customers), self.rng.randint(1, 9))
            for _ in range(REQUESTS_A_BATCH)
        ]
        answers = [self.pool.submit(self.request, *request) for request in batch]
        answers[0].result()
        yield
        results = [(c, cost, a.result()) for (_, c, cost), a in zip(batch, answers, strict=True)]
        for customer, cost, status in results:
            self.assertIn(status, (200, 429, "cut off") if may_cut_off else (200, 429))
            customer.note(status, cost)
        for customer, cost, status in results:
            self.judge(customer, cost, status)

    def judge(self, customer, cost, status):
        if status == 429 and not customer.is_banned:
            self.assertLess(min(customer.may_have_left()), cost, f"{customer} was refused")
        if status == 200 and self.is_exact:
            self.assertFalse(customer.is_banned, f"{customer} was admitted")
            self.assertLessEqual(min(customer.usages), LIMITS[customer.plan], customer)

    def send_batch(self):
        with self.traffic():
            pass

    # ---- What the store has recorded

    def operate(self, verb, customer, *flags):
        rules = self.machines[0].folder / "rules.yaml"
        return self.penstock(verb, "--rules", rules, "--key", customer.id, "--json", *flags).stdout

    def difference(self, customer):
        [row] = json.loads(self.operate("status", customer))["rules"]
        # A ban hides what is left. It is lifted before the end.
        left = row["limits"][0]["remaining"]
        if row["banned"] == customer.is_banned and (
            customer.is_banned or left in customer.may_have_left()
        ):
            return None
        return f"{customer} has used {LIMITS[customer.plan] - left}, banned={row['banned']}"

    def assert_model(self, customers):
        self.assertEqual("\n".join(filter(None, map(self.difference, customers))), "")

    def await_store(self, customers):
        self.assert_model(customers)

    def await_model(self, customers):
        self.await_store(customers)
        for customer in [c for c in customers if c.is_banned]:
            self.act("unban", customer)
            self.await_store([customer])

    # ---- Faults of the machines

    def kill_workers(self):
        nginx = self.rng.choice(self.machines)
        old = sorted(nginx.worker_pids())
        victims = self.rng.sample(old, self.rng.randint(1, len(old)))
        with self.traffic(may_cut_off=True):
            for pid in victims:
                os.kill(pid, signal.SIGKILL)
            eventually(lambda: len(nginx.worker_pids() - set(victims)) == len(old), "new workers")

    def reload(self):
        with self.traffic():
            self.rng.choice(self.machines).reload()

    def restart(self):
        nginx = self.rng.choice(self.machines)
        nginx.stop()
        nginx.start()
        self.send_batch()

    def grow(self):
        self.size_kib += 64
        self.write_rules(self.machines[0])
        self.reload()

    def flood_size(self):
        """Twice what the store holds."""
        return self.size_kib * 1024 // 16

    def flood(self):
        first, self.flooded = self.flooded, self.flooded + self.flood_size()
        addresses = map(address, range(first, self.flooded))
        with self.traffic():
            nginx = self.rng.choice(self.machines)
            self.assertGreater(flood(nginx, addresses, headers=f"X-Cost: {FLOOD_COST}\r\n"), 0)

    # ---- What an operator does

    def act(self, verb, customer, *flags):
        """The customer has no request on the way, so the model knows which came first."""
        self.await_store([customer])
        self.operate(verb, customer, *flags)
        customer.is_banned = verb == "ban"
        customer.usages = {0} if verb == "reset" else customer.usages

    def reset(self):
        self.act("reset", self.rng.choice(self.customers))
        self.send_batch()

    def ban(self):
        self.act("ban", self.rng.choice(self.customers), "--for", "1d")
        self.send_batch()

    def unban(self):
        if not any(customer.is_banned for customer in self.customers):
            self.ban()
        self.act("unban", self.rng.choice([c for c in self.customers if c.is_banned]))
        self.send_batch()
