"""A customers file of a million rows. Prints what it measured."""

import hashlib
import os
import time

from serving import ServerCase
from support import PENSTOCK, ROOT


class Million(ServerCase):
    def test_a_million_customers_load_in_3_seconds_and_300_mib(self):
        with (self.folder / "customers.csv").open("w") as file:
            file.write("key_sha256,id,org,plan,billing_day,email\n")
            for i in range(1_000_000):
                digest = hashlib.sha256(b"key-%d" % i).hexdigest()
                file.write(f"{digest},cus_{i:014},org_{i // 3},pro,{i % 28 + 1},{i}@example.com\n")
        rules = self.write("rules.yaml", (ROOT / "examples/paid-api/rules.yaml").read_text())
        start = time.monotonic()
        process, log = self.start(
            PENSTOCK, "explain", rules, "-H", "Authorization: Bearer key-999999", "/v1/a"
        )
        usage = os.wait4(process.pid, 0)[2]
        seconds, mib = time.monotonic() - start, usage.ru_maxrss / 1024
        print(f"\nA million customers loaded in {seconds:.2f} s and {mib:.0f} MiB.")
        self.assertIn("cus_00000000999999", log.read_text())
        self.assertLess(seconds, 3)
        self.assertLess(mib, 300)
