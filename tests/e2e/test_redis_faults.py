"""No count is lost: short histories in which Redis fails."""

import redis_faults


class ShortHistory:
    def test_history(self):
        self.play(seed=1, rounds=1)


class Alone(ShortHistory, redis_faults.Alone):
    pass


class UnderSentinel(ShortHistory, redis_faults.UnderSentinel):
    pass


class InACluster(ShortHistory, redis_faults.InACluster):
    pass
