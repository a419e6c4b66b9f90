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

    def default_stores(self):
        return [path.name for path in self.state.glob("*.state")]
