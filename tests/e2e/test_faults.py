"""No count is lost: short histories of faults, and a flood beside many customers."""

import json
import re

import faults
from faults import address, distant_day, flood, pipeline
from nginx_host import REAL_IP, NginxCase, site


class OnAFile(faults.History):
    def test_history(self):
        self.play(seed=1, rounds=3)


class Flood(NginxCase):
    def nginx_for_floods(self, rules, customers):
        limited = "location / { penstock rules.yaml; return 200; }"
        http = site(
            f"{REAL_IP} access_log off; {limited} location /metrics {{ penstock_metrics; }}"
        )
        return self.nginx(http, {"rules.yaml": rules, "customers.csv": customers})

    def test_no_customer_gets_a_fresh_month(self):
        customers = range(80_000)
        rules = f"""
store: file:state?size=4MiB
customers: {{file: customers.csv, by: 'header:X-Key'}}
rules:
  - name: quota
    match: {{path: /api}}
    key: customer:id
    cost: header:X-Cost
    limit: 1000/month from {distant_day()}
  - {{name: visitors, match: {{path: /site}}, limit: 100/d}}
"""
        rows = "".join(f"key-{i},c{i}\n" for i in customers)
        nginx = self.nginx_for_floods(rules, f"key,id\n{rows}")

        def spend(cost):
            head = "HEAD /api HTTP/1.1\r\nHost: a\r\nX-Cost: {}\r\nX-Key: key-{}\r\n"
            answers = pipeline(nginx, [head.format(cost, i) for i in customers])
            self.assertEqual(answers.count(b"HTTP/1.1 200 "), len(customers))
            return re.findall(rb'RateLimit: "quota";r=(\d+)', answers)

        self.assertEqual(spend(990).count(b"10"), len(customers))
        self.assertEqual(flood(nginx, map(address, range(60_000)), "/site"), 60_000)
        self.assertRegex(nginx.get("/metrics").text, r"(?m)^penstock_store_evictions_total [1-9]")
        self.assertEqual(spend(1).count(b"9"), len(customers))

    def test_new_customers_are_counted_in_a_store_that_a_flood_has_filled(self):
        rules = f"""
store: file:state?size=256KiB
customers: {{file: customers.csv, by: 'header:X-Key'}}
rules: [{{name: quota, key: 'customer:id', limit: 1/month from {distant_day()}}}]
"""
        nginx = self.nginx_for_floods(
            rules, "key,id\n" + "".join(f"k{i},c{i}\n" for i in range(2000))
        )
        self.assertEqual(flood(nginx, map(address, range(20_000))), 20_000)
        heads = [f"HEAD / HTTP/1.1\r\nHost: a\r\nX-Key: k{i}\r\n" for i in range(2000)]
        self.assertEqual([pipeline(nginx, heads).count(b" 200 OK") for _ in range(2)], [2000, 0])

    def test_a_network_is_not_protected_even_if_an_override_lists_it(self):
        networks = [f"198.51.{i}.0/24" for i in range(40)]
        rules = f"""
store: file:state?size=256KiB
rules:
  - name: net
    key: network
    cost: header:X-Cost
    limit: &all 1000/month from {distant_day()}
    overrides: {{limit: *all, keys: {networks}}}
"""
        nginx = self.nginx_for_floods(rules, "")

        def left_after_one(network):
            answer = nginx.get(headers={"X-Real-IP": network.removesuffix("/24"), "X-Cost": 1})
            return int(re.search(r";r=(\d+)", answer.headers["RateLimit"])[1])

        self.assertEqual(set(map(left_after_one, networks)), {999})
        flood(nginx, (f"10.{i >> 8}.{i & 255}.1" for i in range(20_000)), "/", "X-Cost: 900\r\n")
        self.assertIn(999, map(left_after_one, networks))

    def test_only_keys_that_a_client_cannot_invent_are_protected(self):
        """The flood's addresses have each used more than anyone else, so they are evicted last."""
        common = f"limit: &all 1000/month from {distant_day()}, cost: 'header:X-Cost'"
        again = "limit: *all, cost: 'header:X-Cost'"
        listed = "overrides: {name: listed, limit: *all, keys: %s}"
        rules = f"""
store: file:state?size=256KiB
customers: {{file: customers.csv, by: 'header:X-Key'}}
rules:
  - {{name: cells, match: {{path: /cells}}, key: [customer:id, customer:team], {common}}}
  - {{name: secret, match: {{path: /secret}}, key: 'header:X-Key', {again}}}
  - {{name: user, match: {{path: /user}}, key: 'header:X-User', {again}, {listed % "[ann]"}}}
  - {{name: ip, match: {{path: /ip}}, {again}, {listed % "[192.0.2.1, 198.51.100.0/24]"}}}
"""
        nginx = self.nginx_for_floods(rules, "key,id,team\nk1,c1,t\nk2,c2,t\n")
        network = [{"X-Real-IP": f"198.51.100.{i}"} for i in range(40)]
        strangers = [{"X-Key": f"k{i}", "X-User": f"u{i}"} for i in range(10, 50)]
        # Each rule has a protected key that requests count, and one that only a command has counted.
        for rule, protected, by_command, invented in (
            ("cells", {"X-Key": "k1"}, ["--key", "c2", "--key", "t"], network),
            ("secret", {"X-Key": "k1"}, ["--key", "k2"], strangers),
            ("user", {"X-User": "ann"}, None, strangers),
            ("ip", {"X-Real-IP": "192.0.2.1"}, None, network),
        ):

            def left_after_one(headers, rule=rule):
                answer = nginx.get(f"/{rule}", headers=headers | {"X-Cost": 1})
                self.assertEqual(answer.status, 200)
                return int(re.search(r";r=(\d+)", answer.headers["RateLimit"])[1])

            who = ["--rules", nginx.folder / "rules.yaml", "--rule", rule, *(by_command or [])]
            if by_command:
                self.penstock("take", *who, "--cost", 1)
            self.assertEqual({left_after_one(each) for each in [protected, *invented]}, {999})
            flood(nginx, map(address, range(20_000)), f"/{rule}", "X-Cost: 900\r\n")
            self.assertEqual(left_after_one(protected), 998, rule)
            self.assertIn(999, map(left_after_one, invented), rule)
            if by_command:
                [row] = json.loads(self.penstock("status", *who, "--json").stdout)["rules"]
                self.assertEqual(row["limits"][0]["remaining"], 999, rule)
