"""Many patterns, long requests and long keys files give the same answers as small ones.
soak_rules.py measures what they cost."""

import json
import random
import re
from fnmatch import fnmatchcase
from pathlib import Path

from serving import ServerCase
from support import SANITIZED
from test_rules import rule


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def fits_path(pattern, path):
    return fnmatchcase(path, pattern) or (
        pattern.endswith("/*") and fnmatchcase(path, pattern[:-2])
    )


class KeysFileCase(ServerCase):
    def peak_for_keys(self, count, key_of):
        """Returns the file's size, and by how much it raises a server's peak memory."""
        path = self.folder / "keys.txt"
        with path.open("w") as file:
            file.writelines(f"{key_of(i)}\n" for i in range(count))
        top = "store: memory:?size=1MiB"
        fields = "limit: 1/h, key: caller"
        before = peak_bytes(self.serve(rule(fields, top)).process)
        server = self.serve(rule(f"{fields}, overrides: {{keys_file: keys.txt, limit: 7/h}}", top))
        peak = peak_bytes(server.process) - before
        for i in [*range(0, count, count // 50), count - 1, count]:
            answer = server.call("peek", rule="r", key=key_of(i), cost=0).json
            self.assertEqual(answer["remaining"], 7 if i < count else 1, i)
        return path.stat().st_size, peak


class Scale(KeysFileCase):
    def test_patterns_on_long_requests_against_a_model(self):
        rng = random.Random(1)

        def word(least, most):
            return "".join(rng.choices("abc", k=rng.randint(least, most)))

        def pattern():
            return "*" + "*".join(word(5, 10) for _ in range(rng.randint(1, 3))) + "*"

        paths, values = ([pattern() for _ in range(150)] for _ in range(2))
        matches = [{"path": f"/{p}"} for p in paths] + [{"header": {"V": v}} for v in values]
        rules = [
            {"name": f"r{i}", "limit": "9/h", "shadow": True, "match": match}
            for i, match in enumerate(matches)
        ]
        server = self.serve(json.dumps({"rules": rules}))
        for size in [20, 130, 1000, 1000, 4000, 4000, 15000, 15000]:
            path, value = "/" + word(size, 2 * size), word(size, 2 * size)
            headers = {"Before": word(0, size // 2), "V": value}
            checks = server.post("/v1/explain", {"path": path, "headers": headers}).json["checks"]
            fitting = [fnmatchcase(path, f"/{p}") for p in paths]
            fitting += [fnmatchcase(value, v) for v in values]
            self.assertEqual(
                [check["rule"] for check in checks],
                [f"r{i}" for i, fits in enumerate(fitting) if fits],
            )

    def test_the_warning_of_invented_keys_against_a_model(self):
        rng = random.Random(2)

        def paths(most):
            segments = ["a", "b", "c", "a*", "*"]
            return [
                "/" + "/".join([rng.choice("abc"), *rng.choices(segments, k=rng.randint(0, 3))])
                for _ in range(rng.randint(1, most))
            ]

        by_address, by_key = [paths(4) for _ in range(8)], [paths(2) for _ in range(200)]
        rules = [
            {"name": f"{key[0]}{i}", "limit": "9/h", "key": key, "match": {"path": patterns}}
            for key, lists in (("ip", by_address), ("header:K", by_key))
            for i, patterns in enumerate(lists)
        ]
        done = self.penstock("check", self.write("r.yaml", json.dumps({"rules": rules})))
        uncovered = [
            f"h{i}"
            for i, own in enumerate(by_key)
            if not any(all(any(fits_path(p, o) for p in ps) for o in own) for ps in by_address)
        ]
        self.assertTrue(20 < len(uncovered) < 180, len(uncovered))
        self.assertEqual(re.findall(r"can dodge rule (\w+)", done.stderr), uncovered)

    def test_a_keys_file_takes_under_five_times_its_size(self):
        size, peak = self.peak_for_keys(400_000, "{:06x}".format)
        if not SANITIZED:
            self.assertLess(peak, 5 * size)
