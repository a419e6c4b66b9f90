"""Histories in which Redis fails too, alone, under Sentinel and as a cluster. Two machines share
it, with the default timeout."""

import signal
import time

import faults
from fleet import Redis
from serving import accepts, eventually, frozen


class Alone(faults.History):
    faults = (
        *("kill_workers", "reload", "flood", "reset", "ban", "unban"),
        *("stop", "restart_while_stopped", "freeze", "cut_connections", "flush", "fail_over"),
    )
    machine_count = 2
    is_exact = False  # in an outage, each machine may admit what was left
    directives = "add_header X-Verdict $penstock_verdict always;"

    def setUp(self):
        super().setUp()
        self.primaries, self.url = self.start_redis()

    def start_redis(self):
        redis = self.redis()
        return [redis], redis.url

    def store_url(self):
        return f"{self.url}?sync_keys=1000"

    def flood_size(self):
        return 2000

    def judge(self, customer, cost, status):
        """A take whose reply is late may count twice for a moment, which matters near a limit."""
        if customer.plan == "large":
            super().judge(customer, cost, status)

    def await_store(self, customers):
        def is_recorded():
            try:
                return not any(map(self.difference, customers))
            except AssertionError:  # The command fails until Redis is back.
                return False

        try:
            eventually(is_recorded, "the counts", 10)
        except AssertionError:
            self.assert_model(customers)

    def show_to_machines(self, customer):
        """Waits until Redis itself has told each machine of the customer."""
        verdicts = {"deny" if customer.is_banned else "allow"}
        if max(customer.usages) > faults.LIMITS[customer.plan]:
            verdicts.add("deny")
            time.sleep(2.2)  # A refusal cannot show the ban, so this waits for their heartbeats.
        headers = {"X-Key": f"key-{customer.id}", "X-Cost": 0}
        for nginx in self.machines:
            eventually(
                lambda n=nginx: n.get(headers=headers).headers["X-Verdict"] in verdicts, customer
            )

    def act(self, verb, customer, *flags):
        self.settle()
        super().act(verb, customer, *flags)
        self.show_to_machines(customer)

    def settle(self):
        """If Redis loses a call's receipt before the call is settled, the call may count twice. So
        one fault is over before Redis loses data in the next."""
        self.await_store(self.customers)

    # ---- Faults of Redis

    def start_again(self, redis):
        redis.process.wait(20)
        redis.process, _ = self.start(*redis.words)
        eventually(lambda: accepts(redis.port) and redis("PING") == "PONG", "Redis")

    def stop(self, meanwhile=lambda: None):
        redis = self.rng.choice(self.primaries)
        with self.traffic():
            redis("CONFIG", "SET", "shutdown-on-sigterm", "save now")
            redis.process.terminate()
            redis.process.wait(20)
        self.send_batch()
        meanwhile()
        self.start_again(redis)
        self.send_batch()

    def restart_while_stopped(self):
        self.stop(lambda: (self.flood(), self.kill_workers(), self.restart()))

    def freeze(self):
        """Redis runs the calls that timed out once it goes on."""
        redis = self.rng.choice(self.primaries)
        with self.traffic():
            redis.process.send_signal(signal.SIGSTOP)
        with frozen(redis.process):
            self.send_batch()
        self.send_batch()

    def cut_connections(self):
        with self.traffic():
            for _ in range(5):
                self.rng.choice(self.primaries)("CLIENT", "KILL", "TYPE", "normal")

    def flush(self):
        self.settle()
        self.rng.choice(self.primaries)("FLUSHALL")
        self.send_batch()

    def fail_over(self):
        """Alone, Redis comes back with an old snapshot, or with nothing."""
        [redis] = self.primaries
        redis("SAVE")
        self.send_batch()
        self.settle()
        redis.process.kill()
        if self.rng.random() < 0.5:
            (self.folder / f"redis-{redis.port}/dump.rdb").unlink()
        self.send_batch()
        self.start_again(redis)
        self.send_batch()


class Replicated(Alone):
    """The first primary has a replica, which has fallen behind by the time it takes over."""

    replica: Redis

    def await_replica(self):
        eventually(lambda: "link_status:up" in self.replica("INFO", "replication"), "the replica")

    def fail_over(self):
        old, new = self.primaries[0], self.replica
        self.await_replica()
        new("CONFIG", "SET", "masterauth", "wrong")
        new("CLIENT", "KILL", "TYPE", "master")
        self.send_batch()
        self.settle()
        self.promote(old, new)
        new("CONFIG", "SET", "masterauth", "")
        self.primaries[0], self.replica = new, old
        self.send_batch()


class UnderSentinel(Replicated):
    def start_redis(self):
        primary, self.replica = self.redis(), self.redis()
        self.replica("REPLICAOF", "127.0.0.1", primary.port)
        self.await_replica()
        text = f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
        self.sentinel = self.redis(
            program="redis-sentinel", config=self.write("sentinel.conf", text)
        )
        return [primary], f"redis+sentinel://127.0.0.1:{self.sentinel.port}/main"

    def promote(self, old, new):
        """The old primary goes on counting for a while, and all of that is lost."""
        eventually(lambda: self.sentinel("SENTINEL", "FAILOVER", "main") == "OK", "the failover")
        while self.sentinel("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1] != str(new.port):
            self.send_batch()
        self.send_batch()
        self.settle()
        old("REPLICAOF", "127.0.0.1", new.port)


class InACluster(Replicated):
    def start_redis(self):
        nodes, url = self.cluster()
        self.replica = self.member()
        self.replica("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, nodes[0].bus)
        eventually(lambda: self.replica("CLUSTER", "REPLICATE", nodes[0].id) == "OK", "the replica")
        for node in [*nodes, self.replica]:
            node.words += ["--cluster-replica-no-failover", "yes"]
            node("CONFIG", "SET", "cluster-replica-no-failover", "yes")
            eventually(lambda n=node: self.replica.id in n("CLUSTER", "NODES"), "the replica")
        return nodes, f"{url},127.0.0.1:{nodes[1].port}"

    def promote(self, old, new):
        old.process.kill()
        with self.traffic():
            self.assertEqual(new("CLUSTER", "FAILOVER", "TAKEOVER"), "OK")
        self.start_again(old)
