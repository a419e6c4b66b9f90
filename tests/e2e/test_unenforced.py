"""What a server says of the rules that a proxy's check cannot enforce."""

import json
import re

from serving import ServerCase, fetch

RULES = """
rules:
- {name: plain, limit: 100/h}
- {name: jobs, key: caller, limit: 1 concurrent}
- {name: streams, limit: 5 concurrent, match: {path: /stream}}
- {name: scanners, limit: 9/h, count_on: [404]}
- {name: login, limit: 9/h ban 1h, refund_on: [2xx]}
- {name: tokens, limit: [900/h, 5 concurrent], final_cost: "header:X-Tokens"}
- {name: users, limit: 9/h, key: "var:user"}
- {name: slow, limit: 9/h, wait: 5s}
"""
REASONS = {
    "streams": "the cap is left out$",
    "scanners": "count_on is left out$",
    "login": "starts no ban$",
    "tokens": "the cap is left out; .* final_cost is not charged$",
    "users": "var: is missing$",
}


def health(server):
    return json.loads(fetch(server.api, "/healthz").text)


class Unenforced(ServerCase):
    def assert_named(self, listed, reasons):
        self.assertEqual([each["rule"] for each in listed], list(reasons))
        for each in listed:
            self.assertRegex(each["reason"], reasons[each["rule"]])

    def test_nothing_is_said_until_a_proxy_asks(self):
        server = self.serve(RULES)
        self.assertEqual(server.call("take", rule="streams", key="192.0.2.1").status, 200)
        server.reload(RULES)
        self.assertNotIn("warning", server.log())
        self.assertEqual(health(server), {"status": "ok"})

        self.assertEqual(server.statuses(3), [200] * 3)
        self.assert_named(health(server)["unenforced"], REASONS)
        server.await_log("rule slow waits 2s or more")

        server.reload("rules: [{name: streams, limit: 5/s}, {name: new, limit: 1 concurrent}]")
        self.assert_named(health(server)["unenforced"], {"new": "cap"})
        self.assertEqual(re.findall(r"rule (\S+) is not enforced", server.log()), [*REASONS, "new"])
