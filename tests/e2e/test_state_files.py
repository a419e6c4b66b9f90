"""A state file that is in use: its way to the disk, its size, and what happens if it is taken away."""

import http.client
import os
import re
import shutil
import subprocess
import unittest

from nginx_host import MODULE, REAL_IP, NginxCase, site
from serving import ServerCase, eventually, fetch
from support import BUILD, SANITIZED

CLIENT = "192.0.2.77"
RULES = """
name: shop
rules:
  - {name: quota, match: {path: /quota}, limit: 99/month, overrides: {name: pro, limit: 999/month}}
  - {name: login, match: {path: /login}, limit: 1/h ban 1h}
"""


@unittest.skipIf(SANITIZED, "a sanitizer's runtime must be loaded first")
class Disk(NginxCase):
    """The disk is a preloaded stand-in, which logs each sync and can be made to stall."""

    def setUp(self):
        super().setUp()
        self.log, self.stall = self.write("syncs", ""), self.folder / "stall"
        self.log.chmod(0o666)
        self.disk = {
            "LD_PRELOAD": str(BUILD / "tests/libodd-disk.so"),
            "DISK_LOG": str(self.log),
            "DISK_STALLS_WHILE_EXISTS": str(self.stall),
        }

    def await_sync(self, act, suffix=""):
        self.log.write_text("")
        act()
        path = f"{self.state}/default-shop.state{suffix}"
        eventually(lambda: path in self.log.read_text().splitlines(), f"a sync of {path}")

    def assert_syncs_beside_requests(self, get):
        self.stall.touch()
        self.await_sync(lambda: get("/quota"))
        self.assertEqual([get("/quota").status for _ in range(5)], [200] * 5)
        self.await_sync(self.stall.unlink)

    def test_a_server_syncs_counts_bans_and_grants(self):
        server = self.serve(RULES, "--threads", 1, env=os.environ | self.disk)
        self.assert_syncs_beside_requests(server.check)
        self.await_sync(lambda: server.statuses(2, "/login"))
        grant = {"ip": CLIENT, "plan": "pro", "for": "1h"}
        self.await_sync(lambda: server.post("/v1/grant", grant), ".grants")

    @unittest.skipUnless(MODULE.exists(), "the nginx module is not built")
    def test_nginx_syncs_counts(self):
        variables = "env DISK_LOG; env DISK_STALLS_WHILE_EXISTS;"
        http = site("penstock rules.yaml; return 200;")
        nginx = self.prepare(http, {"rules.yaml": RULES}, variables, workers=1)
        nginx.environment |= self.disk
        self.assert_syncs_beside_requests(nginx.start().get)

    def test_a_command_syncs_what_it_changes(self):
        who = ["--rules", self.write("rules.yaml", RULES), "--rule", "quota", "--ip", CLIENT]
        self.penstock("take", *who)
        for verb, *rest in (["take"], ["wait", "--", "true"], ["ban", "--for", "1h"], ["unban"]):
            words = [verb, *who, *rest]
            self.await_sync(lambda words=words: self.penstock(*words, env=os.environ | self.disk))


@unittest.skipIf(subprocess.call(["unshare", "-rm", "true"]), "it needs a file system of its own")
class FullDisk(ServerCase):
    def test_a_sparse_copy_is_an_error_and_no_signal(self):
        script = """
            mount -t tmpfs -o size=2m none "$1" && cd "$1" && "$0" peek 1/h --store file:state
            cp --sparse=always state copy
            cat /dev/zero > filler
            "$0" take 1/h --store file:copy || true
        """
        disk = self.folder / "disk"
        disk.mkdir()
        done = self.command("unshare", "-rm", "sh", "-c", script, BUILD / "penstock", disk)
        self.assertIn('cannot make room for "copy": No space left on device', done.stderr)


class Size(ServerCase):
    def test_a_reload_changes_the_ceiling_and_keeps_the_counts(self):
        for store, without_size in (("memory:", 64), ("file:state", 128)):
            rules = f"store: '{store}%s'\nrules: [{{name: quota, limit: 1/month}}]"
            server = self.serve(rules % "?size=1MiB")
            self.assertEqual(server.check().status, 200)
            for query, size_mib in (("?size=128MiB", 128), ("", without_size)):
                server.reload(rules % query)
                self.assertEqual(server.metric("store_size_bytes"), size_mib << 20)
                self.assertEqual(server.check().status, 429)


@unittest.skipUnless(MODULE.exists(), "the nginx module is not built")
class UnderNginx(NginxCase):
    def setUp(self):
        super().setUp()
        rules = "name: shop\nrules: [{name: quota, limit: 10/month}]"
        http = site(f"{REAL_IP} penstock rules.yaml; location /metrics {{ penstock_metrics; }}")
        self.site = self.prepare(http, {"rules.yaml": rules})
        self.site.environment["ASAN_OPTIONS"] = "handle_sigbus=0"
        self.site.start()
        self.file = self.state / "default-shop.state"
        self.assertEqual(self.admitted("192.0.2.1"), 10)

    def admitted(self, client):
        statuses = self.site.statuses(60, client=client)
        self.assertLessEqual(set(statuses), {200, 429})
        return statuses.count(200)

    def await_damage(self, words):
        self.site.await_log(rf"store degraded: .*{words}.*cause=damaged")
        metrics = fetch(self.site.port, "/metrics").text
        self.assertIn('penstock_store_problem{cause="damaged"} 1', metrics)

    def test_an_emptied_file_kills_each_worker_once_at_most(self):
        self.site.expected_faults = "exited on signal 7"
        os.truncate(self.file, 0)
        cut_off = 0
        for _ in range(200):
            try:
                self.assertIn(self.site.get(client="192.0.2.2").status, (200, 429))
            except (ConnectionError, http.client.HTTPException):
                cut_off += 1
        self.await_damage("emptied")
        self.site.reload()
        self.assertEqual(self.admitted("192.0.2.3"), 10)
        self.assertLessEqual(cut_off, self.site.workers)
        self.assertLessEqual(
            len(re.findall("exited on signal", self.site.log())), self.site.workers
        )

    def test_a_reload_goes_on_straight_after_the_file_is_emptied(self):
        self.site.expected_faults = "exited on signal 7"
        os.truncate(self.file, 0)
        self.site.reload()
        self.assertEqual(self.admitted("192.0.2.2"), 10)
        self.await_damage("emptied")

    def test_a_deleted_file_is_noticed_and_a_reload_makes_a_new_one(self):
        self.file.unlink()
        self.await_damage("was deleted or replaced")
        self.assertEqual(self.admitted("192.0.2.1"), 0)
        self.site.reload()
        self.assertEqual(self.site.log().count(f"kept in {self.file} (new store)"), 2)
        self.assertEqual(self.admitted("192.0.2.2"), 10)

    def test_a_replaced_file_is_noticed_and_a_reload_uses_its_counts(self):
        backup = shutil.copy(self.file, self.state / "backup")
        self.assertEqual(self.admitted("192.0.2.2"), 10)
        os.replace(backup, self.file)
        self.await_damage("was deleted or replaced")
        self.site.reload()
        self.assertEqual([self.admitted("192.0.2.1"), self.admitted("192.0.2.2")], [0, 10])

    def test_a_file_that_is_moved_away_is_noticed(self):
        self.file.rename(self.state / "elsewhere")
        self.await_damage("was deleted or replaced")
