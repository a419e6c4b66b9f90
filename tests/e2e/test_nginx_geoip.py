"""The recipe for limits by ASN and country, with nginx's geoip2 module."""

import ipaddress
import os
import re
from pathlib import Path

from nginx_host import REAL_IP, NginxCase, site
from support import ROOT

GEOIP2 = Path("/usr/lib/nginx/modules/ngx_http_geoip2_module.so")
NETWORKS = {
    "192.0.2.0/24": (64496, "NL"),
    "198.51.100.0/24": (64496, "US"),
    "2001:db8::/32": (64496, "US"),
    "203.0.113.0/25": (64500, "DE"),
    "203.0.113.128/25": (64501, "US"),
}


def encode(value):
    """A value in the MaxMind DB format. Bytes are already encoded, and a number has 32 bits."""
    if isinstance(value, dict):
        return bytes([7 << 5 | len(value)]) + b"".join(
            encode(k) + encode(v) for k, v in value.items()
        )
    if isinstance(value, str):
        return bytes([2 << 5 | len(value)]) + value.encode()
    return bytes([6 << 5 | 4]) + value.to_bytes(4, "big") if isinstance(value, int) else value


def uint16(number):
    return bytes([5 << 5 | 2]) + number.to_bytes(2, "big")


def database(records):
    """A binary tree over the bits of an IPv6 address, with IPv4 under ::/96, and then the data."""
    nodes, data = [[None, None]], b""
    for text, record in records.items():
        network = ipaddress.ip_network(text)
        length = network.prefixlen + 128 - network.max_prefixlen
        *path, last = map(int, f"{int(network.network_address):0128b}"[:length])
        node = nodes[0]
        for bit in path:
            if node[bit] is None:
                node[bit] = len(nodes)
                nodes.append([None, None])
            node = nodes[node[bit]]
        node[last] = ("data", len(data))
        data += encode(record)

    def pointer(child):
        if isinstance(child, tuple):
            return len(nodes) + 16 + child[1]
        return len(nodes) if child is None else child

    metadata = {
        "node_count": len(nodes),
        "record_size": uint16(24),
        "ip_version": uint16(6),
        "database_type": "Test",
        "languages": b"\x00\x04",  # an empty array
        "binary_format_major_version": uint16(2),
        "binary_format_minor_version": uint16(0),
        "build_epoch": b"\x01\x02\x01",  # 1, in 64 bits
        "description": {},
    }
    tree = b"".join(pointer(child).to_bytes(3, "big") for node in nodes for child in node)
    return tree + bytes(16) + data + b"\xab\xcd\xefMaxMind.com" + encode(metadata)


class Recipe(NginxCase):
    def setUp(self):
        super().setUp()
        if not GEOIP2.exists():
            give_up = self.fail if os.environ.get("CI") else self.skipTest
            give_up("install libnginx-mod-http-geoip2")
        recipe = (ROOT / "docs/recipes.md").read_text().partition("## Limit by ASN")[2]
        directives, rules = re.findall(r"^```(?:nginx|yaml)\n(.*?)^```", recipe, re.M | re.S)[:2]
        self.write(
            "GeoLite2-ASN.mmdb",
            database({net: {"autonomous_system_number": n} for net, (n, _) in NETWORKS.items()}),
        )
        self.write(
            "GeoLite2-Country.mmdb",
            database({net: {"country": {"iso_code": c}} for net, (_, c) in NETWORKS.items()}),
        )
        self.site = self.prepare(
            directives.replace("/var/lib/GeoIP", str(self.folder)) + site(REAL_IP),
            {"geo.yaml": rules, "www/signup": "welcome"},
        )
        config = (self.site.folder / "nginx.conf").read_text()
        self.site.write("nginx.conf", f"load_module {GEOIP2};{config}")
        self.site.start()

    def statuses(self, path, clients):
        return [self.site.get(path, client).status for client in clients]

    def test_the_networks_of_one_asn_share_its_limit(self):
        prefixes = "192.0.2.", "198.51.100.", "2001:db8::"
        clients = [f"{prefix}{i}" for i in range(1, 22) for prefix in prefixes]
        self.assertEqual(self.statuses("/", clients), [200] * 60 + [429] * 3)
        self.assertEqual(self.statuses("/", ["203.0.113.1", "3fff::1"] * 61), [200] * 122)

    def test_each_country_abroad_has_a_limit(self):
        abroad = [f"203.0.113.{128 + i}" for i in range(20)]
        self.assertEqual(self.statuses("/signup", [*abroad, "198.51.100.1"]), [200] * 20 + [429])
        self.assertEqual(self.statuses("/signup", ["192.0.2.1"] + ["203.0.113.1"] * 21), [200] * 22)
        unknown = ["3fff::1"] * 21 + ["3fff:1::1"]
        self.assertEqual(self.statuses("/signup", unknown), [200] * 20 + [429, 200])
