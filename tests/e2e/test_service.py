"""The packaged systemd unit. tests/package/run tries the whole package under a real systemd."""

import re
import stat

from serving import ServerCase
from support import PENSTOCK, ROOT

UNIT = (ROOT / "debian/penstock.service").read_text()


class Service(ServerCase):
    def test_under_its_umask_the_group_can_use_the_socket_but_not_the_counts(self):
        umask = int(re.search(r"^UMask=(\d+)", UNIT, re.M)[1], 8)
        check, state = self.folder / "check", self.folder / "state"
        flags = ["--limit", "1/s", "--listen", f"unix:{check}", "--store", f"file:{state}"]
        self.serve(None, *flags, umask=umask)
        self.assertEqual(stat.S_IMODE(check.stat().st_mode), 0o770)
        self.assertEqual(stat.S_IMODE(state.stat().st_mode), 0o600)

    def test_how_systemd_reads_it(self):
        unit = self.write("penstock.service", UNIT.replace("/usr/bin/penstock", str(PENSTOCK)))
        verify = [self.program("systemd-analyze"), "verify", "--man=no", unit]
        self.assertNotIn("penstock.service", self.command(*verify).stderr)
        dump = self.command(*verify, env={"SYSTEMD_LOG_LEVEL": "debug"}).stdout
        for line in (
            "After: time-sync.target",
            "User: penstock",
            "DynamicUser: no",
            "ProtectSystem: strict",
            "RestartSec: 2s",
        ):
            self.assertIn(line, dump)
