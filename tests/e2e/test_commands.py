"""take, peek, ban, reset, wait and pace, and the file store under the server and replay."""

import os
import select
import signal
import subprocess
import time

from serving import ServerCase, await_sleep
from support import PENSTOCK, cases

RULES = """
store: file:state?size=1MiB
rules:
  - {name: ip, limit: [2/h, 5/d], overrides: {keys: 10.0.0.0/8, limit: unlimited}}
  - {name: pair, limit: 1/h, key: [host, "header:K"], match: {path: /pair}}
"""


class Commands(ServerCase):
    def setUp(self):
        super().setUp()
        self.env = os.environ | {"XDG_STATE_HOME": str(self.folder / "100%25?/deep")}

    def penstock(self, *words, **options):
        return super().penstock(*words, **({"env": self.env} | options))

    def test_take_peek_ban_and_reset(self):
        self.assertEqual(
            self.penstock("peek", "1/h").stdout + self.penstock("take", "1/h").stdout, ""
        )
        self.assertRegex(self.penstock("take", "1 per hour", status=1).stdout, r"^35\d\d\.\d{9}\n$")
        self.assertEqual(self.penstock("peek", "1/h", "--cost", 2, status=1).stdout, "-\n")
        for other in (
            ["2/h"],
            ["1/h", "--name", "n"],
            ["1/h", "--key", "ab"],
            ["1/h", "--key", "a", "--key", "b"],
        ):
            self.penstock("take", *other)
        self.penstock("take", "2/h", "--name", "n", "--cost", 2, status=1)
        self.assertEqual(
            [self.penstock("reset", "1/h").stdout for _ in range(2)],
            ["reset\n", "nothing to reset\n"],
        )
        self.penstock("ban", "1/h", "--for", "1d")
        self.assertGreater(float(self.penstock("take", "1/h", status=1).stdout), 86000)

    def test_the_default_store(self):
        self.penstock("take", "1/h")
        self.assertEqual(
            (self.folder / "100%25?/deep/penstock/state").stat().st_mode & 0o777, 0o600
        )
        self.penstock("take", "1/h", env={"HOME": str(self.folder), "XDG_STATE_HOME": "relative"})
        self.assertTrue((self.folder / ".local/state/penstock/state").exists())
        self.assertIn("--store", self.penstock("take", "1/h", env={}, status=2).stderr)

    def test_parallel_scripts_share_a_limit_with_no_setup(self):
        words = ["xargs", "-P8", "-I{}", PENSTOCK, "take", "100/d"]
        refusals = self.command(*words, input="x\n" * 160, env=self.env, status=123)
        self.assertEqual((len(refusals.stdout.split()), refusals.stderr), (60, ""))

    def test_wait_exits_as_timeout_does(self):
        self.assertEqual(
            self.penstock("wait", "9/h", "--", "echo", "$HOME;", "--cost").stdout, "$HOME; --cost\n"
        )
        rows = [
            (["1/h", "--", "sh", "-c", "exit 7"], 7),
            (["1/h", "--timeout", "10min", "--", "true"], 124),
            (["1/h", "--timeout", "0"], 1),
            (["1/h", "--cost", "2", "--", "true"], 124),
            (["1/x", "--", "true"], 125),
            (["1/x"], 2),
            (["9/h", "--", self.folder], 126),
            (["9/h", "--", "no-such-program"], 127),
            (["--help", "--", "false"], 0),
        ]
        for words, status in rows:
            self.penstock("wait", *words, status=status)

    def test_ctrl_c_ends_a_wait_and_a_reset_from_elsewhere_ends_the_next(self):
        self.penstock("take", "2/h")
        interrupted, patient = (
            self.start(PENSTOCK, "wait", "2/h", "--cost", 2, env=self.env)[0] for _ in range(2)
        )
        await_sleep(interrupted)
        await_sleep(patient)
        interrupted.send_signal(signal.SIGINT)
        self.assertEqual(interrupted.wait(20), -signal.SIGINT)
        self.penstock("peek", "2/h")
        self.penstock("reset", "2/h")
        self.assertEqual(patient.wait(20), 0)

    def test_pace_copies_unchanged_and_no_faster_than_the_limit(self):
        lines = b"a\r\n\n\x00\xff\n" + b"x" * 3_000_000 + b"\n" + b"n\n" * 96 + b"no end"
        start = time.monotonic()
        self.assertEqual(
            self.penstock("pace", "200/s burst 1", input=lines, text=False).stdout, lines
        )
        self.assertGreaterEqual(time.monotonic() - start, 0.5)

    def test_pace_flushes_each_line(self):
        pace, _ = self.start(
            PENSTOCK,
            "pace",
            "1/h",
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        with pace.stdin, pace.stdout:
            pace.stdin.write(b"one\ntwo\n")
            self.assertTrue(select.select([pace.stdout], [], [], 20)[0])
            self.assertEqual(pace.stdout.read(100), b"one\n")

    def test_errors_name_their_cause(self):
        rules = self.write("r.yaml", RULES)
        rows = [
            (["1/s", "--store", f"file:{self.folder}/none/state"], "its folder does not exist"),
            (["1/s", "--store", f"file:{self.folder}"], "Is a directory"),
            (["1/s", "--store", "file:/dev/null"], "not a plain file"),
            (["1/s", "--store", f"file:{rules}"], "not a Penstock state file"),
            (["1/s", "--store", "file:"], "needs a path"),
            (["1/s", "--store", "file:~/state"], "~ is not expanded"),
            (["1/s", "burst", "2"], "put quotes round it"),
            (["1/s", "--key", ""], "none may be empty"),
            (["1/s", "--cost", "-1"], "a number, 0 or more"),
            (["--rules", rules], "--rules and --rule"),
            (["--rules", rules, "--rule", "x"], 'no rule "x"'),
            (["--rules", rules, "--rule", "ip", "--key", "alice"], "not an address"),
            (
                [
                    "--rules",
                    self.write("m.yaml", "store: memory\nrules: [{name: r, limit: 1/s}]"),
                    "--rule",
                    "r",
                ],
                "server's own memory",
            ),
        ]
        for words, cause in rows:
            self.assertIn(cause, self.penstock("take", *words, status=2).stderr)
        self.assertEqual(rules.read_text(), RULES)

    def in_a_namespace(self, flags, script):
        if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode:
            self.skipTest("user namespaces are not allowed here")
        return self.command(
            "unshare", flags, "sh", "-c", script, PENSTOCK, cwd=self.folder, status=2
        ).stderr

    def test_a_full_disk_is_an_error_at_the_start(self):
        self.penstock("take", "9/h", "--store", "file:whole?size=4MiB", cwd=self.folder)
        small = 'mkdir -p small && mount -t tmpfs -o size=64k none small && %s "$0" take 9/h --store file:small/s'
        for prepare in ("", "cp --sparse=always whole small/s &&"):
            self.assertIn("No space left on device", self.in_a_namespace("-rm", small % prepare))

    def test_a_lack_of_permission(self):
        self.write("state", "").chmod(0o400)
        self.assertIn(
            "Permission denied", self.in_a_namespace("-U", '"$0" take 1/s --store file:state')
        )

    def test_a_killed_servers_successor_refuses_until_reset(self):
        old = self.serve(RULES)
        self.assertEqual(old.statuses(1, client="192.0.2.1"), [200])
        new = self.serve(RULES, cwd="/")
        self.assertEqual(
            new.statuses(2, client="192.0.2.1") + old.statuses(1, client="192.0.2.1"),
            [200, 429, 429],
        )
        for server in (old, new):
            server.kill()
        server = self.serve(RULES)
        self.assertEqual(server.check(client="192.0.2.1").status, 429)
        what = ["--rules", server.rules_path, "--rule", "ip", "--key"]
        self.assertEqual(self.penstock("reset", *what, "192.0.2.1").stdout, "reset\n")
        self.assertEqual(server.check(client="192.0.2.1").status, 200)

        self.penstock("ban", *what, "2001:db8::1", "--for", "1h")
        self.assertEqual(server.check(client="2001:db8::2").status, 429)
        self.penstock("take", *what, "10.1.1.1", "--cost", 99)
        self.penstock(
            "take", "--rules", server.rules_path, "--rule", "pair", "--key", "Site", "--key", "k"
        )
        self.assertEqual(server.check("/pair", headers={"Host": "site", "K": "k"}).status, 429)

    def test_a_client_that_is_counted_by_its_address_is_named_by_ip(self):
        server = self.serve(
            "store: file:state\nrules:\n- {name: k, key: header:K, limit: 1/h ban 1d}\n"
            "- {name: skips, key: header:K, if_missing: skip, limit: 9/h}"
        )
        by_rule = ["--rules", server.rules_path, "--rule", "k"]
        by_limit = ["1/h", "--name", "k", "--store", f"file:{self.folder}/state"]
        self.assertEqual(server.statuses(2, client="2001:db8::1"), [200, 429])
        for what in (by_rule, by_limit):
            self.assertEqual(self.penstock("reset", *what, "--ip", "2001:db8::2").stdout, "reset\n")
            self.assertEqual(server.check(client="2001:db8::1").status, 200)
        self.penstock("ban", *by_rule, "--ip", "::ffff:192.0.2.9", "--for", "1h")
        self.assertEqual(server.check(client="192.0.2.9").status, 429)
        self.assertEqual(server.check(client="192.0.2.9", headers={"K": "192.0.2.9"}).status, 200)
        self.assertEqual(server.call("reset", rule="k", ip="192.0.2.9").status, 200)
        self.assertEqual(server.check(client="192.0.2.9").status, 200)

        for name, ip, key, cause in (
            ("skips", "192.0.2.9", None, "counts nobody by address alone"),
            ("k", "alice", None, "is not an address"),
            ("k", "192.0.2.9", "k", "key"),
        ):
            flags = [*by_rule[:3], name, "--ip", ip, *(["--key", key] if key else [])]
            self.assertIn(cause, self.penstock("reset", *flags, status=2).stderr)
            answer = server.call("reset", rule=name, ip=ip, key=key)
            self.assertEqual((answer.status, cause in answer.text), (400, True))

    def test_replay_on_a_live_file_is_exact_and_leaves_no_trace(self):
        server = self.serve(RULES)
        server.statuses(2)
        for path, flags, expected in cases():
            done = self.penstock(
                "replay", *flags, "--decisions", "--store", f"file:{self.folder}/state", path
            )
            self.assertEqual(done.stdout.splitlines(), expected)
        self.assertEqual(server.metric("store_keys"), 2)
        self.assertEqual(server.check().status, 429)

    def test_closed_streams_leave_the_store_whole(self):
        self.penstock("take", "1/h")
        for line, status in (
            ("wait 1/h --timeout 0 2>&-", 1),
            ("pace 5/s >&-", 2),
            ("pace 5/s <&-", 2),
        ):
            done = self.command(
                "sh", "-c", f'echo x | "$0" {line}', PENSTOCK, env=self.env, status=status
            )
            self.assertEqual(done.stdout, "")
            self.penstock("peek", "1/h", status=1)

    def test_commands_that_could_do_nothing_say_so(self):
        self.assertIn("no command", self.penstock("wait", "5/s", "--", status=125).stderr)
        done = self.penstock("ban", "1/h", "--for", "1h", "--store", "memory:", status=2)
        self.assertIn("would end with this command", done.stderr)
        done = self.command(
            "sh", "-c", 'ulimit -f 100; "$0" take 1/h', PENSTOCK, env=self.env, status=2
        )
        self.assertIn("File too large", done.stderr)

    def test_the_default_store_keeps_the_size_that_it_has(self):
        self.env["XDG_STATE_HOME"] = str(self.folder)
        (self.folder / "penstock").mkdir()
        self.penstock("take", "1/h", "--store", f"file:{self.folder}/penstock/state?size=1MiB")
        self.penstock("take", "1/h", status=1)
