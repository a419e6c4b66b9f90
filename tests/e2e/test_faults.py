"""No count is lost: short histories of faults."""

import faults


class OnAFile(faults.History):
    faults = ("kill_workers", "reload", "restart", "reset", "ban", "unban")

    def test_history(self):
        self.play(seed=1, rounds=3)
