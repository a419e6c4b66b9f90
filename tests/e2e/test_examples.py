import re

from serving import eventually
from support import BUILD, Case


class Examples(Case):
    def output(self, name):
        return self.command(BUILD / "examples" / name).stdout

    def paced_output(self, name, due_ms):
        """No run may pass a wait early. One that a busy machine holds up may miss its deadline, so
        this returns the output of the first in which every wait that is due passes."""

        def run():
            output = self.output(name)
            times = [int(ms) for ms in re.findall(r"passed at +(\d+) ms", output)]
            self.assertLessEqual(len(times), len(due_ms))
            for time, due in zip(times, due_ms, strict=False):
                self.assertGreaterEqual(time, due)
            return len(times) == len(due_ms) and output

        return eventually(run, f"{name} to meet its deadline")

    def test_pacer(self):
        output = self.paced_output("pacer", [120 * i for i in range(1, 7)])
        self.assertTrue(output.endswith("wait 7: stopped by the deadline\n"), output)

    def test_token_bucket(self):
        output = self.paced_output("token_bucket", [0, 0, 0, *range(200, 1401, 200)])
        self.assertIn("allow on an empty bucket: ", output)
        self.assertTrue(output.endswith("take after stop: the limiter is stopped\n"), output)

    def test_fixed_window(self):
        self.assertIn("10 passed within 0.2 s", self.output("fixed_window"))

    def test_sliding_log(self):
        verdicts = re.findall("allowed|refused", self.output("sliding_log"))
        self.assertEqual(verdicts, ["allowed"] * 3 + ["refused"] + ["allowed"] * 3)

    def test_prefork(self):
        for total in (100, 0):
            output = self.command(BUILD / "examples/prefork", f"file:{self.folder}/state").stdout
            self.assertEqual(sum(map(int, re.findall(r"allowed (\d+)", output))), total)

    def test_group(self):
        self.assertEqual(
            re.findall(r"(\w+): (allowed|refused by the \w+)", self.output("group")),
            [("alice", "allowed")] * 2
            + [("alice", "refused by the client")] * 2
            + [("bob", "allowed"), ("carol", "refused by the site")],
        )
