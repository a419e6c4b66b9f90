"""Long histories of faults, with a new seed each time. A failure names its seed."""

import os
import random

import faults
import redis_faults

ROUNDS = int(os.environ.get("SOAK_ROUNDS", 15))


class LongHistory:
    def test_history(self):
        self.play(seed=random.randrange(1_000_000), rounds=ROUNDS)


class OnAFile(LongHistory, faults.History):
    pass


class OnRedis(LongHistory, redis_faults.Alone):
    pass


class UnderSentinel(LongHistory, redis_faults.UnderSentinel):
    pass


class InACluster(LongHistory, redis_faults.InACluster):
    pass
