"""Costly rules and requests at full size. Each test prints what it measured."""

import contextlib
import resource
import statistics
import time
from pathlib import Path

from serving import connect, send
from test_rules_scale import KeysFileCase

MIB = 1 << 20


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_ms(process):
    """Unlike the time on the wall, this leaves out the client and other load on the machine."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


class CostlyRules(KeysFileCase):
    def test_a_thousand_patterns_and_a_path_of_60_kb(self):
        server = self.serve(
            "rules:\n"
            + "".join(
                f"- {{name: r{i}, limit: 999/s, match: {{path: '/api/*/r{i}/*'}}}}\n"
                for i in range(1000)
            )
        )
        fillers = {
            "letters": "a" * 60_000,
            "near misses": "/r7x" * 15_000,
            "near misses of each rule": "".join(f"/r{i % 1000}x" for i in range(10_000)),
            "escapes and dots": "/r%31x/./R2\\" * 5_000,
        }
        with contextlib.closing(connect(server.port)) as connection:
            for name, filler in fillers.items():
                seconds, before_ms = [], cpu_ms(server.process)
                for _ in range(100):
                    start = time.perf_counter()
                    answer = send(connection, f"/api/x{filler}x/r7/y")
                    seconds.append(time.perf_counter() - start)
                    self.assertIn('"r7";', answer.headers["RateLimit"])
                median_ms = statistics.median(seconds) * 1000
                used_ms = (cpu_ms(server.process) - before_ms) / len(seconds)
                print(
                    f"\n60 KB of {name}: {median_ms:.2f} ms, and {used_ms:.2f} ms of CPU",
                    flush=True,
                )
                with self.subTest(name):
                    self.assertTrue(0 < used_ms < 5, used_ms)

    def check_seconds(self, count, form):
        paths = [f'"{form.format(i)}"' for i in range(count)]
        path = self.write(
            "r.yaml",
            f"rules:\n- {{name: a, limit: 9/s, match: {{path: [{','.join(paths)}]}}}}\n"
            f"- {{name: k, limit: 9/s, key: header:K, match: {{path: [{','.join(paths[::-1])}]}}}}",
        )
        before = children_cpu_seconds()
        self.assertEqual(self.penstock("check", path).stderr, "")
        return children_cpu_seconds() - before

    def test_check_is_linear_in_the_paths(self):
        for form in ("/p/{}", "/p/{}/*", "/p/*/{}"):
            few, many = (
                min(self.check_seconds(count, form) for _ in range(3)) for count in (10_000, 40_000)
            )
            print(f"\ncheck of {form}: {few:.3f} s for 10,000, {many:.3f} s for 40,000", flush=True)
            self.assertLess(many, 8 * few)  # linear is 4 times, and quadratic 16

    def test_a_keys_file_of_63_mib(self):
        for digits in (6, 32):
            size, peak = self.peak_for_keys(63 * MIB // (digits + 1), f"{{:0{digits}x}}".format)
            print(
                f"\n{size / MIB:.0f} MiB of {digits}-byte keys: a peak of {peak / MIB:.0f} MiB",
                flush=True,
            )
            self.assertLess(peak, 5 * size)
