"""What each released version stored must still be read, whole. A fixture is never made again."""

import gzip
import json

from fleet import PATIENT, FleetCase
from support import BUILD, ROOT

VERSIONS = sorted((ROOT / "tests/fixtures").iterdir())


class Fixtures(FleetCase):
    def assert_reads(self, version, store, *fill):
        done = self.command(BUILD / "tests/fixture", version / "rules.yaml", store, *fill)
        self.assertEqual(done.stdout, (version / "standing.txt").read_text())

    def test_the_rules_mean_the_same(self):
        self.assertTrue(VERSIONS)
        for version in VERSIONS:
            self.assert_reads(version, "memory:", "fill")

    def test_the_state_file(self):
        for version in VERSIONS:
            state = self.write("state", gzip.decompress((version / "state.gz").read_bytes()))
            self.assert_reads(version, f"file:{state}")

    def test_the_redis_keys(self):
        for version in VERSIONS:
            redis = self.redis()
            for command, key, *values in json.loads((version / "redis.json").read_text()):
                redis(command, key, *map(bytes.fromhex, values))
            self.assert_reads(version, f"{redis.url}?{PATIENT}")
