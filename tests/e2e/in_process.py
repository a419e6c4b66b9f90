"""For tests that import the Python package and a framework, and use that framework's test client."""

import logging
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from support import BUILD, Case

sys.path.insert(0, str(BUILD / "python"))

# An earlier test's rules may outlast its folder, and would warn of that.
logging.getLogger("penstock").addHandler(logging.NullHandler())

ONE_SLOT = "rules: [{name: backend, limit: auto min 1 max 1, wait: 10ms}]"


class InProcess(Case):
    def setUp(self):
        """Rules that are still open may record their activity while their folder is removed."""
        super().setUp()
        folder = tempfile.TemporaryDirectory(prefix="penstock-", ignore_cleanup_errors=True)
        self.state = Path(self.enterContext(folder))
        self.enterContext(mock.patch.dict(os.environ, STATE_DIRECTORY=str(self.state)))

    def statuses(self, count, send, *words, **options):
        return [send(*words, **options).status_code for _ in range(count)]

    def names(self, rules):
        return set(re.findall(r'^penstock_decisions_total\{rule="(.*?)"', rules.metrics(), re.M))

    def check_no_slot_is_kept(self, rules, get):
        """`rules` are ONE_SLOT, and `get` gives a path's status."""
        expected = {"/fail": 500, "/refused": 429, "/wrong-key": 500, "/broken-stream": 200}
        for path, status in expected.items():
            with self.subTest(path):
                self.assertEqual(get(path), status)
                self.assertRegex(rules.metrics(), r"(?m)^penstock_auto_in_flight\S* 0$")

    def default_stores(self):
        return [path.name for path in self.state.glob("*.state")]
