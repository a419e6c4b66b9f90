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

    def assert_reads_all(self, version, store):
        self.assert_reads(version, store)
        if version.name != "1.0":  # which kept no record of activity
            done = self.command(BUILD / "tests/fixture", version / "on-call.yaml", store, "record")
            self.assertEqual(done.stdout, (version / "record.txt").read_text())

    def test_the_rules_mean_the_same(self):
        self.assertTrue(VERSIONS)
        for version in VERSIONS:
            self.assert_reads(version, "memory:", "fill")
            self.penstock("check", version / "rules.yaml")

    def test_the_state_file(self):
        for version in VERSIONS:
            name = f"state-{version.name}"
            state = self.write(name, gzip.decompress((version / "state.gz").read_bytes()))
            for topic in set(version.glob("state.*")) - {version / "state.gz"}:
                self.write(name + topic.suffix, topic.read_bytes())
            self.assert_reads_all(version, f"file:{state}")

    def test_the_redis_keys(self):
        for version in VERSIONS:
            redis = self.redis()
            for command, key, *values in json.loads((version / "redis.json").read_text()):
                redis(command, key, *map(bytes.fromhex, values))
            self.assert_reads_all(version, f"{redis.url}?{PATIENT}")
