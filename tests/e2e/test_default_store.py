"""A rules file that names no store: where its counts are, who finds them, and what stands in."""

import json
import os
import re
import shutil
import stat
import subprocess
import time
import unittest
from pathlib import Path

from nginx_host import MODULE, REAL_IP, NginxCase, site
from serving import Server, ServerCase, eventually, fetch, free_port
from support import BUILD, PENSTOCK, SANITIZED

RULES = "rules: [{name: quota, limit: 2/month, overrides: [{name: more, limit: 9/month}]}]\n"
CLIENT = "192.0.2.77"
NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
needs_root = unittest.skipUnless(os.geteuid() == 0, "only root can act as another user")


class DefaultStoreCase(ServerCase):
    def setUp(self):
        super().setUp()
        self.name = self.folder.name
        self.named = self.write("named.yaml", f"name: {self.name}\n{RULES}")
        self.file = self.state / f"default-{self.name}.state"
        self.addCleanup(self.remove_fallbacks)

    def fallback(self, user=None):
        return Path(f"/dev/shm/penstock-{user or os.geteuid()}-{self.file.name}")

    def remove_fallbacks(self):
        for user in (None, NOBODY):
            shutil.rmtree(self.fallback(user), ignore_errors=True)

    def after_mounting(self, script):
        """The words that run a program in a mount namespace of its own, after this script."""
        words = ["unshare", "-m", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
        if subprocess.run([*words, "true"], capture_output=True).returncode:
            self.skipTest("mount namespaces are not allowed here")
        return [*words, "sh", "-ec", f'{script}; exec "$@"', "sh"]

    def serve_file(self, path, program=PENSTOCK, variables=(), before=(), **options):
        words = ["serve", path, "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", "--threads", 1]
        env = os.environ | {name: str(value) for name, value in dict(variables).items()}
        return Server(*self.start(*before, program, *words, env=env, **options), Path(path))

    def place(self, server):
        first = server.log().splitlines()[0]
        found = re.search(r" counts are kept in (\S+) \((new|existing) store\)$", first)
        self.assertTrue(found, first)
        return Path(found[1]), found[2]

    def place_of(self, path, **options):
        server = self.serve_file(path, **options)
        self.assertEqual(server.stop(), 0)
        return self.place(server)[0]

    def health(self, server):
        return json.loads(fetch(server.api, "/healthz").text)

    def left(self, rules, *flags, **options):
        done = self.penstock("status", "--rules", rules, "--ip", CLIENT, *flags, **options)
        return int(re.search(r"2/month +(\d)", done.stdout)[1])


class Place(DefaultStoreCase):
    def test_a_restart_keeps_the_counts_and_the_log_says_where(self):
        self.assertIn(f"kept in {self.file} ", self.penstock("check", self.named).stdout)
        for age, statuses in (("new", [200, 200, 429]), ("existing", [429] * 3)):
            server = self.serve_file(self.named)
            self.assertEqual(self.place(server), (self.file, age))
            self.assertEqual(server.statuses(3), statuses)
            self.assertEqual(self.health(server), {"status": "ok"})
            server.kill()
        self.assertEqual(stat.S_IMODE(self.file.stat().st_mode), 0o600)

    def test_the_folder_follows_the_environment(self):
        home, xdg = self.folder, self.folder / "100%25?[x]"
        for variables, folder in (
            ({"STATE_DIRECTORY": f"{home}/a:{home}/b", "XDG_STATE_HOME": xdg}, home / "a"),
            ({"XDG_STATE_HOME": xdg}, xdg / "penstock"),
            ({"XDG_STATE_HOME": "relative"}, home / ".local/state/penstock"),
        ):
            variables = {"STATE_DIRECTORY": "", "HOME": home} | variables
            self.assertEqual(
                self.place_of(self.named, variables=variables), folder / self.file.name
            )
            self.assertGreater((folder / self.file.name).stat().st_size, 0)

    def test_a_folder_for_a_group_opens_the_files_to_it(self):
        self.state.mkdir()
        self.state.chmod(0o2775)
        self.place_of(self.named)
        self.assertEqual({stat.S_IMODE(p.stat().st_mode) for p in self.state.iterdir()}, {0o660})

    def test_a_deploy_keeps_the_store_and_another_app_has_its_own(self):
        for folder in ("a/releases/1", "a/releases/2", "b/releases/1", "map/..1", "map/..2"):
            (self.folder / folder).mkdir(parents=True)
            self.write(f"{folder}/rules.yaml", RULES)
        (self.folder / "a/current").symlink_to("releases/2")
        first = self.place_of("rules.yaml", cwd=self.folder / "a/releases/1")
        self.assertEqual(self.place_of("./rules.yaml", cwd=self.folder / "a/current"), first)
        self.assertEqual(self.place_of(f"{self.folder}/a//current/rules.yaml"), first)
        self.assertNotEqual(self.place_of("b/releases/1/rules.yaml"), first)
        link, places = self.folder / "map/rules.yaml", set()
        for version in ("..1", "..2"):
            link.unlink(missing_ok=True)
            link.symlink_to(f"{version}/rules.yaml")
            places.add(self.place_of(link))
        self.assertEqual(len(places - {first}), 1)

    def test_what_stays_in_memory_or_only_reads_creates_nothing(self):
        log = self.write(
            "log", '192.0.2.1 - - [01/Aug/1995:00:00:01 -0400] "GET / HTTP/1.0" 200 1\n'
        )
        self.penstock("check", self.named)
        self.penstock("explain", self.named, "/")
        self.penstock("replay", "--rules", self.named, log)
        for server in (
            self.serve(None, "--limit", "2/month"),
            self.serve(f"store: 'memory:'\n{RULES}"),
            self.serve_file(self.named, variables={"PENSTOCK_STORE": "memory:"}),
        ):
            self.assertEqual(server.statuses(3), [200, 200, 429])
        self.assertFalse(self.state.exists())

    def test_rules_from_a_stream_have_a_store_only_if_they_have_a_name(self):
        for head, has_store in (("", False), ("name: piped\n", True)):
            with self.write("piped.yaml", head + RULES).open() as rules:
                self.assertEqual(self.serve_file("/dev/stdin", stdin=rules).check().status, 200)
            self.assertEqual(self.state.exists(), has_store)

    def test_redis_has_the_folder_for_its_local_state(self):
        self.serve(f"store: redis://127.0.0.1:{free_port()}\n{RULES}")
        self.assertTrue(self.state.exists())

    def test_the_variable_replaces_only_the_default(self):
        other = {"PENSTOCK_STORE": f"file:{self.folder}/other"}
        self.serve_file(self.write("own.yaml", f"store: file:own\n{RULES}"), variables=other)
        self.assertFalse((self.folder / "other").exists())
        self.serve_file(self.named, variables=other).check(client=CLIENT)
        self.assertEqual(self.left(self.named, env=os.environ | other), 1)
        wrong = os.environ | {"PENSTOCK_STORE": "disk:"}
        error = self.penstock("check", self.named, env=wrong, status=2).stderr
        self.assertIn("in the environment variable PENSTOCK_STORE", error)

    def test_a_name_is_checked_and_a_reload_cannot_change_it(self):
        wrong = self.write("wrong.yaml", f"name: ../x\n{RULES}")
        self.assertIn("wrong.yaml:1: the name", self.penstock("check", wrong, status=2).stderr)
        server = self.serve_file(self.named)
        for head, field in (("name: other", "name"), ("store: 'memory:'", "store")):
            server.reload(f"{head}\n{RULES}")
            self.assertIn(f"a change of {field} needs a restart", server.log())

    def test_the_page_has_addresses_and_the_files_do_not(self):
        server = self.serve("rules: [{name: login, limit: 1/h ban 1h}]")
        self.assertEqual(server.statuses(3, client=CLIENT), [200, 429, 429])
        server.post("/v1/ban", {"ip": "192.0.2.88", "for": "1h"})

        def clients(route, rows):
            return {row["client"] for row in json.loads(fetch(server.api, route).text)[rows]}

        eventually(lambda: clients("/v1/top", "clients") == {CLIENT}, "the refused client")
        self.assertEqual(clients("/v1/bans", "bans"), {CLIENT, "192.0.2.88"})
        server.await_log(r"banned .*192\.0\.2\.88")
        server.stop()
        self.assertEqual([p for p in self.state.iterdir() if b"192.0.2." in p.read_bytes()], [])

    def test_only_expired_stores_that_nobody_has_open_are_removed(self):
        def use(name, limit):
            rule = f"{{name: r, limit: {limit}, overrides: [{{name: more, limit: 5/ms}}]}}"
            server = self.serve_file(self.write(f"{name}.yaml", f"name: {name}\nrules: [{rule}]"))
            server.check()
            return server

        servers = [use("open", "1/ms"), use("counted", "1/month")]
        servers += [use("granted", "1/ms"), use("expired", "1/ms")]
        servers[2].post("/v1/grant", {"ip": CLIENT, "plan": "more", "for": "1h"})
        self.penstock("take", "1/ms", "--store", f"file:{self.state}/mine.state")
        for server in servers[1:]:
            server.stop()
        eventually(
            lambda: self.place_of(self.named) and not list(self.state.glob("*expired*")), "removal"
        )
        self.assertEqual(
            {path.stem for path in self.state.glob("*.state")},
            {"default-open", "default-counted", "default-granted", "mine", self.file.stem},
        )


class Fallback(DefaultStoreCase):
    def assert_shared_in_memory(self, cause, words, **options):
        servers = [self.serve_file(self.named, **options) for _ in range(2)]
        self.assertEqual([s.check(client=CLIENT).status for s in servers * 2], [200, 200, 429, 429])
        self.assertEqual(self.place(servers[0]), (self.fallback() / self.file.name, "new"))
        health = self.health(servers[1])
        self.assertEqual(health["causes"], [cause])
        self.assertIn(words, health["detail"])
        self.assertRegex(servers[1].log(), f"store degraded: .*{words}")
        self.assertEqual(stat.S_IMODE(self.fallback().stat().st_mode), 0o700)
        self.assertEqual(self.left(self.named), 0)

    def test_a_damaged_file_is_left_alone(self):
        self.state.mkdir()
        self.file.write_text("some notes")
        self.assert_shared_in_memory("damaged", "not a Penstock state file")
        self.assertEqual(self.file.read_text(), "some notes")

    def test_a_link_is_not_followed(self):
        self.state.mkdir()
        self.file.symlink_to(target := self.write("empty", ""))
        self.assert_shared_in_memory("damaged", "no regular file")
        self.assertEqual(target.read_text(), "")

    def test_a_folder_that_cannot_be_made(self):
        variables = {"STATE_DIRECTORY": self.named / "state"}
        self.assert_shared_in_memory("unavailable", "Not a directory", variables=variables)

    def test_no_home(self):
        variables = {"STATE_DIRECTORY": "", "XDG_STATE_HOME": "", "HOME": self.folder / "none"}
        self.assert_shared_in_memory("unavailable", "no home", variables=variables)

    def test_a_read_only_folder(self):
        self.state.mkdir()
        before = self.after_mounting(f"mount -t tmpfs -o ro none {self.state}")
        self.assert_shared_in_memory("unavailable", "Read-only file system", before=before)

    def test_a_full_disk(self):
        self.state.mkdir()
        before = self.after_mounting(f"mount -t tmpfs -o size=4k none {self.state}")
        self.assert_shared_in_memory("unavailable", "No space left on device", before=before)

    @unittest.skipIf(SANITIZED, "a sanitizer's runtime must be loaded first")
    def test_a_network_file_system(self):
        variables = {"LD_PRELOAD": BUILD / "tests/libodd-disk.so", "DISK_NFS_FOLDER": self.state}
        self.assert_shared_in_memory("unavailable", "network file system", variables=variables)
        self.assertEqual(list(self.state.iterdir()), [])

    def assert_fallback_is_refused(self):
        server = self.serve_file(self.named, variables={"STATE_DIRECTORY": self.named / "state"})
        self.assertEqual(server.statuses(3), [200, 200, 429])
        self.assertIn("not this user's alone", self.health(server)["detail"])
        self.assertEqual(list(self.fallback().iterdir()), [])

    def test_a_fallback_that_others_can_enter_is_refused(self):
        self.fallback().mkdir()
        self.fallback().chmod(0o777)
        self.assert_fallback_is_refused()

    @needs_root
    def test_a_fallback_that_another_user_made_is_refused(self):
        self.fallback().mkdir(0o700)
        os.chown(self.fallback(), NOBODY, NOBODY)
        self.assert_fallback_is_refused()


class BillsInAFallback(DefaultStoreCase):
    RULE = """
  - {name: %s, key: caller, show_key: true, if_missing: skip, limit: 100/month, overage: allow,
     meter: true, alert_at: 60%%}"""

    def setUp(self):
        super().setUp()
        self.write_rules("calls")

    def write_rules(self, *names):
        rules = "".join(self.RULE % name for name in names)
        self.write("named.yaml", f"name: {self.name}\nrules:{rules}\n")

    def serve_apart(self):
        return self.serve_file(self.named, variables={"STATE_DIRECTORY": self.named / "state"})

    def take(self, server, cost, rule="calls"):
        return server.call("take", rule=rule, key="ann", cost=cost).json["remaining"]

    def take_and_stop(self, server, cost, rule="calls"):
        remaining = self.take(server, cost, rule)
        self.assertEqual(server.stop(), 0)
        return remaining

    def bill(self, *words):
        text = self.penstock("usage", "--rules", self.named, "--json", *words).stdout
        return [(row["used"], row["over"]) for row in json.loads(text)["usage"]]

    def assert_no_bill(self, words, server=None):
        for command in (["usage"], ["backup", self.folder / "backup"]):
            self.assertIn(words, self.penstock(*command, "--rules", self.named, status=2).stderr)
        if server:
            answer = fetch(server.api, "/v1/usage")
            self.assertEqual(answer.status, 503)
            self.assertIn(words, answer.text)

    def test_usage_alerts_and_the_quota_reach_the_file(self):
        self.take_and_stop(self.serve_file(self.named), 20)
        aside = self.file.rename(self.folder / "aside")
        self.file.write_text("damaged")
        server = self.serve_file(self.named)
        self.take(server, 70)
        self.assert_no_bill("earlier usage may be in", server)
        self.assertEqual(
            self.bill("--store", f"file:{self.fallback() / self.file.name}"), [(70, 0)]
        )
        self.assertEqual(server.stop(), 0)
        aside.rename(self.file)
        self.assert_no_bill("part of the usage is still in")

        server = self.serve_file(self.named)
        self.assertEqual(self.bill(), [(90, 0)])
        self.assertFalse(self.fallback().exists())
        event = json.loads(self.penstock("events", "--rules", self.named).stdout)
        self.assertEqual((event["threshold"], event["used"]), ("60%", 70))
        self.assertEqual(self.take_and_stop(server, 1), 9)

        self.take_and_stop(self.serve_apart(), 70)
        self.serve_file(self.named)
        self.assertEqual(self.bill(), [(161, 61)])

    def test_a_fallback_that_is_still_in_use_stays_and_counts_once(self):
        apart = self.serve_apart()
        self.take(apart, 7)
        self.assertIn("no state file", self.penstock("usage", "--rules", self.named).stderr)
        server = self.serve_file(self.named)
        self.assertEqual(self.take(server, 50), 43)
        self.take_and_stop(apart, 3)
        self.assert_no_bill("part of the usage is still in", server)
        self.assertEqual(self.take(self.serve_file(self.named), 1), 39)
        self.assertEqual(self.bill(), [(61, 0)])
        self.assertFalse(self.fallback().exists())

    def test_a_fallback_stays_while_it_has_the_bills_of_another_rule(self):
        self.write_rules("calls", "other")
        apart = self.serve_apart()
        self.take(apart, 7)
        self.take_and_stop(apart, 5, "other")
        for names, bill in ((["calls"], [(7, 0)]), (["calls", "other"], [(7, 0), (5, 0)])):
            self.assertTrue(self.fallback().exists())
            self.write_rules(*names)
            self.assertEqual(self.serve_file(self.named).stop(), 0)
            self.assertEqual(self.bill(), bill)
        self.assertFalse(self.fallback().exists())

    def test_workers_that_are_killed_or_start_together_add_it_once(self):
        self.assertEqual(self.serve_file(self.named).stop(), 0)
        apart = self.serve_apart()
        for first in range(0, 4000, 16):
            checks = [{"rule": "calls", "key": f"k{first + n}", "cost": 7} for n in range(16)]
            self.assertEqual(apart.post("/v1/take", {"checks": checks}).status, 200)
        self.assertEqual(apart.stop(), 0)
        words = [PENSTOCK, "serve", self.named, "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"]

        kept, deadline = self.fallback() / self.file.name, time.monotonic() + 60
        for _ in range(4):  # The file grows as the accounts arrive.
            process, before = self.start(*words)[0], self.file.stat().st_size
            while self.file.stat().st_size <= before and kept.exists():
                self.assertIsNone(process.poll())
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.0005)
            process.kill()
            process.wait()
        for started in [self.start(*words) for _ in range(3)]:
            self.assertEqual(Server(*started, self.named).stop(), 0)
        self.assertEqual(self.bill(), [(7, 0)] * 4000)
        self.assertFalse(kept.exists())


class Commands(DefaultStoreCase):
    def test_an_operator_creates_nothing_and_is_told_the_places(self):
        who = ["--ip", CLIENT]
        for words in (
            ["top"],
            ["status", *who],
            ["ban", *who, "--for", "1h"],
            ["ban", *who, "--rule", "quota", "--for", "1h"],
            ["grant", *who, "--plan", "more", "--for", "1h"],
            ["peek", *who, "--rule", "quota"],
        ):
            error = self.penstock(*words, "--rules", self.named, status=2).stderr
            self.assertRegex(error, rf"(?s)found no store.*{self.state}\n.*/var/lib/penstock\n")
        self.assertFalse(self.state.exists())

    def test_a_script_counts_before_any_server_has(self):
        self.penstock("take", "--rules", self.named, "--rule", "quota", "--ip", CLIENT)
        self.assertEqual(self.serve_file(self.named).statuses(2, client=CLIENT), [200, 429])

    def test_several_stores_are_listed(self):
        other = self.folder / "penstock" / self.file.name
        self.place_of(self.named, variables={"STATE_DIRECTORY": other.parent})
        self.serve_file(self.named).check(client=CLIENT)
        error = self.penstock("bans", "--rules", self.named, status=2).stderr
        self.assertIn(f"--store\n  file:{self.file} (in use)\n  file:{other}\n", error)
        self.assertEqual(self.left(self.named, "--store", f"file:{self.file}"), 1)

    def test_the_store_of_a_program_with_a_folder_of_its_own_is_found_by_any_path(self):
        (self.folder / "app").mkdir()
        (self.folder / "link").symlink_to("app")
        self.write("app/rules.yaml", RULES)
        variables = {"STATE_DIRECTORY": self.folder / "elsewhere"}
        server = self.serve_file("rules.yaml", variables=variables, cwd=self.folder / "link")
        server.check(client=CLIENT)
        self.assertEqual(self.left(self.folder / "link/rules.yaml"), 1)

    @needs_root
    def test_root_reaches_the_store_in_another_users_home(self):
        """The user exists only for the command, which finds the file while nothing has it open."""
        self.folder.chmod(0o755)
        (home := self.folder / "home").mkdir()
        os.chown(home, NOBODY, NOBODY)
        options = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        options["variables"] = {"STATE_DIRECTORY": "", "XDG_STATE_HOME": "", "HOME": home}
        options["program"] = shutil.copy(PENSTOCK, self.folder)
        self.place_of(self.named, **options)
        users = self.write("passwd", f"app:x:{NOBODY}:{NOBODY}::{home}:/bin/sh\n")
        before = self.after_mounting(f"mount --bind {users} /etc/passwd")
        self.command(*before, PENSTOCK, "ban", "--rules", self.named, "--ip", CLIENT, "--for", "1h")
        self.assertEqual(self.serve_file(self.named, **options).check(client=CLIENT).status, 429)
        self.assertEqual({path.stat().st_uid for path in home.rglob("*")}, {NOBODY})

    @needs_root
    def test_root_reaches_another_users_fallback(self):
        self.folder.chmod(0o755)
        self.state.mkdir(0o755)
        program = shutil.copy(PENSTOCK, self.folder)
        server = self.serve_file(self.named, program, user=NOBODY, group=NOBODY, extra_groups=[])
        self.assertIn("Permission denied", self.health(server)["detail"])
        self.penstock("ban", "--rules", self.named, "--ip", CLIENT, "--for", "1h")
        self.assertEqual(server.check(client=CLIENT).status, 429)
        self.assertEqual({p.stat().st_uid for p in self.fallback(NOBODY).iterdir()}, {NOBODY})


@unittest.skipUnless(MODULE.exists(), "the nginx module is not built")
class InNginx(DefaultStoreCase, NginxCase):
    def prepare_with_rules(self):
        rules = f"name: {self.name}\nrules: [{{name: quota, limit: 10/month}}]"
        return self.prepare(site(f"{REAL_IP} penstock rules.yaml;"), {"rules.yaml": rules})

    def admitted(self, nginx):
        return nginx.statuses(60, client=CLIENT).count(200)

    def reset(self, nginx):
        self.penstock("reset", "--rules", nginx.folder / "rules.yaml", "--ip", CLIENT)

    def test_four_workers_share_a_month_through_a_restart(self):
        nginx = self.prepare_with_rules()
        nginx.test()
        self.assertFalse(self.state.exists())
        self.assertEqual(self.admitted(nginx.start()), 10)
        nginx.reload()
        nginx.stop()
        self.assertEqual(self.admitted(nginx.start()), 0)
        self.assertEqual(
            re.findall(r"counts are kept in (.*)", nginx.log()),
            [f"{self.file} (new store)", f"{self.file} (existing store)"],
        )
        self.reset(nginx)
        self.assertEqual(self.admitted(nginx), 10)

    def test_a_reload_keeps_either_fallback(self):
        for refuses_folder in (False, True):
            self.remove_fallbacks()
            self.fallback().mkdir()
            self.fallback().chmod(0o777 if refuses_folder else 0o700)
            nginx = self.prepare_with_rules()
            nginx.environment["STATE_DIRECTORY"] = str(self.named / "state")
            self.assertEqual(self.admitted(nginx.start()), 10)
            nginx.reload()
            self.assertEqual(self.admitted(nginx), 0)
            self.assertRegex(nginx.log(), "store degraded: .*Not a directory")
            nginx.stop()

    @needs_root
    def test_nginx_and_the_service_share_the_system_folder_through_a_group(self):
        """A folder of the test's stands in for /var/lib, and NOBODY for the service's user."""
        (folder := self.folder / "var-lib/penstock").mkdir(parents=True)
        os.chown(folder, NOBODY, NOBODY)
        folder.chmod(0o2775)
        before = self.after_mounting(f"mount --bind {folder.parent} /var/lib")
        nginx = self.prepare_with_rules()
        nginx.environment["STATE_DIRECTORY"] = ""
        nginx.words[:0] = before
        self.assertEqual(self.admitted(nginx.start()), 10)
        self.assertIn(f"kept in /var/lib/penstock/{self.file.name} (new store)", nginx.log())
        rules, variables = nginx.folder / "rules.yaml", {"STATE_DIRECTORY": "/var/lib/penstock"}
        program = shutil.copy(PENSTOCK, self.folder)
        server = self.serve_file(rules, program, variables, [*before, *AS_NOBODY])
        self.assertEqual(self.health(server), {"status": "ok"})
        self.assertEqual(server.check(client=CLIENT).status, 429)
        self.command(*before, PENSTOCK, "reset", "--rules", rules, "--ip", CLIENT)
        self.assertEqual(self.admitted(nginx), 10)

    @needs_root
    def test_an_nginx_without_rights_uses_its_prefix_where_root_finds_it(self):
        self.module = shutil.copy(MODULE, self.folder)
        nginx = self.prepare_with_rules()
        os.chown(nginx.folder, NOBODY, NOBODY)
        nginx.environment["STATE_DIRECTORY"] = ""
        nginx.words[:0] = AS_NOBODY
        self.assertEqual(self.admitted(nginx.start()), 10)
        nginx.stop()
        self.assertTrue((nginx.folder / "penstock" / self.file.name).exists())
        self.reset(nginx)
        self.assertEqual(self.admitted(nginx.start()), 10)
